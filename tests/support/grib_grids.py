"""GRIB messages on each kind of projected or rotated grid, and in each packing."""

import struct

import numpy as np

from tests.support import grib

ROWS, COLUMNS = 4, 5


def first_point(latitude, longitude):
    return {
        "latitudeOfFirstGridPointInDegrees": float(latitude),
        "longitudeOfFirstGridPointInDegrees": float(longitude),
    }


def conic(sign, template):
    parallels = {"Latin1InDegrees": 30.0 * sign, "Latin2InDegrees": 60.0 * sign, "LoVInDegrees": 262.5}
    keys = {"template": template, "DxInMetres": 90_000, "DyInMetres": 70_000, "projectionCentreFlag": 128 * (sign < 0)}
    return keys | first_point(40 * sign, 250) | parallels | {"2:LaDInDegrees": 30.0 * sign}


def polar(sign):
    keys = {"template": (5, 20), "DxInMetres": 90_000, "DyInMetres": 70_000, "projectionCentreFlag": 128 * (sign < 0)}
    return keys | first_point(65 * sign, 200) | {"orientationOfTheGridInDegrees": 250.0, "2:LaDInDegrees": 60.0 * sign}


def mercator(longitude):
    keys = {"template": (1, 10), "DiInMetres": 90_000, "DjInMetres": 70_000, "LaDInDegrees": 20.0}
    return keys | first_point(-15, longitude)


def rotated(latitude, longitude):
    pole = {"latitudeOfSouthernPoleInDegrees": float(latitude), "longitudeOfSouthernPoleInDegrees": float(longitude)}
    return {"template": (10, 1), **pole}


# The keys of each grid. "template" has its number in editions 1 and 2, and "2:" marks a key of the latter.
GRIDS = {
    "lambert": conic(1, (3, 30)),
    "lambert_south": conic(-1, (3, 30)),
    "albers": conic(1, (8, 31)),
    "polar": polar(1),
    "polar_south": polar(-1),
    "mercator": mercator(300),
    "mercator_date_line": mercator(179),
    "rotated": rotated(-40, 10),
    "rotated_far_side": rotated(35, 200),
    "azimuthal": {
        "template": (None, 140),
        "standardParallelInMicrodegrees": 52_000_000,
        "centralLongitudeInMicrodegrees": 10_000_000,
        "xDirectionGridLengthInMillimetres": 90_000_000,
        "yDirectionGridLengthInMillimetres": 70_000_000,
        **first_point(45, 3),
    },
    "transverse": {
        "template": (None, 12),
        "latitudeOfReferencePoint": 49_000_000,
        "longitudeOfReferencePoint": -2_000_000,
        "scaleFactorAtReferencePoint": 0.9996,
        "XR": 40_000_000,
        "YR": -10_000_000,
        "Di": 200_000,
        "Dj": 300_000,
        "X1": 10_000_000,
        "Y1": 20_000_000,
        "X2": 10_800_000,
        "Y2": 20_900_000,
    },
    "space_view": {
        "template": (None, 90),
        "longitudeOfSubSatellitePoint": 9_500_000,
        "dx": 40,
        "dy": 40,
        "Xp": 20_000,
        "Yp": 20_000,
        "Xo": 12,
        "Yo": 9,
        "Nr": 6_610_700,
    },
}


def on_grid(name, *, edition=2, mode=64, values=None, **more):
    """Make a field whose values count its points in the order in which they are stored."""
    given = dict(GRIDS[name])
    template = given.pop("template")[edition - 1]
    keys = {"dataRepresentationType" if edition == 1 else "gridDefinitionTemplateNumber": template}
    keys |= {"Nx": COLUMNS, "Ny": ROWS} | ({"shapeOfTheEarth": 6} if edition == 2 else {})
    keys |= {key.removeprefix("2:"): value for key, value in given.items() if edition == 2 or key[:2] != "2:"}
    if name.startswith("rotated"):
        keys |= grib.grid(ROWS, COLUMNS, north=2, west=-3, south_first=bool(mode & 64), east_first=bool(mode & 128))
    values = np.arange(ROWS * COLUMNS) if values is None else values
    sample = "GRIB1" if edition == 1 else "regular_ll_sfc_grib2"
    return grib.message(values, keys, scanningMode=mode, sample=sample, **more)


def reduced(kind, edition, *, is_part=False, **more):
    """Make a field on four rows of several lengths. `kind` is "gg", "rotated_gg" or "ll"; a part ends at 90 degrees."""
    lengths = [8, 12, 12, 8]
    keys = {"Nj": 4, "pl": lengths, "longitudeOfLastGridPointInDegrees": 90.0 if is_part else 330.0}
    if kind == "ll":
        north, name = 60.0, "reduced_ll_sfc"
        keys["jDirectionIncrementInDegrees"] = 40.0
    else:
        north, name = 59.444, f"reduced_{kind}_pl_32"
        keys["N"] = 2
    keys |= {"latitudeOfFirstGridPointInDegrees": north, "latitudeOfLastGridPointInDegrees": -north}
    points = sum(length // 4 + 1 for length in lengths) if is_part and kind != "ll" else sum(lengths)
    if edition == 2:
        keys["numberOfDataPoints"] = points
    return grib.message(np.arange(points), keys, sample=f"{name}_grib{edition}", **more)


def run_lengths():
    """Make a field of 20 points in the packing of JMA's radars, with the levels 10, 20 and 30."""
    plain = grib.message(grib.noise(0), grib.T2M)
    parts = grib.sections_of(plain)
    parts[5] = struct.pack(">IBIHBHHB3H", 23, 5, 20, 200, 8, 3, 3, 0, 10, 20, 30)
    parts[7] = struct.pack(">IB7B", 12, 7, 1, 4 + 6, 0, 3, 4 + 9, 2, 4 + 1)
    return grib.assembled(plain, parts.values()), [10] * 7 + [np.nan] + [30] * 10 + [20] * 2


def older_second_order(flags):
    """Make a field of edition 1 in one of the second-order packings that ecCodes reads but does not write."""
    plain = grib.message(grib.noise(0), sample="GRIB1")
    start = 8
    for _ in range(2):
        start += int.from_bytes(plain[start : start + 3])
    widths = bytes([8] * (4 if flags & 0x10 else 1))
    starts_of_groups = bytes([0b10000100, 0b00100001, 0]) if flags & 0x20 else b""
    tables = widths + starts_of_groups + bytes([0, 50, 100, 150]) + bytes(range(20))
    data = struct.pack(">B6xBHBHHHB", 0x50, 8, 0, flags, 0, 4, 20, 0) + tables + bytes((len(tables) + 1) % 2)
    body = plain[8:start] + (3 + len(data)).to_bytes(3) + data + b"7777"
    return b"GRIB" + (8 + len(body)).to_bytes(3) + b"\1" + body, np.arange(20) + np.repeat([0, 50, 100, 150], 5)


def in_each_packing():
    """Return messages by name, in both editions, with and without a bitmap."""
    whole = np.add.outer(np.arange(24), np.arange(30) ** 1.3) + grib.noise(0, (24, 30)) // 16
    holed = np.where(grib.noise(1, whole.shape) < 20, np.nan, whole)
    names = ["simple", "ieee", "second_order", "complex", "complex_spatial_differencing", "jpeg", "png", "ccsds"]
    messages = {}
    for gaps, values in (("", whole), (" with gaps", holed)):
        for name in names:
            messages[f"{name}{gaps}"] = grib.message(values, grib.T2M, packingType=f"grid_{name}")
        for name in names[:3]:
            messages[f"{name}{gaps} in 1"] = grib.message(values, sample="GRIB1", packingType=f"grid_{name}")
    messages["constant in 1"] = grib.message(np.ones((24, 30)), sample="GRIB1")
    messages["run lengths"] = run_lengths()[0]
    for name, flags in (("row by row", 0x10), ("constant width", 0x20), ("general", 0x30)):
        messages[f"{name} in 1"] = older_second_order(flags)[0]
    return messages


def sample(name):
    handle = grib.eccodes.codes_grib_new_from_samples(name)
    try:
        return grib.eccodes.codes_get_message(handle)
    finally:
        grib.eccodes.codes_release(handle)
