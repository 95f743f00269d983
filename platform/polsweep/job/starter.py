"""The commented job that `polsweep init` writes for a user's own files."""

import math
import shlex
from pathlib import Path
from typing import Any

import yaml

from polsweep.data.opening import open_source
from polsweep.data.preprocessing import matrix_basis
from polsweep.data.products.maps import Progress
from polsweep.data.products.summary import summarise
from polsweep.data.source import SOURCE_KEYS, SceneSource
from polsweep.errors import InputError
from polsweep.support.section import Section

_TRAIN_PIXELS, _MOST_TEST_PIXELS = 2000, 1_000_000
# By the least side of a scene. In a smaller one, the gaps between the parts of a split would swallow whole classes.
_PATCH_SIZES = {500: 31, 160: 15, 0: 7}

_OPTIONAL_KEYS = {
    "labels": '  # labels: "labels.png"   # needed: polygons, points, or a map with 0 where there is no label',
    "label_trim": "  # label_trim: 1          # leave the mixed pixels at the edge of each field unlabelled",
    "crop": "  # crop: {rows: [0, 500], columns: [0, 500]}",
    "multilook": "  # multilook: [2, 2]      # average blocks of rows × columns",
    "filter": "  # filter: {kind: refined-lee, window: 7, looks: 1}   # or boxcar",
}

_TEMPLATE = """\
# Classifies the pixels of {kind} of {height} × {width} with the multiview ensemble.
# Relative paths start at this file's folder. Running the job again does only what is missing.
name: {name}
task: pixel

data:
{data}
  patch_size: {patch_size}

# 'folds' tests every labelled pixel once for each seed, with a model that has seen neither its field nor its patch.
# 'random', the usual protocol of papers, lets patches overlap and so flatters every model.
split:
  kind: folds
  folds: 5
  by: field   # or block, for labels that are not drawn field by field
  train: {train:.2g}   # the share of each class's labelled pixels{test}

model: {{name: multiview, pooling: [2], convolution: [2]}}   # 'polsweep list models' has the others
train:
  epochs: {epochs}
  # The model then also learns from its own guesses all over the scene. It reads the radar values of the test fields,
  # but none of their labels. Write null for a score that owes nothing to the test area.
  self_training: {{rounds: 5, epochs: 2}}
seeds: [0, 1, 2]

# Search on validation fields, which are then left out of the folds. With each_arm, every arm is tuned alike:
# search: {{trials: 20, metric: val_oa, each_arm: true}}

# Compare variants of the best settings, on the same seeds and split:
# ablate:
#   one_at_a_time: {varied}
#   arms:
#     cv-cpkan: {{model.name: cv-cpkan, data.patch_size: {cpkan_patch_size}}}
"""


def write_starter_job(source: SceneSource, path: Path, progress: Progress = iter) -> str:
    """Checks the scene and its labels, writes the job, and returns what to tell the user."""
    if path.exists():
        raise InputError(f"{path} exists, and init never replaces a file. Choose another name with --out.")
    for layer in open_source(source).scene.each_layer:
        matrix_basis(layer)
    facts = summarise(source, None, progress)
    classes = [entry for entry in facts["classes"] if entry["count"]]
    if source.labels and len(classes) < 2:
        raise InputError(
            f"{source.labels} marks {len(classes)} class(es) on the scene's valid pixels, and at least two are "
            "needed. If 0 is a class, add --unlabelled none."
        )
    labelled = sum(entry["count"] for entry in classes) or facts["valid_pixels"] or 1
    test_line = ""
    if labelled > _MOST_TEST_PIXELS:
        test_line = f"\n  test: {_MOST_TEST_PIXELS / labelled:.2g}   # remove this to test every labelled pixel"
    side = min(facts["height"], facts["width"])
    patch_size = next(size for least, size in _PATCH_SIZES.items() if side >= least)
    text = _TEMPLATE.format(
        **{key: facts[key] for key in ("height", "width")},
        kind=_kind(facts),
        varied=_varied(facts),
        name=_flow(path.stem),
        data="\n".join(_data_lines(source, facts, path.absolute().parent)),
        patch_size=patch_size,
        cpkan_patch_size=min(patch_size, 16),
        train=min(_TRAIN_PIXELS / labelled, 1),
        test=test_line,
        epochs=20 if labelled >= _TRAIN_PIXELS else 40,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    next_step = "Run it with" if classes else "Give it 'labels', then run it with"
    return f"Wrote {path}. {next_step}: polsweep run {shlex.quote(str(path))}"


def _kind(facts: dict[str, Any]) -> str:
    if facts.get("layers"):
        return f"a stack of {len(facts['layers'])} layers"
    return "a scene of intensities" if facts["basis"] == "intensity" else f"a {facts['basis']} scene"


def _varied(facts: dict[str, Any]) -> str:
    """Return an example of an ablation, which for a stack sets each layer alone against all of them."""
    if facts.get("layers"):
        return _flow({"data.layers": [layer["name"] for layer in facts["layers"]]})
    return _flow({"train.self_training": [None]})


def _data_lines(source: SceneSource, facts: dict[str, Any], folder: Path) -> list[str]:
    classes, features = facts["classes"], facts["features"]
    if features:
        # The job must not become ambiguous when the file gains an attribute.
        source = source.model_copy(update={"label_field": features["label_field"]})
    keys, lines = _written(source, folder, exclude={"classes", "stack"}), []
    if source.stack:
        lines = ["  stack:", *(f"    - {_flow(_written(layer, folder))}" for layer in source.stack)]
    lines += [f"  {key}: {_flow(value)}" for key, value in keys.items()]
    lines += [hint for key, hint in _OPTIONAL_KEYS.items() if key not in keys and not (key == "labels" and classes)]
    if features and features["are_named"]:
        lines.append("  classes:   # numbers and colours for the file's names, in reports and maps")
    elif classes:
        lines.append("  classes:   # names and colours for reports and maps")
    for entry in classes:
        style = _flow({"name": entry["name"], "colour": entry["colour"]})
        lines.append(f"    {entry['value']}: {style}   # {entry['count']:,} pixels")
    return lines


def _written(section: Section, folder: Path, exclude: set[str] | None = None) -> dict[str, Any]:
    """Return the keys that are not at their defaults, starting with those that name the data."""
    keys = section.model_dump(mode="json", exclude_defaults=True, exclude=exclude)
    keys |= {key: _seen_from(folder, value) for key, value in section if isinstance(value, Path)}
    return {key: keys[key] for key in [*SOURCE_KEYS, *keys] if key in keys}


def _seen_from(folder: Path, path: Path) -> str:
    """Relative if the file lies under the job's folder, so that the two can move together."""
    relative = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None
    return relative if relative and not relative.startswith("~") else str(path)


def _flow(value: Any) -> str:
    """One line of YAML. Text is always quoted, since a name such as 1e3 or `no` would otherwise change its type."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        return yaml.safe_dump(value, default_style='"', width=math.inf, allow_unicode=True).strip()
    return "null" if value is None else str(value)
