"""h5py as the oracle for one file."""

import h5py
import numpy as np

import virtualref as vr

PLACEHOLDER = b"This is a netCDF dimension but not a netCDF variable"


def datasets(group, path="", ancestors=()):
    """Every dataset by every path, without cycles, dangling links or netCDF's placeholders."""
    for name in group:
        child = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
        if isinstance(child, h5py.Group) and child not in (*ancestors, group):
            yield from datasets(child, f"{path}/{name}", (*ancestors, group))
        elif isinstance(child, h5py.Dataset):
            title = child.attrs.get("NAME")
            if not (isinstance(title, bytes) and title.startswith(PLACEHOLDER)):
                yield path, name, child


def group_paths(group, path="", ancestors=()):
    """Every group by every path, as `datasets` reaches them."""
    yield path or "/"
    for name in group:
        child = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
        if isinstance(child, h5py.Group) and child not in (*ancestors, group):
            yield from group_paths(child, f"{path}/{name}", (*ancestors, group))


def _plain(value, file):
    if isinstance(value, h5py.Reference):
        return (file[value].name if value else "").encode()
    return value.encode() if isinstance(value, str) else value


def assert_same_values(ours, expected, file=None, name=""):
    """Equal in shape, type and values, byte order aside. Text may be str or bytes, and a reference its path."""
    ours, expected = np.asarray(ours), np.asarray(expected)
    assert ours.shape == expected.shape, name
    if expected.dtype.names:
        assert ours.dtype.names == expected.dtype.names, name
        for field in expected.dtype.names:
            assert_same_values(ours[field], expected[field], file, f"{name}.{field}")
    elif expected.dtype == object:
        for found, wanted in zip(ours.flat, expected.flat, strict=True):
            if isinstance(wanted, np.ndarray):
                assert_same_values(found, wanted, file, name)
            else:
                assert _plain(found, file) == _plain(wanted, file), name
    else:
        np.testing.assert_array_equal(ours, expected.astype(expected.dtype.newbyteorder("=")), name, strict=True)


def assert_reads_like_h5py(path, references=None):
    references = vr.scan(path) if references is None else references
    with h5py.File(path) as file:
        found = list(datasets(file))
        assert len(references.root.all_arrays()) == len(found)
        groups = {group: references.to_xarray(group=group, decode_cf=False) for group in {item[0] for item in found}}
        for group, name, dataset in found:
            ours = groups[group].variables[name.removeprefix("_nc4_non_coord_")].values
            if dataset.shape is None:
                assert ours.shape == (0,)
                continue
            expected = dataset[...]
            if any(length is None for length in dataset.maxshape):  # it may have been padded
                ours = ours[tuple(map(slice, expected.shape))]
            assert_same_values(ours, expected, file, f"{group}/{name}")
