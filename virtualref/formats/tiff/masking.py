"""Masking and scaling decoded pixels as GDAL and rioxarray do, where CF's attributes cannot say it."""

from collections.abc import Sequence

import numpy as np

from virtualref.formats.tiff.gdal import MaskKind

_EPSILON = np.finfo(np.float32).eps  # GDAL takes this one for doubles too


def from_hex(text: str, dtype: np.dtype) -> np.number:
    """Return the value whose bytes, in this machine's order, a decoder's setting gives."""
    return np.frombuffer(bytes.fromhex(text), dtype.newbyteorder("="))[0]


def masks_other_values(nodata: np.number) -> bool:
    """Tell whether GDAL masks more than the values that equal this one."""
    if nodata.dtype.kind == "c":
        return not np.isnan(nodata)
    return nodata.dtype.kind == "f" and nodata.itemsize >= 4 and bool(np.isfinite(nodata) and nodata != 0)


def is_nodata(values: np.ndarray, nodata: np.number) -> np.ndarray:
    """Return where GDAL masks: floats within two epsilons of their sum with nodata. Only the real part counts."""
    real = values.real
    wanted = nodata.real
    is_equal = real == wanted
    if not masks_other_values(wanted):
        return is_equal
    with np.errstate(over="ignore", invalid="ignore"):  # GDAL's sum overflows too, and then masks much more
        return is_equal | (np.abs(real - wanted) < _EPSILON * np.abs(real + wanted) * 2)


def with_exact_nodata(values: np.ndarray, nodata: np.number) -> np.ndarray:
    """Return the values with nodata itself wherever GDAL masks, or the very same array if it is so already."""
    if values.dtype.kind == "f" and not _may_be_near(values, nodata):
        return values
    is_near = is_nodata(values, nodata) & (values != nodata)
    return np.where(is_near, nodata, values) if is_near.any() else values


def _may_be_near(values: np.ndarray, nodata: np.number) -> bool:
    """Look for values near nodata by comparisons alone, which are several times quicker than GDAL's formula."""
    size = abs(float(nodata.real))
    limits = np.finfo(values.dtype)
    overflowing = float(limits.max) * float(limits.eps) / 8  # no sum with a smaller number overflows
    low, high = (size * (1 - 1e-6), size * (1 + 1e-6)) if size < overflowing else (overflowing / 2, np.inf)
    if nodata.real < 0:
        low, high = -high, -low
    is_within = values >= low
    is_within &= values <= high
    count = np.count_nonzero(is_within)
    return bool(count) and count != np.count_nonzero(values == nodata)


def unpacked(
    values: np.ndarray,
    *,
    dtype: str,
    nodata: str | Sequence[str],
    scales: Sequence[str],
    offsets: Sequence[str],
    masks: Sequence[str] = (),
    unsigned: bool = False,
) -> np.ndarray:
    """Return all bands of a chunk as floats, in rioxarray's arithmetic. The keywords are stored in catalogs.

    `nodata` has the bytes of a value in hex, for all bands or for each. `masks` has a `MaskKind` for each band, and by
    default any nodata masks. For `MaskKind.STORED`, `values` is a masked array. Without `scales`, none is scaled.
    """
    texts = [nodata] * len(values) if isinstance(nodata, str) else nodata
    rules = masks or [MaskKind.NODATA if text else MaskKind.NONE for text in texts]
    stored = np.ma.getdata(values)
    result = (stored.view(stored.dtype.str.replace("i", "u")) if unsigned else stored).astype(dtype)
    missing = complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan
    for_all_bands = None
    if MaskKind.ALL_BANDS in rules:
        pixel = np.array([from_hex(text, stored.dtype) for text in texts])
        for_all_bands = (stored == pixel[:, np.newaxis, np.newaxis]).all(axis=0)
    for number, (band, rule) in enumerate(zip(result, rules, strict=True)):
        if rule == MaskKind.NODATA:
            band[is_nodata(stored[number], from_hex(texts[number], stored.dtype))] = missing
        elif rule == MaskKind.ALL_BANDS:
            band[for_all_bands] = missing
        elif rule == MaskKind.ALPHA:
            band[stored[-1] == 0] = missing
        elif rule == MaskKind.STORED:
            band[np.ma.getmaskarray(values)[number]] = missing
    for band, scale, offset in zip(result, map(float, scales), map(float, offsets), strict=False):
        if (scale, offset) != (1, 0):
            band[...] = band * scale + offset
    return result
