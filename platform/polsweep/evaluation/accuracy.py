"""What `evaluate` found, as numbers and tables, as JSON and as text."""

import json
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from polsweep.support.phrases import counted, percentage

_SCORES = {"oa": "OA", "aa": "AA", "kappa": "κ", "f1": "F1"}
_WORST_FIELDS, _WIDEST_CONFUSION = 5, 20


@dataclass(frozen=True, repr=False)
class Accuracy:
    """A model's accuracy on a labelled scene. Scores and shares are in percent. docs/maps.md describes the tables.

    Attributes:
        model: The model's title.
        pixels: The number of labelled pixels with data.
        oa: The overall accuracy. `aa`, `kappa` and `f1` are as in a campaign's report.
        intervals: The 95% interval of each of those four, on other fields like these.
        calibration_error: The mean gap between confidence and accuracy.
        unfamiliar: The share of the labelled pixels that are unlike the training pixels, if the model can tell.
        classes: A row for each class, with its scores and areas.
        confusion: The counts of pixels, with a row for each true class and a column for each mapped one.
        fields: A row for each polygon, point or connected region of one class.
        overlap: How many of the `pixels` trained the model, lie near such pixels, or in their fields; None if unknown.
        independent: The scores of the other pixels alone, if there is such an overlap and any are left.
        adjusted: For a probability sample, the area-adjusted `oa` and the `margin` of its 95% interval.
        notes: Sentences on what to bear in mind.
    """

    model: str
    pixels: int
    oa: float
    aa: float
    kappa: float
    f1: float
    intervals: dict[str, tuple[float, float]]
    calibration_error: float
    unfamiliar: float | None
    classes: pd.DataFrame
    confusion: pd.DataFrame
    fields: pd.DataFrame
    overlap: dict[str, int] | None
    independent: dict[str, float] | None
    adjusted: dict[str, float] | None
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """Return everything as plain values. What is undefined is None."""
        tables = {name: json.loads(getattr(self, name).to_json(orient="records")) for name in ("classes", "fields")}
        plain = vars(self) | tables | {"confusion": self.confusion.to_numpy().tolist()}
        return json.loads(json.dumps(plain), parse_constant=lambda _: None)

    def __repr__(self) -> str:
        return f"<Accuracy of {self.model}: OA {self.oa:.2f}, AA {self.aa:.2f}, κ {self.kappa:.2f}>"

    def __str__(self) -> str:
        lines = [f"{self.model}, on {counted(self.pixels, 'labelled pixel')} in {counted(len(self.fields), 'field')}"]
        lines += [*self.notes, ""]
        for name, title in _SCORES.items():
            low, high = self.intervals.get(name, (math.nan, math.nan))
            interval = "" if math.isnan(low) else f"   95% interval {low:.1f} to {high:.1f}"
            lines.append(f"{title:<3}{getattr(self, name):7.2f}{interval}")
        if self.adjusted:
            lines.append(f"Area-adjusted OA {self.adjusted['oa']:.2f} ± {self.adjusted['margin']:.2f}")
        lines.append(f"Calibration error {self.calibration_error:.1f} points")
        if self.unfamiliar is not None:
            lines.append(f"Unfamiliar pixels {percentage(self.unfamiliar)}")
        is_adjusted = self.classes.columns.str.startswith("adjusted_")
        lines += ["", _table(self.classes.loc[:, ~is_adjusted])]
        if self.adjusted:
            adjusted = self.classes.loc[:, is_adjusted | (self.classes.columns == "name")]
            lines += ["", "Adjusted by area, with the margins of 95% intervals"]
            lines.append(_table(adjusted.rename(columns=lambda name: name.removeprefix("adjusted_"))))
        return "\n".join([*lines, "", *self._confusion_lines(), "", *self._field_lines()])

    def _confusion_lines(self) -> list[str]:
        if len(self.confusion) > _WIDEST_CONFUSION:
            return ["--json has the confusion matrix, which is too wide to print."]
        numbers = ["-" if pd.isna(number) else str(number) for number in self.classes["number"]]
        rows = [f"{number} {name}" for number, name in zip(numbers, self.classes["name"], strict=True)]
        shown = pd.DataFrame(self.confusion.to_numpy(), rows, numbers).loc[:, self.classes["number"].notna().to_numpy()]
        return ["Confusion matrix: a row for each true class, and a column for each mapped one", shown.to_string()]

    def _field_lines(self) -> list[str]:
        wrong = self.fields[self.fields["name"] != self.fields["mapped_as"]]
        right = len(self.fields) - len(wrong)
        line = f"In {right:,} of {counted(len(self.fields), 'field')}, the commonest mapped class is right."
        if wrong.empty:
            return [line]
        return [f"{line} The largest others:", _table(wrong.nlargest(_WORST_FIELDS, "pixels"))]


def _table(frame: pd.DataFrame) -> str:
    shown = frame.astype({"number": object}).fillna({"number": "-"}) if "number" in frame else frame
    return shown.to_string(index=False, float_format="{:,.1f}".format, na_rep="-")
