"""Writes small scenes in each real format, from the formats' definitions and with no code of polsweep's."""

import struct
import warnings

import h5py
import numpy as np
import rasterio

POLARISATIONS = ("HH", "HV", "VH", "VV")
GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 5_800_000)
MAP_INFO = "map info = {UTM, 1, 1, 500000, 5800000, 10, 10, 31, North, WGS-84}\n"
ENVI_TYPES = {"u1": 1, "i2": 2, "f4": 4, "f8": 5, "c8": 6}
CEOS_PRODUCT = "ALOS2044980750-150324-HBQR1.1__A"


def random_scattering(shape=(13, 9), seed=0):
    """complex64 (H, W, 4) with HV ≠ VH, in whole numbers that int16 and float16 hold exactly."""
    parts = np.random.default_rng(seed).integers(-900, 900, (*shape, 4, 2))
    return parts.astype(np.float32).view(np.complex64)[..., 0]


def outer(*components):
    vector = np.stack(components, axis=-1).astype(np.complex128)
    return vector[..., :, None] * vector[..., None, :].conj()


def coherency(scattering):
    hh, hv, vh, vv = np.moveaxis(scattering, -1, 0)
    return outer(hh + vv, hh - vv, hv + vh) / 2


def covariance(scattering):
    hh, hv, vh, vv = np.moveaxis(scattering.astype(np.complex128), -1, 0)
    return outer(hh, (hv + vh) / np.sqrt(2), vv)


def packed(matrices):
    rows, columns = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]) if matrices.shape[-1] == 3 else ([0, 1, 0], [0, 1, 1])
    return matrices[..., rows, columns]


def by_name(scattering, names=POLARISATIONS):
    return dict(zip(names, np.moveaxis(scattering, -1, 0), strict=True))


def real_elements(matrices, letter):
    """float32 images named as PolSARpro names them: T11, T12_real, T12_imag, ..."""
    images = {}
    for row, column in zip(*np.triu_indices(matrices.shape[-1]), strict=True):
        name, element = f"{letter}{row + 1}{column + 1}", matrices[..., row, column]
        images |= (
            {name: element.real} if row == column else {f"{name}_real": element.real, f"{name}_imag": element.imag}
        )
    return {name: image.astype(np.float32) for name, image in images.items()}


def in_phase_and_quadrature(scattering, tag=""):
    parts = {"i": np.real, "q": np.imag}
    return {
        f"{key}_{tag}{name}": part(image) for name, image in by_name(scattering).items() for key, part in parts.items()
    }


def envi(file, header, image, order="<", extra=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.astype(image.dtype.newbyteorder(order)).tofile(file)
    if header:
        header.write_text(
            f"ENVI\ndescription = {{\nlines = many}}\nsamples = {image.shape[1]}\nlines   = {image.shape[0]}\n"
            f"bands = 1\nheader offset = 0\ndata type = {ENVI_TYPES[image.dtype.str[1:]]}\ninterleave = bsq\n"
            f"byte order = {'<>'.index(order)}\n{extra}"
        )


def polsarpro(folder, images, header=".bin.hdr", config=True, order="<", extra="", polar_type="full"):
    for name, image in images.items():
        envi(folder / f"{name}.bin", header and folder / f"{name}{header}", image, order, extra)
    if config:
        rule = "\n---------\n"
        sizes = f"Nrow\n{image.shape[0]}{rule}Ncol\n{image.shape[1]}"
        (folder / "config.txt").write_text(f"{sizes}{rule}PolarCase\nmonostatic{rule}PolarType\n{polar_type}\n")
    return folder


def t3_folder(folder, scattering, **options):
    return polsarpro(folder, real_elements(coherency(scattering), "T"), **options)


def s2_folder(folder, scattering, **options):
    return polsarpro(folder, by_name(scattering, ("s11", "s12", "s21", "s22")), **options)


def geotiff(file, images, names=None, colours=None, **profile):
    file.parent.mkdir(parents=True, exist_ok=True)
    stack = np.stack(list(images))
    profile = {"dtype": stack.dtype, "crs": "EPSG:32631", "transform": GRID} | profile
    count, height, width = stack.shape
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(file, "w", driver="GTiff", count=count, height=height, width=width, **profile) as raster:
            raster.write(stack)
            if names:
                raster.descriptions = list(names)
            if colours:
                raster.write_colormap(1, colours)
    return file


def geotiffs(folder, images, pattern="{}.tif", **profile):
    for name, image in images.items():
        geotiff(folder / pattern.format(name), image if isinstance(image, list) else [image], **profile)
    return folder


def dimap(folder, images, tie_points=None, no_data=0.0):
    """`tie_points` holds small grids named latitude and longitude, with a point every 4 pixels."""
    files = bands = grids = ""
    for index, (name, image) in enumerate(images.items()):
        envi(folder / f"scene.data/{name}.img", folder / f"scene.data/{name}.hdr", image, ">")
        number = f"<BAND_INDEX>{index}</BAND_INDEX>"
        files += f'<Data_File><DATA_FILE_PATH href="scene.data/{name}.hdr"/>{number}</Data_File>'
        bands += (
            f"<Spectral_Band_Info>{number}<BAND_NAME>{name}</BAND_NAME><NO_DATA_VALUE_USED>true</NO_DATA_VALUE_USED>"
            f"<NO_DATA_VALUE>{no_data}</NO_DATA_VALUE></Spectral_Band_Info>"
        )
    bands += "<Spectral_Band_Info><BAND_INDEX>99</BAND_INDEX><BAND_NAME>Intensity_HH</BAND_NAME></Spectral_Band_Info>"
    for index, (name, grid) in enumerate((tie_points or {}).items()):
        link, number = f"scene.data/tie_point_grids/{name}.hdr", f"<TIE_POINT_GRID_INDEX>{index}</TIE_POINT_GRID_INDEX>"
        envi((folder / link).with_suffix(".img"), folder / link, grid, ">")
        files += f'<Tie_Point_Grid_File><TIE_POINT_GRID_FILE_PATH href="{link}"/>{number}</Tie_Point_Grid_File>'
        grids += (
            f"<Tie_Point_Grid_Info>{number}<TIE_POINT_GRID_NAME>{name}</TIE_POINT_GRID_NAME><OFFSET_X>0.5</OFFSET_X>"
            "<OFFSET_Y>0.5</OFFSET_Y><STEP_X>4</STEP_X><STEP_Y>4</STEP_Y></Tie_Point_Grid_Info>"
        )
    (folder / "scene.dim").write_text(
        f"<Dimap_Document><Raster_Dimensions><NCOLS>{image.shape[1]}</NCOLS><NROWS>{image.shape[0]}</NROWS>"
        f"</Raster_Dimensions><Data_Access>{files}</Data_Access><Tie_Point_Grids>{grids}</Tie_Point_Grids>"
        f"<Image_Interpretation>{bands}</Image_Interpretation></Dimap_Document>"
    )
    return folder / "scene.dim"


def snap_geotiff(file, images, no_data=0.0, polarisations=(), is_big=False):
    """A big-endian TIFF or BigTIFF whose tag 65000 describes the bands. An image of None is a virtual band."""
    bands = "".join(
        f"<Spectral_Band_Info><BAND_INDEX>{index}</BAND_INDEX><BAND_NAME>{name}</BAND_NAME>"
        f"<VIRTUAL_BAND>{image is None}</VIRTUAL_BAND><NO_DATA_VALUE_USED>true</NO_DATA_VALUE_USED>"
        f"<NO_DATA_VALUE>{no_data}</NO_DATA_VALUE></Spectral_Band_Info>"
        for index, (name, image) in enumerate(images.items())
    )
    stated = "".join(f'<MDATTR name="mds{at + 1}_tx_rx_polar">{name}</MDATTR>' for at, name in enumerate(polarisations))
    document = (
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<Dimap_Document>'
        f"<Image_Interpretation>{bands}</Image_Interpretation><Dataset_Sources>{stated}</Dataset_Sources>"
        "</Dimap_Document>"
    )
    stored = [np.float32(image) for image in images.values() if image is not None]
    geotiff(file, stored, endianness="big", bigtiff="yes" if is_big else "no")
    with rasterio.open(file, "r+") as raster:
        raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=document)
    # GDAL writes no private tags, so the description's entry is renumbered.
    entry = struct.pack(">HHQ" if is_big else ">HHI", 270, 2, len(document) + 1)
    file.write_bytes(file.read_bytes().replace(entry, struct.pack(">H", 65000) + entry[2:]))
    return file


def pairs(values, names, kind):
    stored = np.empty(values.shape, [(name, kind) for name in names])
    stored[names[0]], stored[names[1]] = values.real, values.imag
    return stored


def matlab_v73(file, arrays):
    with h5py.File(file, "w", userblock_size=512) as root:
        for name, array in arrays.items():
            root[name] = pairs(array.T, ("real", "imag"), "f8") if np.iscomplexobj(array) else array.T
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return file


def npy(file, array):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, array)
    return file


def products(channels, terms):
    """Terms such as HHHV, which is HH·conj(HV)."""
    images = {term: channels[term[:2]] * channels[term[2:]].conj() for term in terms}
    return {term: image.real if term[:2] == term[2:] else image for term, image in images.items()}


def symmetrised_products(scattering):
    channels = by_name(scattering) | {"HV": scattering[..., 1:3].mean(-1)}
    return products(channels, ["HHHH", "HVHV", "VVVV", "HHHV", "HHVV", "HVVV"])


def nisar_rslc(file, channels, group="science/LSAR/RSLC"):
    height, width = next(iter(channels.values())).shape
    with h5py.File(file, "w") as root:
        band = root.create_group(f"{group}/swaths/frequencyA")
        band["listOfPolarizations"] = np.array(list(channels)[::-1], "S2")
        for name, image in channels.items():
            band[name] = pairs(image, ("r", "i"), "f2")
        band["slantRange"], band.parent["zeroDopplerTime"] = 8e5 + 5.0 * np.arange(width), 100 + np.arange(height) / 2
        cube = root.create_group(f"{group}/metadata/geolocationGrid")
        cube["slantRange"], cube["zeroDopplerTime"] = [8e5, 8e5 + 40], [100.0, 106.0]
        cube["heightAboveEllipsoid"], cube["epsg"] = [-500.0, 0.0], 4326
        cube["coordinateX"] = [np.zeros((2, 2)), [[5.0, 5.1], [5.0, 5.1]]]
        cube["coordinateY"] = [np.zeros((2, 2)), [[52.0, 52.0], [51.9, 51.9]]]
    return file


def nisar_gcov(file, terms, mask=None):
    height, width = next(iter(terms.values())).shape
    with h5py.File(file, "w") as root:
        band = root.create_group("science/LSAR/GCOV/grids/frequencyA")
        band.update(terms | ({} if mask is None else {"mask": mask}))
        band["listOfCovarianceTerms"], band["projection"] = np.array(list(terms), "S4"), 32631
        band["xCoordinates"], band["yCoordinates"] = (
            500_005 + 10.0 * np.arange(width),
            5_799_995 - 10.0 * np.arange(height),
        )
    return file


def nisar_gslc(file, channels, mask):
    with h5py.File(nisar_gcov(file, channels, mask), "r+") as root:
        root.move("science/LSAR/GCOV", "science/LSAR/GSLC")
        root["science/LSAR/GSLC/grids/frequencyA"].move("listOfCovarianceTerms", "listOfPolarizations")
    return file


def uavsar(folder, scattering, product):
    lines = ["; Parameter file for the site", "val_endi   (&)  =  LITTLE ENDIAN"]
    for term, image in symmetrised_products(scattering).items():
        image.tofile(folder / f"site_L090{term}_CX_01.{product}")
        lines += [f"{kind}{term} = site_L090{term}_CX_01.{kind}   ; File Size 1 bytes" for kind in ("mlc", "grd")]
    for kind in ("mlc", "grd"):
        rows, columns = image.shape if kind == product else (7, 7)
        lines += [f"{kind}_pwr.set_rows (pixels) = {rows} ; Lines", f"{kind}_pwr.set_cols (pixels) = {columns}"]
    lines += ["grd_pwr.row_addr (deg) = 38.5", "grd_pwr.col_addr (deg) = -122.25"]
    lines += ["grd_pwr.row_mult (deg/pixel) = -0.5", "grd_pwr.col_mult (deg/pixel) = 2.5e-01"]
    (folder / "site_L090_CX_01.ann").write_text("\n".join(lines))
    return folder / "site_L090_CX_01.ann"


def ceos(folder, scattering, factor=-83.0, map_projection=False):
    folder.mkdir(parents=True, exist_ok=True)
    height, width, _ = scattering.shape
    descriptor = bytearray(b" " * 720)
    descriptor[180:186], descriptor[248:256] = b"%6d" % height, b"%8d" % width
    descriptor[276:280], descriptor[428:432] = b" 544", b"C*8 "
    for name, image in by_name(scattering, ("HH", "VH", "HV", "VV")).items():
        content = bytes(descriptor)
        for row, samples in enumerate(image / 10 ** ((factor - 32) / 20)):
            place = struct.pack(">6i", *[37_000_000 + 100 * row] * 3, -122_500_000, -122_400_000, -122_300_000)
            content += (bytes(192) + place).ljust(544, b"\0") + samples.astype(">c8").tobytes()
        (folder / f"IMG-{name}-{CEOS_PRODUCT}").write_bytes(content)
    records = [(192, 720), (10, 4096), *([(20, 1620)] if map_projection else []), (30, 4680), (40, 16384), (50, 9860)]
    leader = bytearray()
    for number, (kind, length) in enumerate(records, start=1):
        leader += struct.pack(">I4BI", number, 18, kind, 18, 20, length).ljust(length)
    start = 25_900 + 1620 * map_projection
    leader[start : start + 16] = b"%16.7f" % factor
    (folder / f"LED-{CEOS_PRODUCT}").write_bytes(leader)
    return folder
