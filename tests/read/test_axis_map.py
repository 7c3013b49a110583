"""Any chain of windows and transposes reads what numpy gives, and is exported exactly or refused."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support import stock
from virtualref.api.internal import dataset_source
from virtualref.export.kerchunk import to_dict
from virtualref.model.axis_map import NEW
from virtualref.model.grid import chunk_edges
from virtualref.model.pieces import Pieces
from virtualref.model.virtual import Group, VirtualArray

VALUES = np.arange(1, 1 + 5 * 4 * 6, dtype="i4").reshape(5, 4, 6)
CHUNKS = {"contiguous": None, "single": (1, 1, 1), "fields": (1, 4, 6), "uneven": (2, 3, 4)}


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    path = tmp_path_factory.mktemp("axis_map") / "values.h5"
    with h5py.File(path, "w") as file:
        for name, chunks in CHUNKS.items():
            file.create_dataset(name, data=VALUES, chunks=chunks, compression=chunks and "gzip")
    return vr.scan(path)


def draw_view(data, scanned):
    """A virtual array of one piece, and the same view in numpy."""
    piece, expected = scanned.root.arrays[data.draw(st.sampled_from(list(CHUNKS)))].pieces[0], VALUES
    axis_map = piece.axis_map
    for _ in range(data.draw(st.integers(1, 5))):
        if expected.ndim and data.draw(st.booleans()):
            axis = data.draw(st.integers(0, expected.ndim - 1))
            first, step = data.draw(st.integers(0, expected.shape[axis] - 1)), data.draw(st.integers(-3, 3))
            length = data.draw(st.integers(1, len(range(expected.shape[axis])[first::step]) if step else 3))
            axis_map, expected = (
                axis_map.window(axis, first, step, length),
                expected.take(first + step * np.arange(length), axis),
            )
            continue
        order = data.draw(st.permutations([*range(expected.ndim), NEW]))[data.draw(st.integers(0, 1)) :]
        fixed = [axis for axis in (*range(expected.ndim), NEW) if axis not in order]
        axis_map = axis_map.transposed(order)
        expected = expected[..., None].transpose(fixed + order)[(*[0] * len(fixed), ...)]
    pieces = Pieces.of([piece._replace(axis_map=axis_map, origin=(0,) * expected.ndim)])
    dims = tuple(f"d{axis}" for axis in range(expected.ndim))
    return VirtualArray("v", dims, axis_map.shape, VALUES.dtype, {}, pieces, pieces[0].chunks), expected


@given(data=st.data())
@settings(max_examples=5 * settings().max_examples)
def test_reading_equals_numpy(scanned, data):
    (array, expected), reader = draw_view(data, scanned), dataset_source(scanned).read_context.reader
    np.testing.assert_array_equal(reader.read(array), expected, strict=True)
    picks = [np.array(data.draw(st.lists(st.integers(0, n - 1), min_size=3, max_size=3))) for n in expected.shape]
    np.testing.assert_array_equal(reader.read(array, picks), expected[np.ix_(*picks)])
    np.testing.assert_array_equal(reader.read_points(array, picks), expected[tuple(picks)])
    slices = [data.draw(st.slices(n)) for n in expected.shape]
    np.testing.assert_array_equal(reader.read(array, slices), expected[tuple(slices)])


def test_exports_equal_numpy_or_are_refused(scanned):
    outcomes = set()

    @given(data=st.data())
    @settings(max_examples=5 * settings().max_examples)
    def export(data):
        array, expected = draw_view(data, scanned)
        try:
            references = to_dict(
                dataset_source(scanned).read_context._replace(root=Group.from_paths({"v": array}, {})), zarr_format=3
            )
        except vr.ExportError as error:
            assert "values.h5" in str(error)
            return outcomes.add("refused")
        np.testing.assert_array_equal(stock.open_dataset(references)["v"].values, expected)
        return outcomes.add("plain" if set(array.pieces[0].axis_map.steps) <= {1} else "strided")

    export()
    assert outcomes == {"refused", "plain", "strided"}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9), st.integers(-9, 9), st.integers(1, 5)), min_size=1))
def test_chunk_edges(pieces):
    expected = {0, 20}
    for origin, length, anchor, chunk in pieces:
        expected |= {
            origin,
            origin + length,
            *(at for at in range(origin, origin + length) if (at - anchor) % chunk == 0),
        }
    assert chunk_edges(20, *np.array(pieces).T).tolist() == sorted(expected)
