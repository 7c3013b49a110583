"""FITS images for virtualref. A file is a row of HDUs: a header of 80-character cards, and then big-endian data."""

import math
import re
from typing import Any

import numpy as np

from virtualref.plugin import Decoder, Format, OpenFile, Scan, StoredArray, chunked, contents

BLOCK = 2880  # headers and data are padded to this many bytes
TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
OTHER_SIGN = {8: -128, 16: 1 << 15, 32: 1 << 31, 64: 1 << 63}  # the BZERO that makes bytes signed, or the rest unsigned
STORAGE = re.compile(r"SIMPLE|XTENSION|EXTEND|BITPIX|NAXIS\d*|[PG]COUNT|BSCALE|BZERO|BLANK")
CARD = re.compile(r"(?:(CONTINUE) |HIERARCH ([^=]+)=|(?!COMMENT |HISTORY | {8})(.{8})=) *(?:'((?:[^']|'')*)'|([^/]*))")


def parse_value(word: str) -> Any:
    if re.fullmatch(r"[+-]?\d+", word):
        return int(word)
    if re.fullmatch(r"(?i)[+-]?(\d+\.?\d*|\.\d+)([DE][+-]?\d+)?", word):
        return float(word.upper().replace("D", "E"))
    return {"T": True, "F": False}.get(word, word)


def parse_header(text: str) -> dict[str, Any]:
    cards: list[tuple[str, Any]] = []
    remarks: dict[str, list[str]] = {}
    for card in (text[at : at + 80] for at in range(0, len(text), 80)):
        if not (found := CARD.match(card)):
            remarks.setdefault(card[:8].strip() or "COMMENT", []).append(card[8:].rstrip())
            continue
        value = parse_value(found[5].strip()) if found[4] is None else found[4].replace("''", "'").rstrip()
        if found[1] and cards and str(cards[-1][1]).endswith("&"):
            cards[-1] = cards[-1][0], f"{cards[-1][1][:-1]}{value}".rstrip()
        else:
            cards.append(((found[1] or found[2] or found[3]).strip().upper(), value))
    header: dict[str, Any] = {key: "\n".join(lines).rstrip() for key, lines in remarks.items() if any(lines)}
    for key, value in cards:
        header.setdefault(key, value)  # of two cards with one keyword, the first counts
    return header


def read_header(opened: OpenFile, start: int) -> bytes:
    """Its cards before END."""
    blocks: list[bytes] = []
    while True:
        opened.check_size(start + BLOCK * (len(blocks) + 1))
        block = opened.read(start + BLOCK * len(blocks), BLOCK)
        if end := re.match(rb"(?s)((?:.{80})*?)END {5}", block):
            return b"".join([*blocks, end[1]])
        blocks.append(block)


def decoded_type(bits: int, blank: int | None) -> str:
    return ("<f4" if bits <= 16 else "<f8") if blank is not None else "i1" if bits == 8 else f"<u{bits // 8}"


def decode(chunk: memoryview, *, bits: int, flip: bool, blank: int | None) -> np.ndarray:
    """What CF attributes would do in floats, which cannot tell 64-bit integers apart."""
    values = stored = np.frombuffer(chunk, TYPES[bits])
    if flip:
        values = (np.frombuffer(chunk, f">u{bits // 8}") ^ (1 << bits - 1)).astype(decoded_type(bits, None))
    return values if blank is None else np.where(stored == blank, np.nan, values).astype(decoded_type(bits, blank))


def image(header: dict[str, Any], dims: list[str], shape: list[int], start: int) -> StoredArray:
    bits = header["BITPIX"]
    scale = header.get("BSCALE", 1)
    zero = header.get("BZERO", 0)
    attrs = attributes(header) if "XTENSION" in header else {}  # the primary header's are global
    flip = scale == 1 and zero == OTHER_SIGN.get(bits)
    blank = header["BLANK"] if bits > 0 and isinstance(header.get("BLANK"), int) else None
    if "BUNIT" in header:
        attrs["units"] = header["BUNIT"]
    if not flip and (scale, zero) != (1, 0):
        real = np.float32 if bits in (8, 16, -32) else np.float64  # xarray computes in the type of these attributes
        attrs |= {"scale_factor": real(scale), "add_offset": real(zero)}
    size = math.prod(shape) * abs(bits) // 8
    if not flip and blank is None:
        return chunked(dims, shape, TYPES[bits], offset=start, nbytes=size, attrs=attrs)
    # A chunk is decoded whole, so each is a band of rows, of up to a million pixels where the height allows.
    height, width = [1, *shape][-2:]
    rows = max((n for n in range(1, min(height, 2**20 // width) + 1) if height % n == 0), default=1)
    chunks = ([1] * len(shape) + [rows, width])[-len(shape) :]
    step = rows * width * bits // 8
    offset = np.arange(start, start + size, step)
    codecs = Decoder("fits", {"bits": bits, "flip": flip, "blank": blank})
    dtype = decoded_type(bits, blank)
    nbytes = np.full(len(offset), step)
    return chunked(dims, shape, dtype, offset=offset, nbytes=nbytes, chunks=chunks, codecs=codecs, attrs=attrs)


def attributes(header: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in header.items() if not STORAGE.fullmatch(key)}


def scan(opened: OpenFile) -> Scan:
    arrays = {}
    groups = {}
    skipped = {}
    start = 0
    headers: list[bytes] = []
    lengths: dict[str, int] = {}
    while start < opened.size:
        number = len(headers)
        if number and not b"XTENSION".startswith(opened.read(start, 8)):
            skipped[f"HDU{number}"] = f"what follows byte {start} is not an extension"
            break
        headers.append(read_header(opened, start))
        header = parse_header(headers[-1].decode("latin-1"))
        start += (len(headers[-1]) // BLOCK + 1) * BLOCK
        shape = [header.get(f"NAXIS{axis}", -1) for axis in range(header.get("NAXIS", 0), 0, -1)]
        if header.get("BITPIX") not in TYPES or "NAXIS" not in header or min(*shape, header.get("PCOUNT", 0), 0) < 0:
            raise ValueError(f"its HDU {number} has a wrong BITPIX, NAXIS or PCOUNT. Replace the file")
        kind = "GROUPS" if header.get("GROUPS") and shape[-1:] == [0] else header.get("XTENSION", "IMAGE")
        count = math.prod(shape[:-1] if kind == "GROUPS" else shape) if shape else 0
        size = abs(header["BITPIX"] * header.get("GCOUNT", 1)) // 8 * (header.get("PCOUNT", 0) + count)
        opened.check_size(stop := start + -(-size // BLOCK) * BLOCK)
        name = str(header.get("EXTNAME") or (f"HDU{number}" if number else "PRIMARY")).upper().replace("/", "_")
        name += "" if header.get("EXTVER", 1) == 1 else f"_{header['EXTVER']}"
        while name in arrays or name in skipped or name in groups:
            name += f"_HDU{number}"
        if kind != "IMAGE":
            skipped[name] = "it is a tile-compressed image" if header.get("ZIMAGE") else f"it is {kind}, not an image"
        elif count:
            axes = [(f"naxis{len(shape) - at}", length) for at, length in enumerate(shape)]
            dims = [dim if lengths.setdefault(dim, length) == length else f"{name}_{dim}" for dim, length in axes]
            arrays[name] = image(header, dims, shape, start)
        if not (number and (count or kind != "IMAGE")):  # the primary header, or one that has no data
            groups[name if number else ""] = attributes(header)
        start = stop
    return contents(arrays, groups=groups, skipped=skipped, identity=b"END".join(headers))


def recognises(opened: OpenFile) -> bool:
    return re.match(rb"SIMPLE  = +T", opened.read(0, 80)) is not None


FORMAT = Format("fits", "FITS", recognises, scan, version=1, decode=decode, unpacks=True)
