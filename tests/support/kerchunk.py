"""References as Kerchunk itself writes them."""

import json
import os
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.support.files import release_file
from virtualref.formats.collector import collector_paused

STATIC = ["step", "lat", "lon"]
_MADE = {}


def _once(paths, key, make):
    """Kerchunk is slow, and many tests write the same files. So its result is kept, and pointed at the new ones."""
    key = (repr(key), *(Path(path).read_bytes() for path in paths))
    if key not in _MADE:
        _MADE[key] = paths, json.dumps(make())
    old, text = _MADE[key]
    moved = dict(zip(map(os.fspath, old), map(os.fspath, paths), strict=True))
    refs = json.loads(text)["refs"].items()
    return {"version": 1, "refs": {k: [moved[v[0]], *v[1:]] if isinstance(v, list) else v for k, v in refs}}


def single(path, inline_threshold=0):
    return _once([path], inline_threshold, lambda: _single(path, inline_threshold))


def _single(path, inline_threshold):
    hdf = pytest.importorskip("kerchunk.hdf")
    with warnings.catch_warnings(action="ignore"):
        translator = hdf.SingleHdf5ToZarr(os.fspath(path), inline_threshold=inline_threshold)
        with closing(translator), collector_paused():  # Kerchunk can deadlock in the same way
            return translator.translate()


def multi(references, **options):
    combine = pytest.importorskip("kerchunk.combine")
    with warnings.catch_warnings(action="ignore"):
        return combine.MultiZarrToZarr(references, **options).translate()


def combined(paths, dim="release", inline_threshold=0, **options):
    options |= {"concat_dims": dim, "identical_dims": STATIC, "inline_threshold": inline_threshold}
    return _once(paths, options, lambda: multi([single(path, inline_threshold) for path in paths], **options))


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
