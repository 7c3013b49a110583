"""The other tools, each used as its own documentation recommends."""

import os

import h5py
import icechunk
import numpy as np
import ujson
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.hdf import SingleHdf5ToZarr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import HTTPStore, LocalStore
from virtualizarr import open_virtual_dataset
from virtualizarr.parsers import HDFParser

from virtualref.formats.collector import collector_paused

STATIC = ["step", "lat", "lon"]
icechunk.set_logs_filter("error")


def h5py_loop(paths, name, key, opener=str):
    """One output array, filled file by file."""
    out = None
    for number, path in enumerate(paths):
        with h5py.File(opener(path)) as file:
            if out is None:
                out = np.empty((len(paths), *np.broadcast_to(0, file[name].shape[1:])[key].shape), file[name].dtype)
            file[name].read_direct(out, (0, *key), number)
    return out


def hidefix_indexes(paths):
    import hidefix

    return [hidefix.Index(path) for path in paths]


def hidefix_read(indexes, name, key):
    datasets = [index.dataset(name) for index in indexes]
    shape = datasets[0].shape()
    box = [
        slice(at, at + 1) if isinstance(at, int) else slice(0, length)
        for at, length in zip(key, shape[1:], strict=True)
    ]
    parts = [dataset[(slice(0, 1), *box)] for dataset in datasets]
    return np.concatenate([part.reshape(1, *np.broadcast_to(0, shape[1:])[key].shape) for part in parts])


def _protocol(path):
    return {"remote_protocol": "http" if path.startswith("http") else "file"}


def _translate(path):
    with collector_paused():  # Kerchunk can deadlock in the same way
        return SingleHdf5ToZarr(path).translate()


def kerchunk_build(paths, out):
    singles = [_translate(path) for path in paths]
    _save(
        MultiZarrToZarr(singles, concat_dims=["release"], identical_dims=STATIC, **_protocol(paths[0])).translate(),
        out,
    )


def kerchunk_append(path, out):
    with open(out) as file:
        original = ujson.load(file)
    options = {"concat_dims": ["release"], "identical_dims": STATIC, **_protocol(path)}
    _save(MultiZarrToZarr.append([_translate(path)], original, **options).translate(), out)


def _save(references, out):
    with open(out, "w") as file:
        ujson.dump(references, file)


def kerchunk_open(url, remote_protocol="file"):
    options = {"remote_protocol": remote_protocol} | ({"asynchronous": True} if remote_protocol == "http" else {})
    return xr.open_dataset(str(url), engine="kerchunk", storage_options=options, open_dataset_options={"chunks": None})


def _url(path):
    return path if "://" in path else f"file://{path}"


def _prefix(path):
    return _url(os.path.dirname(path)) + "/"


def virtualizarr_scan(path):
    host = "/".join(path.split("/")[:3])
    stores = (
        {host: HTTPStore(host, client_options={"allow_http": True})} if "://" in path else {"file://": LocalStore()}
    )
    return open_virtual_dataset(_url(path), registry=ObjectStoreRegistry(stores), parser=HDFParser())


def virtualizarr_combine(paths):
    """With the options that its documentation gives for speed."""
    return xr.concat(
        [virtualizarr_scan(path) for path in paths],
        "release",
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="exact",
    )


def icechunk_repository(storage, path, *, create=False):
    """`path` is any of the data files."""
    prefix = _prefix(path)
    config = icechunk.RepositoryConfig.default()
    store = (
        icechunk.http_store({"allow_http": "true"})
        if "://" in path
        else icechunk.local_filesystem_store(os.path.dirname(path))
    )
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, store))
    storage = (
        icechunk.http_storage(storage, {"allow_http": "true"})
        if "://" in str(storage)
        else icechunk.local_filesystem_storage(str(storage))
    )
    opener = icechunk.Repository.create if create else icechunk.Repository.open
    return opener(storage, config=config, authorize_virtual_chunk_access={prefix: None})


def icechunk_build(paths, out):
    session = icechunk_repository(out, paths[0], create=True).writable_session("main")
    virtualizarr_combine(paths).vz.to_icechunk(session.store)
    session.commit("build")


def icechunk_append(path, out):
    session = icechunk_repository(out, path).writable_session("main")
    virtualizarr_scan(path).vz.to_icechunk(session.store, append_dim="release")
    session.commit("append")


def icechunk_open(out, path):
    store = icechunk_repository(out, path).readonly_session("main").store
    return xr.open_dataset(store, engine="zarr", consolidated=False)


def open_mfdataset(paths):
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    return xr.open_mfdataset(paths, combine="nested", concat_dim="release", engine="netcdf4", **options)
