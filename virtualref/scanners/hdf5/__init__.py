"""HDF5 files, netCDF4 among them, through h5py's low-level API, which is about three times as fast."""

from virtualref.model.stored import Contents
from virtualref.scanners.format import Candidate, Format, Unsupported
from virtualref.scanners.hdf5.attributes import read_attributes
from virtualref.scanners.hdf5.datasets import DatasetScanner
from virtualref.scanners.hdf5.dimensions import Variable, name_dimensions
from virtualref.scanners.hdf5.tree import HDF5_ERRORS, open_file, walk

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _recognises(candidate: Candidate) -> bool:
    """The signature is at 0, or after a user block of 512 bytes times a power of two."""
    starts = [0, *(512 << power for power in range((candidate.stamp.size // 512).bit_length()))]
    return any(candidate.read(start, len(_SIGNATURE)) == _SIGNATURE for start in starts)


def _scan(candidate: Candidate) -> Contents:
    assert candidate.file is not None
    try:
        with open_file(candidate.file) as root:
            tree = walk(root)
            groups = {path: read_attributes(group) for path, group in tree.groups.items()}
            variables = [Variable.of(path, dataset) for path, dataset in tree.datasets.items()]
            scanner = DatasetScanner(root, candidate)
            arrays, skipped = {}, dict(tree.external)
            for variable, axes in name_dimensions(
                variables, list(groups), is_netcdf="_NCProperties" in groups[""].hidden
            ):
                if candidate.wants(variable.name):
                    try:
                        arrays[variable.name] = scanner.scan(variable, axes)
                    except Unsupported as reason:
                        skipped[variable.name] = str(reason)
    except HDF5_ERRORS as error:
        raise ValueError(
            f"HDF5 cannot read it ({error}). If it is still being written, try again later; otherwise replace it"
        ) from error
    return Contents(arrays, {path: attributes.shown for path, attributes in groups.items()}, skipped)


FORMAT = Format("hdf5", "HDF5, netCDF4", _recognises, _scan)
