"""Points in a CSV, as spreadsheets save it and people type it."""

import numpy as np
import pytest

from polsweep.data.opening import read_labels
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from vector_files import scene

# The points lie in the pixels at rows 2, 10 and 20, and columns 3, 15 and 7.
DEGREES = "lon,lat,crop\n3.000514,52.350069,wheat\n3.002276,52.349349,oats\n3.001101,52.348450,wheat\n"
METRES = "x,y,crop\n500035,5799975,wheat\n500155,5799895,oats\n500070,5799800,wheat\n"
SEMICOLONS = DEGREES.replace(",", ";").replace(".", ",")
UTM = {"label_crs": "EPSG:32631"}


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_labels(SceneSource(path=scene(tmp_path), labels=tmp_path / "a.csv", **keys))

    return read


def swapped(text):
    return "".join("{1},{0},{2}\n".format(*line.split(",")) for line in text.splitlines())


SAME = {
    "clean": (DEGREES, {}),
    "metres": (METRES, UTM),
    "semicolons and decimal commas": (SEMICOLONS, {}),
    "all that a spreadsheet adds": ('\ufeffsep=;\r\n"Plots, 2024";;\r\n;;\r\n' + SEMICOLONS + ";;\r\n", {}),
    "tabs and old line ends": (DEGREES.replace(",", "\t").replace("\n", "\r"), {}),
    "spaces, empty columns": (DEGREES.replace(",", " , ").replace("\n", ",,\n\n"), {}),
    "latitude first": (swapped(DEGREES).replace("lat,lon", "Latitude (°N),LONGITUDE_DD"), {}),
    "two files joined": (DEGREES + DEGREES + "# the end\n", {}),
    "quoted decimal commas": (METRES.replace("500035", '"500035,0"'), UTM),
    "thousands": ("x;y;crop\n500.035;5.799.975;wheat\n500 155;5 799 895,0;oats\n500070;5799800;wheat", UTM),
    "named columns": (METRES.replace("x,y", "RW,HW"), UTM | {"label_xy": "rw, hw"}),
    "both pairs": ("x,y," + DEGREES.replace("\n3", "\n1,2,3"), {}),
    "a row without a position": (DEGREES + "NA,NA,oats\n", {}),
    "pixels": ("row,col,crop\n2,3,wheat\n10,15,oats\n20,7,wheat", {"label_crs": "pixels"}),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_points(read, name):
    labels = read(SAME[name][0], label_field="crop", **SAME[name][1])
    assert np.argwhere(labels.indices >= 0).tolist() == [[2, 3], [10, 15], [20, 7]]
    assert [labels.classes[index].name for index in labels.indices[labels.indices >= 0]] == ["wheat", "oats", "wheat"]
    assert labels.are_points and labels.fields[labels.fields >= 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (METRES, {}, "does not say which coordinate system"),
        (DEGREES.replace("lon,lat", "lat,lon"), {}, "x and y seem swapped"),
        (DEGREES.replace(".", ","), {}, "Line 2 .* has 5 cells.* decimal comma"),
        (DEGREES.replace("52.349349", "52°20'57\"N"), {}, "Line 3 .* in the column 'lat'"),
        (DEGREES.replace("52.349349", ""), {}, "Line 3 .* in the column 'lat'"),
        (DEGREES.replace("oats", '"oats'), {}, "line 3 .* quotation marks"),
        (DEGREES.replace("oats", "blé").encode("cp1252"), {}, "not UTF-8"),
        (DEGREES.encode("utf-16"), {}, "not UTF-8"),
        (DEGREES.partition("\n")[2], {}, "no header .* '3.000514'"),
        ("", {}, "no header"),
        ("lon,lat,crop\n", {}, "no polygons or points"),
        ("x,y," + DEGREES.replace("\n3", "\n1,2,3"), UTM, "several pairs of coordinates: 'lon,lat', 'x,y'"),
        (DEGREES.replace("\n", ",crop\n"), {"label_field": "crop"}, "more than one attribute named 'crop'"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(read, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **keys)
