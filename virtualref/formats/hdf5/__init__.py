"""HDF5 files, netCDF4 among them, through h5py's low-level API, which is about three times as fast."""

import os

from virtualref.errors import Unsupported
from virtualref.formats.format import Format, OpenFile, Skipped
from virtualref.formats.hdf5.attributes import read_attributes
from virtualref.formats.hdf5.datasets import DatasetScanner
from virtualref.formats.hdf5.dimensions import Variable, name_dimensions
from virtualref.formats.hdf5.superblock import find_superblock
from virtualref.formats.hdf5.tree import HDF5_ERRORS, ExternalLink, open_file, walk
from virtualref.model.stored import Scan
from virtualref.storage import urls


def _recognises(opened: OpenFile) -> bool:
    return opened.file is not None and bool(find_superblock(opened.file))


def _scan(opened: OpenFile) -> Scan:
    assert opened.file is not None
    try:
        with open_file(opened.file) as root:
            tree = walk(root)
            groups = {path: read_attributes(group) for path, group in tree.groups.items()}
            variables = [Variable.of(path, dataset) for path, dataset in tree.datasets.items()]
            scanner = DatasetScanner(root, opened, tree.enums)
            arrays, skipped = {}, {path: _reason(link, opened) for path, link in tree.external.items()}
            named = list(name_dimensions(variables, list(groups), is_netcdf="_NCProperties" in groups[""].hidden))
            used = {path for one, axes in named if opened.wants(one.name) for d in axes for path in d.coordinates}
            for variable, axes in named:
                if opened.wants(variable.name) or variable.name in used:
                    try:
                        arrays[variable.name] = scanner.scan(variable, axes)
                    except Unsupported as reason:
                        skipped[variable.name] = str(reason)
    except HDF5_ERRORS as error:
        raise ValueError(
            f"HDF5 cannot read it ({error}). If it is still being written, try again later; otherwise replace it"
        ) from error
    return Scan(arrays, {path: attributes.shown for path, attributes in groups.items()}, skipped)


def _reason(link: ExternalLink, opened: OpenFile) -> str:
    """A link is dangling, and so hides no values, if its file is in none of the places where HDF5 would look."""
    folder = opened.url.rpartition("/")[0]
    places = [urls.join(folder, urls.file_name(link.target))]
    if urls.is_local(opened.url):
        places += [os.path.join(folder, link.target), os.path.abspath(link.target)]
    elif link.target != urls.file_name(link.target) or "::" in link.target:
        return str(link)  # a file's own text must not choose what is requested from a server
    dangles = all(isinstance(stamp, FileNotFoundError) for stamp in opened.storage.stamps(places).values())
    return Skipped(f"{link}, which does not exist") if dangles else str(link)


FORMAT = Format("hdf5", "HDF5, netCDF4", _recognises, _scan)
