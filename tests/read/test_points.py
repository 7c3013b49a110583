"""Vectorised indexing equals numpy's, decodes each chunk once, and holds little more than its result."""

import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support import drifts
from tests.support.files import concatenated, forecast, write
from tests.support.selections import selections
from virtualref.read import chunks, file_batches, filters, points
from virtualref.read.cache import SHARED_CACHE

LAYOUTS = [(1, 2, 3, 4), (2, 3, 2, 5), (1, 2, 3, 4), (2, 4, 5, 1)]


@pytest.fixture(scope="module", params=["plain", "packed", "drifting"])
def archive(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")
    options = [{"chunks": one if request.param == "drifting" else LAYOUTS[0]} for one in LAYOUTS]
    options = [one | (drifts.PACKED if request.param == "packed" else {}) for one in options]
    paths = [write(forecast([2 * n, 2 * n + 1]), folder / f"{n}.nc", **one) for n, one in enumerate(options)]
    return vr.combine(paths), concatenated(paths)["t2m"]


@given(data=st.data())
def test_selections_and_transpositions_one_after_another(archive, data):
    references, expected = archive[0], archive[1].variable
    ours = references.to_xarray()["t2m"].variable
    for step in range(3):
        if all(expected.shape):
            key = data.draw(selections(expected.sizes))
            key = {
                dim: xr.Variable([f"{name}_{step}" for name in part.dims], part.values)
                if hasattr(part, "dims")
                else part
                for dim, part in key.items()
            }
            order = data.draw(st.permutations(expected.isel(key).dims))
            ours, expected = ours.isel(key).transpose(*order), expected.isel(key).transpose(*order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(points, "_ROUND_BYTES", data.draw(st.sampled_from([1, 64, 1 << 20])))
        patch.setattr(points, "SMALL_CHUNK_BYTES", data.draw(st.sampled_from([0, 1 << 16])))
        xr.testing.assert_equal(pickle.loads(pickle.dumps(ours)), expected)


@pytest.mark.parametrize("is_pointwise", [True, False])
def test_single_elements_of_a_lazy_selection(archive, is_pointwise):
    key = {dim: xr.Variable("station" if is_pointwise else dim, [3, 0, 2]) for dim in ("lat", "lon")} | {"step": 1}
    ours, expected = (one.variable.isel(key).T for one in (archive[0].to_xarray()["t2m"], archive[1]))
    for index in np.ndindex(expected.shape):
        for spelled in (index, tuple(np.subtract(index, expected.shape))):
            xr.testing.assert_equal(ours[spelled], expected[spelled])


@pytest.mark.parametrize("dims", [("lat", "lon"), ("release", "step"), ("release", "lat", "lon")])
@pytest.mark.parametrize("round_bytes", [1, 1 << 20])
def test_each_chunk_is_decoded_once(archive, monkeypatch, dims, round_bytes):
    def counting(stored, *arguments, **keywords):
        decoded.update(map(bytes, stored))
        return filters.decode_chunks(stored, *arguments, **keywords)

    (references, expected), decoded, generator = archive, Counter(), np.random.default_rng(0)
    for module in (chunks, file_batches):
        monkeypatch.setattr(module, "decode_chunks", counting)
    monkeypatch.setattr(SHARED_CACHE, "max_bytes", 0)
    monkeypatch.setattr(points, "SMALL_CHUNK_BYTES", 0)
    monkeypatch.setattr(points, "_ROUND_BYTES", round_bytes)
    key = {dim: xr.DataArray(generator.integers(0, expected.sizes[dim], 40), dims="point") for dim in dims}
    xr.testing.assert_equal(references.to_xarray()["t2m"].isel(key), expected.isel(key))
    assert set(decoded.values()) == {1}


@pytest.mark.parametrize("encoding", [{}, drifts.PACKED])
def test_sliced_axes_are_not_spelled_out(tmp_path, encoding):
    paths = [write(forecast(n, shape=(4, 300, 400)), tmp_path / f"{n}.nc", **encoding) for n in range(2)]
    key = {"release": xr.DataArray([0, 1, 1], dims="field"), "step": xr.DataArray([3, 0, 2], dims="field")}
    ours = vr.combine(paths).to_xarray()["t2m"]
    tracemalloc.start()
    lazy = ours.isel(key).transpose("lon", ...)[1:]
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert held < lazy.nbytes / 4
    xr.testing.assert_equal(lazy, concatenated(paths)["t2m"].isel(key).transpose("lon", ...)[1:])
