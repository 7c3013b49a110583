import pickle
import tracemalloc

import numcodecs
import numpy as np
import pyarrow as pa
import pytest

from virtualref.model.layout import Filter, Layout
from virtualref.read.filters import decode_chunks
from virtualref.zarr_spec.codecs import parse_filter

VALUES = np.arange(300, dtype="<f4") % 17
COMPRESSORS = [numcodecs.get_codec({"id": name}) for name in ("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd")]
OTHERS = [
    numcodecs.Adler32(),
    numcodecs.AsType("<f8", "<f4"),
    numcodecs.Base64(),
    numcodecs.BitRound(4),
    numcodecs.CRC32(),
    numcodecs.CRC32C(),
    numcodecs.Delta("<f4", "i1"),
    numcodecs.FixedScaleOffset(3, 2, "<f4", "i1"),
    numcodecs.Fletcher32(),
    numcodecs.JenkinsLookup3(),
    numcodecs.Quantize(1, "<f4"),
    numcodecs.Shuffle(4),
]


def decoded(data, *filters):
    (chunk,) = decode_chunks([memoryview(data)], Layout(VALUES.shape, VALUES.dtype, filters), 0, planar=False)
    return np.frombuffer(chunk, VALUES.dtype)


def encoded(values, *chain):
    for codec in chain:
        values = codec.encode(values)
    return bytes(values), *(parse_filter(codec.get_config()) for codec in chain)


@pytest.mark.parametrize("first", OTHERS + COMPRESSORS, ids=lambda codec: codec.codec_id)
def test_chains_are_undone(first):
    for rest in ([], *([compressor] for compressor in COMPRESSORS)):
        np.testing.assert_array_equal(decoded(*encoded(VALUES, first, *rest)), VALUES)


def test_zstd_in_several_frames_and_without_a_stated_size():
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(VALUES.tobytes())
    frames = b"".join(numcodecs.Zstd().encode(half) for half in np.split(VALUES, 2))
    for data in (sink.getvalue().to_pybytes(), frames):
        np.testing.assert_array_equal(decoded(data, Filter("zstd", "{}")), VALUES)


@pytest.mark.parametrize("codec", COMPRESSORS, ids=lambda codec: codec.codec_id)
def test_a_chunk_of_the_wrong_size_is_refused_without_being_inflated(codec):
    with pytest.raises(ValueError, match="decodes to 1196 bytes"):
        decoded(*encoded(VALUES[1:], codec))
    large = encoded(np.zeros(24 << 20, "u1"), codec)
    tracemalloc.start()
    with pytest.raises(ValueError, match="a chunk"):
        decoded(*large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20  # lzma's dictionary takes 8


@pytest.mark.parametrize("codec", [*COMPRESSORS, numcodecs.CRC32C()], ids=lambda codec: codec.codec_id)
def test_every_truncation_is_refused(codec):
    data, step = encoded(VALUES, codec)
    for length in range(len(data)):
        with pytest.raises(ValueError, match="a chunk"):
            decoded(data[:length], step)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Filter("pickle", "{}"), "can run code"),
        (Filter("zstd", '{"id":"pickle"}'), "cannot be decoded by zstd"),
        (Filter("json2", "{}"), "makes Python objects"),
        (Filter("mystery", "{}"), "needs mystery\n.*Install the package"),
        (Filter("delta", '{"colour":1}'), "settings .* are invalid"),
    ],
)
def test_codecs_that_cannot_be_used(step, cause):
    with pytest.raises(ValueError, match=cause):
        decoded(pickle.dumps(VALUES), step)
