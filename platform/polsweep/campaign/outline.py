"""A campaign's plan in lines for a person, as `polsweep run` prints it first."""

from polsweep.campaign.runner import Campaign
from polsweep.campaign.starts import start_lines
from polsweep.campaign.survey import leakage
from polsweep.data.labelled import LabelledScene
from polsweep.records.manifest import BASE, MAIN
from polsweep.reporting.analysis.leakage import leaks_more, mean_leakage, missing_classes, pooled_items
from polsweep.support.phrases import counted, listed, percentage
from polsweep.training.spec import Data

_PARTS = {"train": "training", "val": "validation", "test": "test"}
INDENT = " " * 9


def outline(campaign: Campaign) -> list[str]:
    """Return the job's data, splits, searches, arms and number of runs."""
    plan, job = campaign.plan, campaign.plan.job
    lines = [f"Job      {job.name} ({job.task}), in {campaign.folder}"]
    for protocol in plan.protocols:
        if job.protocols:
            lines.append(f"Protocol {protocol}")
        lines += _data_lines(campaign, protocol) + _leakier_arms(campaign, protocol)
    model = plan.base.used()["model"]["name"]
    if not job.model_entry.is_fitted:
        model += f", {plan.base.train.epochs} epochs"
    if plan.base.train.rounds:
        model += f", then {counted(plan.base.train.rounds, 'round')} of self-training"
    lines.append(f"Model    {model}, seeds {list(plan.seeds)}")
    if job.compare.precision:
        lines[-1] += f", and up to {plan.most_seeds} in all until the intervals are within ±{job.compare.precision:g}"
    if job.fewer_seeds:
        lines.append(f"{INDENT}but only " + ", ".join(f"{count} for {key}" for key, count in job.fewer_seeds.items()))
    lines += start_lines(campaign.specs[MAIN, BASE][0])
    for arm, search in plan.searches.items():
        whose = f"{arm or job.base_under(MAIN)}: " if plan.tunes_each_arm else ""
        lines.append(
            f"Search   {whose}{plan.trials} trials for {', '.join(job.objectives)} over {', '.join(search.space)}"
        )
        for key, dimension in search.space.items():
            if dimension.last != dimension.high:
                lines.append(f"{INDENT}the steps of {key} end at {dimension.last:g}, short of {dimension.high:g}")
    if plan.searches:
        outcome = "the best of each search is kept" if plan.tunes_each_arm else "the best becomes the base"
        lines.append(f"Confirm  {plan.finalists} finalist(s); {outcome}")
    arms = listed([job.base_under(MAIN), *plan.arms], 20)
    lines.append(f"Arms     {arms}; controls {', '.join(job.controls)}" if job.controls else f"Arms     {arms}")

    specs = {spec.run_id: spec for arm in campaign.specs.values() for spec in arm if not spec.settings.control}
    if plan.searches or job.compare.precision:
        count = f"at most {plan.most_runs}"
    else:
        count = f"{len(specs)}, of which {sum(spec.is_settled() for spec in specs.values())} are done,"
    return [*lines, f"Runs     {count} with {job.resources.workers} worker(s) each, on {campaign.executor}"]


def _data_lines(campaign: Campaign, protocol: str) -> list[str]:
    specs = campaign.specs[protocol, BASE]
    first, data = specs[0], specs[0].data
    of_first_seed = [campaign.factory.survey(spec) for spec in specs if spec.settings.seed == first.settings.seed]
    classes = f", {len(data.classes)} classes" if data.classes else ""
    items = pooled_items(of_first_seed)
    counts = ", ".join(f"{items[part]:,} {name}" for part, name in _PARTS.items())
    found = mean_leakage(of_first_seed)
    overlap = f"; in the base, {_overlap(found)}" if found else ""
    kind = first.settings.split.kind if first.split.fold is None else f"{len(of_first_seed)} folds"
    lines = [f"Data     {_described(data)}{classes}", f"Split    {kind}: {counts}{overlap}"]
    if "in_trained_field" in found:
        lines.append(f"{INDENT}{percentage(found['in_trained_field'])} of test pixels lie in a field that also trains")
    if cut := of_first_seed[0]["cut_classes"]:
        lines.append(f"{INDENT}cut in pieces, for want of a second field: {', '.join(cut)}")
    for part, names in missing_classes(of_first_seed).items():
        if names:
            lines.append(f"{INDENT}no {_PARTS[part]} data of: {', '.join(names)}")
    return lines


def _described(data: Data) -> str:
    if not isinstance(data, LabelledScene):
        return f"{len(data.labels):,} patches of {' '.join(data.channels)}"
    scenes = zip(data.canvas.names, data.canvas.bounds[:, 2:].tolist(), strict=True)
    sizes = listed(f"{name} {height}×{width}".lstrip() for name, (height, width) in scenes)
    if len(data.layers) == 1:
        return f"{sizes} of {' '.join(data.channels)}"
    return f"{sizes} in {len(data.layers)} layers ({listed(f'{each.name}: {each.basis}' for each in data.layers)})"


def _leakier_arms(campaign: Campaign, protocol: str) -> list[str]:
    """Name each arm whose test patches overlap more than the base's, or may once the search has chosen."""
    plan, base, lines = campaign.plan, campaign.specs[protocol, BASE][0], []
    if base.settings.split.is_buffered:
        return []
    of_base = leakage(base.settings, base)
    for arm in [None, *plan.arms, *plan.controls(protocol)]:
        spec = campaign.specs[protocol, arm or BASE][0]
        variants = [spec.settings]
        if plan.searches and not spec.settings.control:
            variants += [plan.settings(point, arm, spec.settings.seed, protocol) for point in plan.extreme_points(arm)]
        widest = max(variants, key=lambda settings: (settings.reach, settings.window))
        if leaks_more(found := leakage(widest, spec), of_base):
            condition = "" if widest is spec.settings else ", if the search picks its widest patch"
            lines.append(f"{INDENT}{arm or BASE}{condition}: {_overlap(found)}")
    return lines


def _overlap(found: dict[str, float]) -> str:
    text = f"{percentage(found['overlap'])} of test patches overlap a training patch"
    return f"{text}, and {percentage(found['val_overlap'])} a validation patch" if "val_overlap" in found else text
