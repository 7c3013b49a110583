"""The ways to read references. Each takes them, the groups to open and a folder of its own, and gives datasets."""

import importlib.util
import pickle
from functools import partial, reduce
from operator import itemgetter, methodcaller

import numpy as np
import xarray as xr

import virtualref as vr
from tests.support import serving, stock


def engine(references, groups, folder, **keywords):
    return {group: references.to_xarray(group=group, **keywords) for group in groups}


def dask(references, groups, folder):
    return engine(references, groups, folder, chunks={"level": -1, "y": -1, "x": -1})


def dask_by_file(references, groups, folder):
    return engine(references, groups, folder, chunks="file")


def pickled(references, groups, folder):
    return pickle.loads(pickle.dumps(engine(pickle.loads(pickle.dumps(references)), groups, folder)))


def combined_again(references, groups, folder):
    return engine(vr.combine(references), groups, folder)


def _zarr(store, groups):
    with stock.reading():
        return {
            group: xr.load_dataset(store, engine="zarr", group=group or None, consolidated=False) for group in groups
        }


def _chunks(references):
    return {dim: 3 for dim in ("time", "release") if dim in references.info()["dims"]}


def store(references, groups, folder):
    return _zarr(references.to_store(chunks=_chunks(references)), groups)


def copy(references, groups, folder):
    """Each run brings the same copy up to date, to whichever version or view, and after files were deleted."""
    references.materialize(folder / "copy.zarr", chunks=_chunks(references), allow_loss=True)
    return _zarr(folder / "copy.zarr", groups)


def netcdf(references, groups, folder):
    """The netCDF C library reads it."""
    references.to_netcdf(folder / "copy.netcdf", allow_loss=True)
    return {group: xr.load_dataset(folder / "copy.netcdf", engine="netcdf4", group=group or None) for group in groups}


def kerchunk(references, groups, folder):
    """The group is in the store's path, since zarr has listed one below the path as empty."""
    exported = references.to_dict(zarr_format=None if stock.HAS_RECTILINEAR else 2)
    return {group: _zarr(stock.store(exported, group), [""])[""] for group in groups}


def imported(references, groups, folder):
    return engine(vr.load(references.to_dict()), groups, folder)


def icechunk(references, groups, folder):
    """Each export goes into the same repository. Where Icechunk is not installed, Kerchunk stands in for it."""
    if not importlib.util.find_spec("icechunk"):
        return kerchunk(references, groups, folder)

    import icechunk

    references.to_icechunk(folder / "repository")
    storage = icechunk.local_filesystem_storage(str(folder / "repository"))
    prefixes = icechunk.Repository.open(storage).config.virtual_chunk_containers or ()
    access = dict.fromkeys(prefixes, icechunk.credentials.LocalFileSystemAccess)
    repository = icechunk.Repository.open(storage, authorize_virtual_chunk_access=access)
    return _zarr(repository.readonly_session("main").store, groups)


def served(client, catalog, version, steps):
    """A route on which the server opens that version itself, and makes the view of it."""

    def route(references, groups, folder):
        is_zarr = client is serving.by_zarr and not any(
            one.not_in_tree for one in references.root.all_arrays().values()
        )
        read, ending = (client, "zarr") if is_zarr else (serving.by_opendap, "dap")
        view = partial(reduce, lambda view, step: step(view), steps)
        with serving.serving(catalog, view=view) as url:
            found = {group: read(f"{serving.address(url, version)}.{ending}", group) for group in groups}
        return {group: _without_inherited(dataset, references, group) for group, dataset in found.items()}

    route.__name__ = client.__name__
    return route


def _without_inherited(dataset, references, group):
    """OPeNDAP gives a group the coordinates that it has from others."""
    inherited = dataset.variables.keys() - references.root.subgroup(group).arrays.keys()
    for name in inherited:
        assert dataset.variables[name].equals(references.to_xarray(group="geo" * (name == "x")).variables[name])
    return dataset.drop_vars(inherited)


CLIENTS = [serving.by_zarr, serving.by_opendap]
EXPORTS = [kerchunk, imported, icechunk]  # these may refuse
STOCK = [kerchunk, icechunk]  # these are set up for files on a disk
VIEW_ROUTES = [dask, dask_by_file, pickled, store, copy, netcdf, *EXPORTS]
ROUTES = [engine, engine, engine, engine, combined_again, *VIEW_ROUTES]


def may_refuse(route, references):
    """Tell whether a route may raise ExportError. No copy mirrors a tree that the engine refuses."""
    is_refused_tree = any(array.not_in_tree for array in references.root.all_arrays().values())
    return route in EXPORTS or (route in (store, copy, netcdf) and is_refused_tree)


def selection(random, sizes):
    """Integers, slices, lists and pointwise arrays, mixed."""
    key = {}
    for dim, length in sizes.items():
        some = [random.randrange(-length, length) for _ in range(3)]
        part = slice(random.randrange(length), None, random.choice([1, 2, -1]))
        key[dim] = random.choice([slice(None), slice(None), some[0], part, some, xr.Variable("point", np.array(some))])
    return key


def view_step(random, dataset):
    """One selection, as a function that takes a dataset or references."""
    names, dims = list(dataset.data_vars), [dim for dim, length in dataset.sizes.items() if length]
    if names and (not dims or random.random() < 0.15):
        return itemgetter(random.sample(names, random.randint(1, len(names))))
    key = {
        dim: indexer(random, dataset.sizes[dim]) for dim in random.sample(dims, min(len(dims), random.randint(1, 2)))
    }
    options = {"drop": True} if random.random() < 0.1 else {}
    labelled = all(dim in dataset.indexes and dataset.indexes[dim].is_unique for dim in key)
    if not labelled or random.random() < 0.5:
        return methodcaller("isel", key, **options)
    labels = {dim: dataset[dim].values[part] for dim, part in key.items()}
    for dim, part in key.items():
        if isinstance(part, slice) and len(labels[dim]):
            labels[dim] = slice(labels[dim][0], labels[dim][-1], part.step)
    return methodcaller("sel", labels, **options)


def indexer(random, length):
    some = [random.randrange(-length, length) for _ in range(random.randint(1, 5))]
    start, stop = (random.choice([None, None, random.randrange(length + 1)]) for _ in range(2))
    part = slice(start, stop, random.choice([1, 1, 2, 3, -1, -2]))
    return random.choice([some[0], some, sorted({at % length for at in some}), part, part])
