"""References as Kerchunk itself writes them."""

import json
import os
import warnings

import numpy as np
import pytest
import xarray as xr

from tests.support.files import release_file

STATIC = ["step", "lat", "lon"]


def single(path, inline_threshold=0, **options):
    hdf = pytest.importorskip("kerchunk.hdf")
    with warnings.catch_warnings(action="ignore"):
        translator = hdf.SingleHdf5ToZarr(os.fspath(path), inline_threshold=inline_threshold, **options)
        try:
            return translator.translate()
        finally:
            translator.close()


def multi(references, **options):
    combine = pytest.importorskip("kerchunk.combine")
    with warnings.catch_warnings(action="ignore"):
        return combine.MultiZarrToZarr(references, **options).translate()


def combined(paths, dim="release", inline_threshold=0, **options):
    singles = [single(path, inline_threshold) for path in paths]
    return multi(singles, concat_dims=dim, identical_dims=STATIC, inline_threshold=inline_threshold, **options)


def series(folder, releases=range(3), **options):
    return [release_file(folder, release, **options) for release in releases]


def saved(references, path):
    path.write_text(json.dumps(references))
    return str(path)


def touch(path):
    later = os.stat(path).st_mtime_ns + 10**9
    os.utime(path, ns=(later, later))


def assert_same(found, expected):
    """Equal values in the same axis order. Attributes have lost their types in JSON, so only their names count."""
    xr.testing.assert_equal(found, expected)
    for name, variable in expected.variables.items():
        assert found[name].attrs.keys() == variable.attrs.keys(), name
        assert variable.dtype.kind not in "iuf" or found[name].dtype == np.dtype(variable.dtype), name
