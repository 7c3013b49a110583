"""The ways to read references. Each takes them, the groups to open and a folder of its own, and gives datasets."""

import importlib.util
import pickle

import numpy as np
import xarray as xr

import virtualref as vr
from tests.support import stock


def engine(references, groups, folder, **keywords):
    return {group: references.to_xarray(group=group, **keywords) for group in groups}


def dask(references, groups, folder):
    return engine(references, groups, folder, chunks={"level": -1, "y": -1, "x": -1})


def pickled(references, groups, folder):
    return pickle.loads(pickle.dumps(engine(pickle.loads(pickle.dumps(references)), groups, folder)))


def combined_again(references, groups, folder):
    return engine(vr.combine(references), groups, folder)


def _zarr(store, groups):
    with stock.reading():
        return {
            group: xr.load_dataset(store, engine="zarr", group=group or None, consolidated=False) for group in groups
        }


def store(references, groups, folder):
    return _zarr(references.to_store(chunks={"time": 3}), groups)


def copy(references, groups, folder):
    """Each run brings the same copy up to date."""
    references.materialize(folder / "copy.zarr", chunks={"time": 3})
    return _zarr(folder / "copy.zarr", groups)


def kerchunk(references, groups, folder):
    """The group is in the store's path, since zarr has listed one below the path as empty."""
    exported = references.to_dict(zarr_format=None if stock.HAS_RECTILINEAR else 2)
    return {group: _zarr(stock.store(exported, group), [""])[""] for group in groups}


def imported(references, groups, folder):
    return engine(vr.load(references.to_dict()), groups, folder)


def icechunk(references, groups, folder):
    """Each export goes into the same repository."""
    import icechunk

    references.to_icechunk(folder / "repository")
    storage = icechunk.local_filesystem_storage(str(folder / "repository"))
    prefixes = icechunk.Repository.open(storage).config.virtual_chunk_containers or ()
    access = dict.fromkeys(prefixes, icechunk.credentials.LocalFileSystemAccess)
    repository = icechunk.Repository.open(storage, authorize_virtual_chunk_access=access)
    return _zarr(repository.readonly_session("main").store, groups)


EXPORTS = [kerchunk, imported, *[icechunk] * bool(importlib.util.find_spec("icechunk"))]  # these may refuse
STOCK = [kerchunk, icechunk]  # these are set up for files on a disk
ROUTES = [engine, engine, engine, engine, dask, pickled, combined_again, store, copy, *EXPORTS]


def selection(random, sizes):
    """Integers, slices, lists and pointwise arrays, mixed."""
    key = {}
    for dim, length in sizes.items():
        some = [random.randrange(-length, length) for _ in range(3)]
        part = slice(random.randrange(length), None, random.choice([1, 2, -1]))
        key[dim] = random.choice([slice(None), slice(None), some[0], part, some, xr.Variable("point", np.array(some))])
    return key
