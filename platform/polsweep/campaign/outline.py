"""A campaign's plan in lines for a person, as `polsweep run` prints it first."""

from polsweep.campaign.runner import Campaign
from polsweep.campaign.survey import leakage
from polsweep.records.manifest import BASE, MAIN
from polsweep.reporting.analysis.leakage import leaks_more
from polsweep.support.phrases import listed, percentage

_PARTS = {"train": "training", "val": "validation", "test": "test"}
_INDENT = " " * 9


def outline(campaign: Campaign) -> list[str]:
    plan, job = campaign.plan, campaign.plan.job
    lines = [f"Job      {job.name} ({job.task}), in {campaign.folder}"]
    for protocol in plan.protocols:
        if job.protocols:
            lines.append(f"Protocol {protocol}")
        lines += _data_lines(campaign, protocol) + _leakier_arms(campaign, protocol)
    model = plan.base.used()["model"]["name"]
    if not job.model_entry.is_fitted:
        model += f", {plan.base.train.epochs} epochs"
    lines.append(f"Model    {model}, seeds {list(plan.seeds)}")
    for arm, search in plan.searches.items():
        whose = f"{arm or job.base_under(MAIN)}: " if plan.tunes_each_arm else ""
        lines.append(
            f"Search   {whose}{plan.trials} trials for {', '.join(job.objectives)} over {', '.join(search.space)}"
        )
    if plan.searches:
        outcome = "the best of each search is kept" if plan.tunes_each_arm else "the best becomes the base"
        lines.append(f"Confirm  {plan.finalists} finalist(s); {outcome}")
    arms = listed([job.base_under(MAIN), *plan.arms], 20)
    lines.append(f"Arms     {arms}; controls {', '.join(job.controls)}" if job.controls else f"Arms     {arms}")

    specs = {spec.run_id: spec for arm in campaign.specs.values() for spec in arm if not spec.settings.control}
    if plan.searches:
        count = f"at most {plan.most_runs}"
    else:
        count = f"{len(specs)}, of which {sum(spec.is_settled() for spec in specs.values())} are done,"
    return [*lines, f"Runs     {count} with {job.resources.workers} worker(s) each, on {campaign.executor}"]


def _data_lines(campaign: Campaign, protocol: str) -> list[str]:
    spec = campaign.specs[protocol, BASE][0]
    data, found = spec.data, campaign.factory.survey(spec)
    size = f"{len(data.labels):,} patches" if data.labels.ndim != 2 else "×".join(map(str, data.labels.shape))
    classes = f", {len(data.classes)} classes" if data.classes else ""
    counts = ", ".join(f"{found['items'][part]:,} {name}" for part, name in _PARTS.items())
    overlap = f"; in the base, {_overlap(found['leakage'])}" if found["leakage"] else ""
    lines = [
        f"Data     {size} of {' '.join(data.channels)}{classes}",
        f"Split    {spec.settings.split.kind}: {counts}{overlap}",
    ]
    for part, names in found["missing"].items():
        if names:
            lines.append(f"{_INDENT}no {_PARTS[part]} data of: {', '.join(names)}")
    return lines


def _leakier_arms(campaign: Campaign, protocol: str) -> list[str]:
    """Name each arm whose test patches overlap more than the base's, or may once the search has chosen."""
    plan, base, lines = campaign.plan, campaign.specs[protocol, BASE][0], []
    of_base = leakage(base.settings, base)
    for arm in [None, *plan.arms, *plan.controls(protocol)]:
        spec = campaign.specs[protocol, arm or BASE][0]
        variants = [spec.settings]
        if plan.searches and not spec.settings.control and spec.settings.split.buffer is None:
            variants += [plan.settings(point, arm, spec.settings.seed, protocol) for point in plan.extreme_points(arm)]
        widest = max(variants, key=lambda settings: (settings.reach, settings.window))
        if leaks_more(found := leakage(widest, spec), of_base):
            condition = "" if widest is spec.settings else ", if the search picks its widest patch"
            lines.append(f"{_INDENT}{arm or BASE}{condition}: {_overlap(found)}")
    return lines


def _overlap(found: dict[str, float]) -> str:
    text = f"{percentage(found['overlap'])} of test patches overlap a training patch"
    return f"{text}, and {percentage(found['val_overlap'])} a validation patch" if "val_overlap" in found else text
