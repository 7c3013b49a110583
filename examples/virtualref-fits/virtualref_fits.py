"""A virtualref plug-in for FITS images.

A FITS file is a sequence of HDUs (header and data units). Each has a header of 80-character cards, followed by
big-endian data. The first HDU is the primary one, and the others are extensions.
"""

import math
import re
from typing import Any

import numpy as np

from virtualref.plugin import Decoder, Format, OpenFile, Scan, StoredArray, chunked, contents

Header = dict[str, Any]

BLOCK = 2880  # headers and data are padded to a multiple of this many bytes
CARD_LENGTH = 80
MOST_PIXELS = 2**20  # in a chunk that has to be decoded
TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
# By BITPIX, the BZERO that makes bytes signed, or makes the other integers unsigned.
OTHER_SIGN = {8: -128, 16: 1 << 15, 32: 1 << 31, 64: 1 << 63}
STORAGE_KEYWORDS = re.compile(r"SIMPLE|XTENSION|EXTEND|BITPIX|NAXIS\d*|[PG]COUNT|BSCALE|BZERO|BLANK")
# A card with a value has a keyword in one of three forms, and then quoted text or a bare word.
VALUE_CARD = re.compile(
    r"(?:(?P<continuation>CONTINUE) |HIERARCH (?P<long>[^=]+)=|(?!COMMENT |HISTORY | {8})(?P<short>.{8})=)"
    r" *(?:'(?P<text>(?:[^']|'')*)'|(?P<word>[^/]*))"
)


def parse_value(card: re.Match[str]) -> Any:
    """Return a card's value as an integer, a float, a boolean or text."""
    if card["text"] is not None:
        return card["text"].replace("''", "'").rstrip()
    word = card["word"].strip()
    if re.fullmatch(r"[+-]?\d+", word):
        return int(word)
    if re.fullmatch(r"(?i)[+-]?(\d+\.?\d*|\.\d+)([DE][+-]?\d+)?", word):
        return float(word.upper().replace("D", "E"))
    return {"T": True, "F": False}.get(word, word)


def parse_header(text: str) -> Header:
    """Return the values of a header's cards by keyword. The lines of COMMENT, and those of HISTORY, are joined."""
    cards: list[tuple[str, Any]] = []
    remarks: dict[str, list[str]] = {}
    for start in range(0, len(text), CARD_LENGTH):
        line = text[start : start + CARD_LENGTH]
        card = VALUE_CARD.match(line)
        if not card:
            remarks.setdefault(line[:8].strip() or "COMMENT", []).append(line[8:].rstrip())
        elif card["continuation"] and cards and str(cards[-1][1]).endswith("&"):
            keyword, beginning = cards.pop()
            cards.append((keyword, f"{beginning[:-1]}{parse_value(card)}".rstrip()))
        else:
            keyword = card["continuation"] or card["long"] or card["short"]
            cards.append((keyword.strip().upper(), parse_value(card)))
    header: Header = {keyword: "\n".join(lines).rstrip() for keyword, lines in remarks.items() if any(lines)}
    for keyword, value in cards:
        header.setdefault(keyword, value)  # of two cards with one keyword, the first counts
    return header


def read_header(opened: OpenFile, start: int) -> bytes:
    """Read the cards of the header at an offset, up to its END card."""
    blocks: list[bytes] = []
    while True:
        opened.check_size(start + BLOCK * (len(blocks) + 1))
        block = opened.read(start + BLOCK * len(blocks), BLOCK)
        if end := re.match(rb"(?s)((?:.{80})*?)END {5}", block):
            return b"".join([*blocks, end[1]])
        blocks.append(block)


def attributes(header: Header) -> Header:
    """Return a header without the cards that say how the data are stored."""
    return {keyword: value for keyword, value in header.items() if not STORAGE_KEYWORDS.fullmatch(keyword)}


def decoded_type(bits: int, blank: int | None) -> str:
    """Return the type that `decode` gives: floats if there is a BLANK, and otherwise integers of the other sign."""
    if blank is not None:
        return "<f4" if bits <= 16 else "<f8"
    return "i1" if bits == 8 else f"<u{bits // 8}"


def decode(chunk: memoryview, *, bits: int, flip: bool, blank: int | None) -> np.ndarray:
    """Decode integers: give them the other sign if `flip` is set, and replace the stored value `blank` by NaN.

    CF attributes would do this in floats, which cannot distinguish all 64-bit integers.
    """
    stored = np.frombuffer(chunk, TYPES[bits])
    values = stored
    if flip:
        sign_bit = 1 << (bits - 1)
        values = (np.frombuffer(chunk, f">u{bits // 8}") ^ sign_bit).astype(decoded_type(bits, None))
    if blank is None:
        return values
    return np.where(stored == blank, np.nan, values).astype(decoded_type(bits, blank))


def describe_image(header: Header, dims: list[str], shape: list[int], start: int) -> StoredArray:
    """Describe the image whose data begin at the offset `start`."""
    bits = header["BITPIX"]
    scale = header.get("BSCALE", 1)
    zero = header.get("BZERO", 0)
    flip = scale == 1 and zero == OTHER_SIGN.get(bits)
    blank = header["BLANK"] if bits > 0 and isinstance(header.get("BLANK"), int) else None
    attrs = attributes(header) if "XTENSION" in header else {}  # the primary header's cards are global attributes
    if "BUNIT" in header:
        attrs["units"] = header["BUNIT"]
    if not flip and (scale, zero) != (1, 0):
        real = np.float32 if bits in (8, 16, -32) else np.float64  # xarray computes in the type of these attributes
        attrs |= {"scale_factor": real(scale), "add_offset": real(zero)}
    size = math.prod(shape) * abs(bits) // 8
    if not flip and blank is None:
        return chunked(dims, shape, TYPES[bits], offset=start, nbytes=size, attrs=attrs)

    chunks = band_of_rows(shape)
    chunk_size = math.prod(chunks) * bits // 8
    offset = np.arange(start, start + size, chunk_size)
    return chunked(
        dims,
        shape,
        decoded_type(bits, blank),
        offset=offset,
        nbytes=np.full(len(offset), chunk_size),
        chunks=chunks,
        codecs=Decoder("fits", {"bits": bits, "flip": flip, "blank": blank}),
        attrs=attrs,
    )


def band_of_rows(shape: list[int]) -> list[int]:
    """Return the shape of a chunk for an image that needs `decode`, which always decodes a whole chunk.

    That is the largest band of whole rows that divides the image's height and has at most `MOST_PIXELS`, or one row.
    """
    if len(shape) == 1:
        return shape
    height, width = shape[-2:]
    most_rows = min(height, MOST_PIXELS // width)
    rows = max((count for count in range(1, most_rows + 1) if height % count == 0), default=1)
    return [1] * (len(shape) - 2) + [rows, width]


def data_shape(header: Header, number: int) -> list[int]:
    """Return the shape of the data in an HDU, with NAXIS1 last. Raise ValueError if its header is invalid."""
    shape = [header.get(f"NAXIS{axis}", -1) for axis in range(header.get("NAXIS", 0), 0, -1)]
    has_negative_length = any(length < 0 for length in [*shape, header.get("PCOUNT", 0)])
    if header.get("BITPIX") not in TYPES or "NAXIS" not in header or has_negative_length:
        raise ValueError(f"its HDU {number} has a wrong BITPIX, NAXIS or PCOUNT. Replace the file")
    return shape


def data_kind(header: Header, shape: list[int]) -> str:
    """Return what an HDU holds, such as "IMAGE" or "BINTABLE", or "GROUPS" for random groups."""
    if header.get("GROUPS") and shape[-1:] == [0]:
        return "GROUPS"
    return header.get("XTENSION", "IMAGE")


def data_size(header: Header, shape: list[int]) -> int:
    """Return the number of bytes in the data of an HDU, without their padding."""
    lengths = shape[:-1] if data_kind(header, shape) == "GROUPS" else shape
    count = math.prod(lengths) if shape else 0
    return abs(header["BITPIX"] * header.get("GCOUNT", 1)) // 8 * (header.get("PCOUNT", 0) + count)


def hdu_name(header: Header, number: int, taken: set[str]) -> str:
    """Return the name of an HDU in the dataset, which is none of the names that are `taken`."""
    default = f"HDU{number}" if number else "PRIMARY"
    name = str(header.get("EXTNAME") or default).upper().replace("/", "_")
    if header.get("EXTVER", 1) != 1:
        name += f"_{header['EXTVER']}"
    while name in taken:
        name += f"_HDU{number}"
    return name


def name_axes(image_name: str, shape: list[int], lengths: dict[str, int]) -> list[str]:
    """Return the dimensions of an image. `lengths` has those of the file's earlier images, and gains any new ones."""
    dims = []
    for axis, length in enumerate(shape):
        dim = f"naxis{len(shape) - axis}"
        is_shared = lengths.setdefault(dim, length) == length
        dims.append(dim if is_shared else f"{image_name}_{dim}")
    return dims


def scan(opened: OpenFile) -> Scan:
    """Describe the images of a FITS file, and list its other HDUs as skipped."""
    arrays: dict[str, StoredArray] = {}
    groups: dict[str, Header] = {}
    skipped: dict[str, str] = {}
    raw_headers: list[bytes] = []
    lengths: dict[str, int] = {}
    start = 0
    while start < opened.size:
        number = len(raw_headers)
        if number and not b"XTENSION".startswith(opened.read(start, 8)):
            skipped[f"HDU{number}"] = f"what follows byte {start} is not an extension"
            break
        raw_header = read_header(opened, start)
        raw_headers.append(raw_header)
        header = parse_header(raw_header.decode("latin-1"))
        shape = data_shape(header, number)
        data_start = start + (len(raw_header) // BLOCK + 1) * BLOCK
        size = data_size(header, shape)
        start = data_start + size + -size % BLOCK
        opened.check_size(start)

        name = hdu_name(header, number, taken={*arrays, *groups, *skipped})
        kind = data_kind(header, shape)
        if number == 0:
            groups[""] = attributes(header)
        if kind != "IMAGE":
            skipped[name] = "it is a tile-compressed image" if header.get("ZIMAGE") else f"it is {kind}, not an image"
        elif shape and all(shape):
            arrays[name] = describe_image(header, name_axes(name, shape, lengths), shape, data_start)
        elif number:  # an extension without data
            groups[name] = attributes(header)
    return contents(arrays, groups=groups, skipped=skipped, identity=b"END".join(raw_headers))


def recognises(opened: OpenFile) -> bool:
    """Return whether a file begins with the card that every standard FITS file has first."""
    return re.match(rb"SIMPLE  = +T", opened.read(0, CARD_LENGTH)) is not None


FORMAT = Format("fits", "FITS", recognises, scan, version=1, decode=decode, unpacks=True)
