"""The numbers that TIFF 6.0 and its extensions give to tags, types and compressions."""

from enum import IntEnum


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    SAMPLES = 277
    STRIP_ROWS = 278
    STRIP_SIZES = 279
    PLANAR = 284
    T4_OPTIONS = 292
    T6_OPTIONS = 293
    PREDICTOR = 317
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    SUBDIRECTORIES = 330
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    JPEG_TABLES = 347
    SUBSAMPLING = 530
    OLD_ALPHA = 32995  # Matteing, which libtiff takes for EXTRA_SAMPLES
    OLD_SAMPLE_FORMAT = 32996  # DataType, which it takes for SAMPLE_FORMAT
    PIXEL_SCALE = 33550
    IRAS_MATRIX = 33920
    TIE_POINTS = 33922
    MATRIX = 34264
    GEO_KEYS = 34735
    GEO_DOUBLES = 34736
    GEO_TEXT = 34737
    METADATA = 42112
    NODATA = 42113
    LERC = 50674
    RPC = 50844


# Those that GDAL shows as TIFFTAG_DATETIME and the like.
DESCRIPTIVE = (269, 270, 280, 281, 282, 283, 296, 305, 306, 315, 316, 33432)
# What a decoder must know of a block, beside its size.
CODING = (
    *(Tag.BITS, Tag.COMPRESSION, Tag.PHOTOMETRIC, Tag.SAMPLES, Tag.T4_OPTIONS, Tag.T6_OPTIONS, Tag.PREDICTOR),
    *(Tag.EXTRA_SAMPLES, Tag.SAMPLE_FORMAT, Tag.JPEG_TABLES, Tag.SUBSAMPLING, Tag.LERC, Tag.OLD_SAMPLE_FORMAT),
)
# Where the blocks are, and how large.
PLACING = (
    *(Tag.WIDTH, Tag.HEIGHT, Tag.STRIP_OFFSETS, Tag.STRIP_ROWS, Tag.STRIP_SIZES),
    *(Tag.TILE_WIDTH, Tag.TILE_HEIGHT, Tag.TILE_OFFSETS, Tag.TILE_SIZES, Tag.SUBDIRECTORIES),
)

SHORT = 3
LONG = 4
DOUBLE = 12
LONG8 = 16
# By field type, as numpy has them. A rational is two integers, and is only ever copied.
FIELD_TYPES = dict(enumerate(["u1", "S1", "u2", "u4", "V8", "i1", "u1", "i2", "i4", "V8", "f4", "f8", "u4"], 1))
FIELD_TYPES |= {16: "u8", 17: "i8", 18: "u8"}  # BigTIFF's

FRAME_BYTES = 4  # a COG has so many before each tile, which give its size, and as many after it
# bits of SUBFILE_TYPE
OVERVIEW = 1
MASK = 4
# values of PHOTOMETRIC
GRAY = 1
RGB = 2
PALETTE = 3
YCBCR = 6
OLD_JPEG = 6
JPEG = 7
# The compressions that work on bytes, whatever the pixels are.
STREAMS = {1: "none", 5: "lzw", 8: "deflate", 32773: "packbits", 32946: "deflate", 34925: "lzma", 50000: "zstd"}
