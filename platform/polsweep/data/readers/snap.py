"""What SNAP's DIMAP document says of a product's bands. It is a .dim file, or a tag in a GeoTIFF."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from polsweep.data.readers.channels import Channel, recognise
from polsweep.data.readers.planes import reading
from polsweep.data.readers.samples import sample_pixels
from polsweep.data.scene import Scene
from polsweep.polarimetry.bases import CHANNELS, pair_of

_DIMAP_TAG = 65000
_BIGTIFF_VERSIONS = (b"\x2b\0", b"\0\x2b")
_LEAST_POWER_RATIO = 2
_MAGNITUDES = ("amplitude", "intensity")


@dataclass(frozen=True)
class Band:
    """A band's `channel` is None if it is no part of the radar's measurement. A virtual band is a formula."""

    index: str | None
    channel: Channel | None
    no_data: float | None
    is_virtual: bool


def bands_of(document: Element) -> list[Band]:
    bands = []
    for band in document.iterfind("Image_Interpretation/Spectral_Band_Info"):
        channel = recognise(band.findtext("BAND_NAME", ""))
        no_data = float(band.findtext("NO_DATA_VALUE", "0")) if _is_true(band, "NO_DATA_VALUE_USED") else None
        is_virtual = _is_true(band, "VIRTUAL_BAND") or band.find("Filter_Band_Info") is not None
        bands.append(Band(band.findtext("BAND_INDEX"), channel, no_data, is_virtual))
    if all(_is_backscatter(band) or band.channel.part in _MAGNITUDES for band in bands if band.channel):
        return bands
    # Beside bands that keep the phase, one such as Sigma0_HH is derived from them.
    return [replace(band, channel=None) if _is_backscatter(band) else band for band in bands]


def _is_backscatter(band: Band) -> bool:
    return band.channel is not None and band.channel.family == "S2" and band.channel.part in ("", "decibels")


def _is_true(band: Element, key: str) -> bool:
    return band.findtext(key, "").strip().lower() == "true"


def embedded_document(file: Path) -> Element | None:
    """Return the DIMAP document of a GeoTIFF that SNAP wrote. GDAL does not read its tag."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with reading(file, "a GeoTIFF"), file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        header = stream.read(16)
        # Pillow knows a BigTIFF only by its little-endian signature, and SNAP's are big-endian.
        signed = b"II\x2b\0" + header[4:] if header[2:4] in _BIGTIFF_VERSIONS else header[:8]
        tags = ImageFileDirectory_v2(signed, prefix=header[:2])
        stream.seek(tags.next)
        tags.load(stream)
        text = tags.get(_DIMAP_TAG)
    if not isinstance(text, str) or "<Dimap_Document" not in text:
        return None
    try:
        return fromstring(text.strip("\0 \r\n"))
    except ParseError:
        return None


def with_stated_pair(scene: Scene, document: Element) -> Scene:
    """Return a C2 scene with the polarisations that the product's metadata lists.

    The metadata does not give their order, and SNAP's versions differ on VV and VH. The stronger is the co-polar one;
    if neither is clearly stronger, the pair stays unknown.
    """
    if scene.basis != "C2" or scene.pair:
        return scene
    entries = [entry for entry in document.iter("MDATTR") if entry.get("name", "").endswith("_tx_rx_polar")]
    stated = {(entry.text or "").strip().upper() for entry in entries}
    pair = pair_of([name for name in ("HH", "VV", "HV", "VH") if name in stated])
    if pair is None or stated - {"", "-", *CHANNELS["S2"]}:
        return scene
    if pair != ("VV", "VH"):
        return replace(scene, pair=pair)
    sample = sample_pixels(scene.read_window, scene.shape).real
    first, second = np.median(sample[:, :2], axis=0) if len(sample) else (0, 0)
    if first > _LEAST_POWER_RATIO * second:
        return replace(scene, pair=("VV", "VH"))
    if second > _LEAST_POWER_RATIO * first:
        return replace(scene, pair=("VH", "VV"))
    return scene
