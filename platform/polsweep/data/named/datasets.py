"""Named data sets: their classes, credit, files and checksums. The project redistributes none of them."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from polsweep.errors import InputError, suggest


@dataclass(frozen=True)
class Dataset:
    """A data set's `scene`, `labels` and the keys of `checksums` (SHA-256) and `urls` are paths in its folder."""

    name: str
    description: str
    credit: str
    folder_name: str
    scene: str
    labels: str | None = None
    classes: tuple[tuple[str, str], ...] = ()
    """These are the name and colour of classes 1, 2, ..."""
    checksums: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)
    shape: tuple[int, int] | None = None
    """This is the size of the files at `urls`, which have no header."""
    how_to_get: str = ""
    labelled_window: tuple[slice, slice] | None = None
    labels_upside_down: bool = False
    is_collection: bool = False
    layers: tuple[str, ...] = ()
    """In a stack, each of these folders holds a `scene`."""

    @property
    def folder(self) -> Path:
        return data_root() / self.folder_name

    def instructions(self) -> str:
        if self.urls:
            return f"Run 'polsweep fetch {self.name}' to download it to {self.folder}."
        return self.how_to_get.format(folder=self.folder)

    def is_intact(self, file: str) -> bool:
        with (self.folder / file).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.checksums[file]

    def verify(self) -> None:
        """Refuse missing files, and files other than those that the name stands for."""
        scenes = [f"{layer}/{self.scene}" for layer in self.layers] or [self.scene]
        for file in [*scenes, *self.checksums]:
            if not (self.folder / file).exists():
                raise InputError(
                    f"The data set '{self.name}' lacks {self.folder / file}. {self.instructions()} "
                    "If you keep data sets elsewhere, set POLSWEEP_DATA to that folder."
                )
        for file in self.checksums:
            if not self.is_intact(file):
                raise InputError(
                    f"{self.folder / file} is truncated or is not the file of '{self.name}': its checksum differs. "
                    f"To use it as it is, give 'path' and 'labels' in place of the name. Otherwise move it away. "
                    f"{self.instructions()}"
                )


def data_root() -> Path:
    return Path(os.environ.get("POLSWEEP_DATA") or "~/polsweep-data").expanduser().absolute()


def find_dataset(name: str) -> Dataset:
    key = name.lower().replace("_", "-")
    if key not in DATASETS:
        raise InputError(f"there is no data set named '{name}'. {suggest(name, DATASETS)}")
    return DATASETS[key]


_FLEVOLAND_FILES = {
    "T3/T11.bin": "83296144dd864b27b67408b698a7a4af5e951079ea7c10409775dce0618270f7",
    "T3/T12_imag.bin": "189c6ce92e7ae88fc303fc923368df53d33c1d1905697d20553ceb5079b34eda",
    "T3/T12_real.bin": "a17d3fd5d6f224c43498f4b1afe3f8e0bab8ae8d1a1ec9bf65cb8a4f4f1fc0bf",
    "T3/T13_imag.bin": "bb044a1b26e68deb5127344c9bf3c3b46e39aa2ae4d2955f7af9e91745a529a0",
    "T3/T13_real.bin": "cfdd33d0a377f9b514391bb7b1b561ef9d2bc1714719996381b842106bc666ab",
    "T3/T22.bin": "6c8f14616208ae6b335a994dd5fbe2766d9080faa08e4be36d1cb7a4bf573918",
    "T3/T23_imag.bin": "ffaef6782b79bb8ab65dfbf0caecbe950cc88a4756f8473fe7219c76229d1f32",
    "T3/T23_real.bin": "5012b664ec2ead45a288b51e6f0a2e41369eb3f4135da0e08f2f54d73bc2ce94",
    "T3/T33.bin": "05c6ec87013e1ec13474f0f55b260dae2a9f5abe009bcff9f70db2607221523d",
    "Flevoland_gt.mat": "ca9a4629218b81f056dd4edf953cc03627278eeabd3607ca5028c00a41c7c42b",
}
_SAN_FRANCISCO_FILES = {
    "T3/T11.bin": "8bbe71be32be6805a93b1f57a536d74976b01fbd6f3616e3c558d2aa999f1de4",
    "T3/T12_imag.bin": "475bec476f13b39864646622d700206217aef7c43e8d9fc0ef79a660d8b5cf28",
    "T3/T12_real.bin": "0c9ab1e2592c6217183f9826c6370dcc6f6bcbb07cc7a71eb55fcf7dbc755d9a",
    "T3/T13_imag.bin": "a85dc81d1a8b0ec64bcb358a97f64072d16aa2f9154ef121182f2ea74883bad0",
    "T3/T13_real.bin": "9b228e019d31f1122206eae360da2391c8c2ef0487234dcd708992c238fa4edc",
    "T3/T22.bin": "d539c4c49dc3268d786bac4de310e34f3d25a3dd12890462a234210a6ce59ec8",
    "T3/T23_imag.bin": "d90c331a1cd4e1ac8117341f948be25e2fdf969afd2028451db99c78e393f8e1",
    "T3/T23_real.bin": "d7a0032f343584c51d26c86bafeaed09e04cdb6070a0942f69199ad57ad3a723",
    "T3/T33.bin": "6348fa6c8e9742d5aa1ee3244a7b7fb337c67815b6017858e9570e1a981caa2c",
    "SF-AIRSAR-label2d.png": "3a3f711d62323f076b9572a9dcdcbaa500394344cc32c68d5dd7fb074e2fabf1",
}
_SAN_FRANCISCO_LABELS = "SF-AIRSAR-label2d.png"

_GITHUB = "https://raw.githubusercontent.com"
_FLEVOLAND_URL = f"{_GITHUB}/mqalkhatib/CV-MsAtViT/c99bd225f2bc0f3562cd6af73822bfef0c2e0fdb/Datasets/Flevoland"
_SAN_FRANCISCO_URL = f"{_GITHUB}/zjxi/PolSAR-Freeman-Algorithm/62d2d7ace3e42c6c338f46334c72c54d29eb9262"
_POLSF_URL = f"{_GITHUB}/liuxuvip/PolSF/f204b83af4cdfa2789fe11ac75e29ef5d3a3d6b0"

_ALOS2_IMAGE = "IMG-HH-ALOS2044980750-150324-HBQR1.1__A"
_ALOS2_HOW_TO_GET = (
    "Download SAN_FRANCISCO_ALOS2.zip from https://ietr-lab.univ-rennes1.fr/polsarpro-bio/san-francisco/ "
    "and put its LED- file and four IMG- files in {folder}."
)

_ALL = (
    Dataset(
        name="flevoland",
        description="AIRSAR L-band T3, 750 × 1024, unfiltered; 15 classes of crops and land cover",
        credit="Imagery: NASA/JPL. Labels: Yu, Qin and Clausi (2012).",
        folder_name="flevoland",
        scene="T3",
        labels="Flevoland_gt.mat",
        classes=(
            ("water", "#2166ac"),
            ("forest", "#1b7837"),
            ("lucerne", "#5ad1c4"),
            ("grass", "#8fd14f"),
            ("rapeseed", "#f5e342"),
            ("beet", "#b2186b"),
            ("potatoes", "#f28e2b"),
            ("peas", "#6a3d9a"),
            ("stem beans", "#e31a1c"),
            ("bare soil", "#8c6231"),
            ("wheat 3", "#c7e9c0"),
            ("wheat 2", "#b8a9e0"),
            ("wheat", "#f7b6d2"),
            ("barley", "#7f1d1d"),
            ("buildings", "#d9d9d9"),
        ),
        checksums=_FLEVOLAND_FILES,
        shape=(750, 1024),
        urls={file: f"{_FLEVOLAND_URL}/{file}" for file in _FLEVOLAND_FILES},
    ),
    Dataset(
        name="san-francisco",
        description="AIRSAR L-band T3, 900 × 1024, already speckle-filtered; 5 classes",
        credit="Imagery: NASA/JPL. Labels: Liu et al. (2022), PolSF.",
        folder_name="san-francisco",
        scene="T3",
        labels=_SAN_FRANCISCO_LABELS,
        classes=(
            ("bare soil", "#00ffff"),
            ("mountain", "#ffff00"),
            ("water", "#0000ff"),
            ("urban", "#ff0000"),
            ("vegetation", "#00ff00"),
        ),
        checksums=_SAN_FRANCISCO_FILES,
        shape=(900, 1024),
        urls={file: f"{_SAN_FRANCISCO_URL}/{file}" for file in _SAN_FRANCISCO_FILES}
        | {_SAN_FRANCISCO_LABELS: f"{_POLSF_URL}/SF-AIRSAR/{_SAN_FRANCISCO_LABELS}"},
    ),
    Dataset(
        name="oberpfaffenhofen",
        description="E-SAR L-band T6 read as T3, 1300 × 1200; 3 classes",
        credit="Imagery: DLR, distributed by ESA. Labels: the CV-CNN project (github.com/fudanxu/CV-CNN).",
        folder_name="oberpfaffenhofen",
        scene="T6",
        labels="Label_Germany.mat",
        classes=(("built-up", "#d73027"), ("woodland", "#1b7837"), ("open", "#e6c229")),
        checksums={"Label_Germany.mat": "4d22a517e715e7603d4c09b505395a9ed7995857664ddf5fd78c8096c86533d7"},
        how_to_get="Download the E-SAR Oberpfaffenhofen scene from ESA's PolSARpro sample data sets, and put its "
        "T11.bin and other files in {folder}/T6. Put Label_Germany.mat from https://github.com/fudanxu/CV-CNN "
        "in {folder}.",
    ),
    Dataset(
        name="polsf",
        description="The labelled 5056 × 2784 window of alos2-san-francisco, S2; 6 classes",
        credit="Imagery: JAXA, distributed by IETR. Labels: Liu et al. (2022), PolSF.",
        folder_name="alos2-san-francisco",
        scene=_ALOS2_IMAGE,
        labels="SF-ALOS2-label2d.png",
        classes=(
            ("mountain", "#8470ff"),
            ("water", "#0000ff"),
            ("vegetation", "#00ff00"),
            ("high-density urban", "#c00000"),
            ("low-density urban", "#00ffff"),
            ("developed", "#ffff00"),
        ),
        checksums={"SF-ALOS2-label2d.png": "4f919a34be8e206ff7cd27b7d0c59e7d3a46bbbadd1125de171497cf2740f08a"},
        how_to_get=f"{_ALOS2_HOW_TO_GET} Add SF-ALOS2/SF-ALOS2-label2d.png from https://github.com/liuxuvip/PolSF.",
        labelled_window=(slice(2832, 7888), slice(736, 3520)),
        labels_upside_down=True,
    ),
    Dataset(
        name="alos2-san-francisco",
        description="ALOS-2 L-band S2 in CEOS level 1.1, 22608 × 8080; no labels",
        credit="Imagery: JAXA, distributed by IETR.",
        folder_name="alos2-san-francisco",
        scene=_ALOS2_IMAGE,
        how_to_get=_ALOS2_HOW_TO_GET,
    ),
    Dataset(
        name="smapvex16",
        description="A stack of quad-pol T3 on five dates of 2016, 615 × 445; 4 crops in ten fields",
        credit="Imagery: SMAPVEX16. Subset and sample fields: github.com/danilofernandes45/PolsarAnalysis.",
        folder_name="smapvex16",
        scene="T3",
        layers=("2016-05-16", "2016-06-09", "2016-07-03", "2016-07-27", "2016-08-20"),
        labels="labels.png",
        classes=(("canola", "#e6c229"), ("oats", "#a6611a"), ("soybeans", "#1b7837"), ("wheat", "#d73027")),
        how_to_get="Download Data/Subset_SMAPVEX16_FQ15W_ACF from https://github.com/danilofernandes45/PolsarAnalysis, "
        "and save each date as a PolSARpro folder in {folder}: 2016-05-16/T3, and so on. Draw that project's sample "
        "rectangles into labels.png there, with 1 to 4 for canola, oats, soybeans and wheat.",
    ),
    Dataset(
        name="s1slc-cvdl",
        description="276,571 Sentinel-1 HH and HV patches of 100 × 100 from three cities; 7 classes",
        credit="Imagery: Copernicus Sentinel-1. Patches and labels: Mohammadi Asiyabi, Datcu, Anghel and Nies (2023).",
        folder_name="s1slc-cvdl",
        scene=".",
        classes=(
            ("agriculture", "#e6c229"),
            ("forest", "#1b7837"),
            ("high-density urban", "#c00000"),
            ("high-rise", "#6a3d9a"),
            ("low-density urban", "#f7b6d2"),
            ("industrial", "#7f7f7f"),
            ("water", "#2166ac"),
        ),
        how_to_get="Download S1SLC_CVDL from IEEE DataPort (https://doi.org/10.21227/nm4g-yd98; it needs an account), "
        "and put its folders Chicago, Houston and Sao Paulo in {folder}.",
        is_collection=True,
    ),
    Dataset(
        name="s1-patches",
        description="2,550 Sentinel-1 HH patches of 64 × 64, uncalibrated; 8 classes",
        credit="Imagery: Copernicus Sentinel-1. Patches and labels: Huang, Datcu, Pan and Lei (2020).",
        folder_name="s1-patches",
        scene=".",
        how_to_get="Download https://github.com/Alien9427/DSN at commit d4923eb, "
        "and put the class folders of its data/slc_data in {folder}.",
        is_collection=True,
    ),
)

DATASETS = {dataset.name: dataset for dataset in _ALL}
