"""Opening exported references as a stranger would: with fsspec, zarr and xarray alone."""

import importlib.metadata
import os
import warnings
from contextlib import contextmanager

import fsspec
import pytest
import xarray as xr
import zarr
from packaging.version import Version

HAS_RECTILINEAR = Version(importlib.metadata.version("zarr")) >= Version("3.2")
needs_rectilinear = pytest.mark.skipif(not HAS_RECTILINEAR, reason="zarr before 3.2 has no rectilinear grids")


@contextmanager
def reading():
    """Rectilinear grids are switched on, and zarr's notes on what v3 does not specify yet are hidden."""
    settings = {"array.rectilinear_chunks": True} if HAS_RECTILINEAR else {}
    with zarr.config.set(settings), warnings.catch_warnings(action="ignore"):
        yield


def store(references, group="", **options):
    """A zarr store for a dict, a JSON file or a parquet folder. `options` are those of ReferenceFileSystem."""
    references = references if isinstance(references, dict) else os.fspath(references)
    if not isinstance(references, dict) and os.path.isdir(references):
        options.setdefault("remote_protocol", "file")  # fsspec's own guess fails if it meets a group first
    filesystem = fsspec.filesystem("reference", fo=references, asynchronous=True, **options)
    return zarr.storage.FsspecStore(filesystem, read_only=True, path=group)


def open_zarr(references, **options):
    """The root group. Read its arrays inside `reading()`."""
    with reading():
        return zarr.open_group(store(references, **options), mode="r", use_consolidated=False)


def open_dataset(references, *, options=None, **keywords):
    """Loaded into memory. `keywords` are those of `xarray.open_dataset`."""
    with reading():
        return xr.load_dataset(store(references, **(options or {})), engine="zarr", consolidated=False, **keywords)


def is_rectilinear(references):
    return any(key.endswith("zarr.json") and '"rectilinear"' in text for key, text in references["refs"].items())
