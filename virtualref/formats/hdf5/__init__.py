"""HDF5 files, netCDF4 among them, through h5py's low-level API, which is about three times as fast."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from virtualref.errors import Unsupported
from virtualref.formats.format import Format, OpenFile, Skipped
from virtualref.formats.hdf5.attributes import read_attributes
from virtualref.formats.hdf5.datasets import DatasetScanner
from virtualref.formats.hdf5.dimensions import HDF5Variable, name_dimensions
from virtualref.formats.hdf5.superblock import check_finished, find_superblock
from virtualref.formats.hdf5.tree import HDF5_ERRORS, ExternalLink, open_file, walk
from virtualref.formats.lateral import paths_named_in
from virtualref.formats.traits import HDF5_TRAITS
from virtualref.model.stored import Scan
from virtualref.storage import urls


def _recognises(opened: OpenFile) -> bool:
    return opened.file is not None and find_superblock(opened.file) is not None


def _scan(opened: OpenFile) -> Scan:
    assert opened.file is not None
    try:
        with open_file(opened.file) as root:
            tree = walk(root)
            groups = {path: read_attributes(group) for path, group in tree.groups.items()}
            variables = [HDF5Variable.of(path, dataset) for path, dataset in tree.datasets.items()]
            scanner = DatasetScanner(root, opened, tree.enums)
            arrays = {}
            skipped = {path: _reason(link, opened) for path, link in tree.external.items()}
            unreadable = {path: attributes.unreadable for path, attributes in groups.items()}
            is_netcdf = "_NCProperties" in groups[""].hidden
            named = list(name_dimensions(variables, list(groups), is_netcdf=is_netcdf))
            used = {path for one, axes in named if opened.wants(one.name) for d in axes for path in d.coordinates}
            for variable, axes in named:
                if opened.wants(variable.name) or variable.name in used:
                    try:
                        arrays[variable.name] = scanner.scan(variable, axes)
                        unreadable[variable.name] = variable.unreadable
                    except Unsupported as reason:
                        skipped[variable.name] = str(reason)
            lateral = {}
            lateral_paths = paths_named_in(opened.group, arrays) - arrays.keys()
            for variable, axes in named:
                if variable.name in lateral_paths:
                    with suppress(Unsupported):
                        lateral[variable.name] = scanner.scan(variable, axes)
    except HDF5_ERRORS as error:
        raise ValueError(
            f"HDF5 cannot read it ({error}). If it is still being written, try again later; otherwise replace it"
        ) from error
    check_finished(opened.file, arrays.values(), is_netcdf=is_netcdf)
    group_attrs = {path: attributes.shown for path, attributes in groups.items()}
    return Scan(arrays, group_attrs, skipped, hidden=lateral, remarks=tuple(_remarks(unreadable)))


def _remarks(unreadable: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    for path, causes in unreadable.items():
        for name in causes:
            yield f"the attribute {name!r} of {path or '/'!r} is left out, since h5py cannot read it"


def _reason(link: ExternalLink, opened: OpenFile) -> str:
    """Say why a link is left out. It dangles if its file is in none of the places where HDF5 would look.

    h5py has no values for a dangling link either, so the file can be scanned. It is refused when it is combined.
    """
    folder = opened.url.rpartition("/")[0]
    places = [urls.join(folder, urls.file_name(link.target))]
    if urls.is_local(opened.url):
        places += [os.path.join(folder, link.target), os.path.abspath(link.target)]
    elif link.target != urls.file_name(link.target) or "::" in link.target:
        return str(link)  # a file's own text must not choose what is requested from a server
    dangles = all(isinstance(stamp, FileNotFoundError) for stamp in opened.storage.stamps(places).values())
    return Skipped(f"{link}, which did not exist at the scan") if dangles else str(link)


FORMAT = Format("hdf5", "HDF5, netCDF4", _recognises, _scan, traits=HDF5_TRAITS)
