"""A dataset as a Zarr v3 hierarchy whose chunks virtualref assembles, for the store and for `materialize`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from virtualref.adapters.remedies import read_or_drop
from virtualref.adapters.text import check_filled_bytes, check_missing_text
from virtualref.adapters.times import check_times
from virtualref.adapters.trees import check_tree
from virtualref.errors import ExportError, Remedy, option_name
from virtualref.model.cf import decode
from virtualref.model.layout import Encoding, packing_of
from virtualref.model.semantic_attrs import without
from virtualref.model.stored import join_path
from virtualref.model.value_attrs import with_values_unpacked
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import Selection
from virtualref.zarr_spec.codecs import Document
from virtualref.zarr_spec.elements import missing_element, plain, to_elements
from virtualref.zarr_spec.metadata import group_v3
from virtualref.zarr_spec.names import V3_METADATA, is_node_name

METADATA = V3_METADATA


@dataclass(frozen=True, slots=True, eq=False)
class ZarrArraySpec:
    """How to present an array as Zarr, so that xarray decodes it to exactly the values that it gets from the files.

    Attributes
    ----------
    source
        The array that is read.
    array
        The array that the Zarr metadata describe. It differs from `source` only if the values are unpacked.
    packing
        The scale, offset and masking that are applied to get from `source` to `array`. It is usually empty.
    """

    source: VirtualArray
    array: VirtualArray
    packing: Encoding

    @classmethod
    def of(cls, source: VirtualArray) -> "ZarrArraySpec":
        """Present an array as it is stored, unless its packing attributes would change their meaning in JSON."""
        packing = packing_of(source.attrs)
        if source.dtype.kind in "iuf" and packing.keys() & {"scale_factor", "add_offset"}:
            # xarray unpacks in the type of the scale factor, and JSON has no float32. So such values go unpacked.
            dtype = _unpacked_dtype(source.dtype, packing)
            dtype_after_json = _unpacked_dtype(source.dtype, plain(packing))
            if dtype is not None and dtype != dtype_after_json:
                return cls.unpacked(source, packing)
        return cls(source, source, Encoding())

    @classmethod
    def unpacked(cls, source: VirtualArray, packing: Mapping[str, object]) -> "ZarrArraySpec":
        """Present an array with its packing attributes already applied to its values, where that is possible."""
        dtype = _unpacked_dtype(source.dtype, packing)
        if dtype is None:
            return cls(source, source, Encoding())
        attrs = with_values_unpacked(without(packing, source.attrs), packing, source.dtype, dtype)
        return cls(source, replace(source, dtype=dtype, attrs=attrs), Encoding.from_attrs(packing))

    def read(self, reader: Reader, selection: Selection) -> np.ndarray:
        """Read a selection from the source files, and return it as the elements that Zarr stores."""
        (values,) = reader.read_many([(self.source, selection)])
        return self.elements(values)

    def elements(self, values: np.ndarray) -> np.ndarray:
        """Convert values that were read from `source` to the elements that Zarr stores."""
        if self.packing:
            values = decode(values, self.packing)
        return to_elements(self.array, values)


def check_presentable(root: Group, reader: Reader) -> None:
    """Raise ExportError if the dataset has a name or a value that xarray would not read back from Zarr."""
    check_tree(root)
    check_filled_bytes(root, reader)
    for group_path, group in root.walk():
        for name in (*group.arrays, *group.groups):
            _check_name(group_path, name)
    for array in root.all_arrays().values():
        check_times(array, reader)
        check_missing_text(array, reader)
        if isinstance(missing_element(array), bytes):
            raise ExportError(
                f"cannot present {array.name!r} as Zarr: it is missing or shorter in some files, and xarray cannot "
                "read a missing byte string from Zarr.",
                facts={"variable": array.name},
                remedies=read_or_drop(array.name),
            )


def _check_name(group_path: str, name: str) -> None:
    """Raise ExportError if Zarr does not allow the name of a variable or a group."""
    if not is_node_name(name):
        path = join_path(group_path, name)
        leave_out = Remedy(
            "Leave it out with ", option_name("drop_variables"), " or ", option_name("group"), ".", loses=True
        )
        raise ExportError(f"Zarr cannot hold anything named {path!r}.", facts={"variable": path}, remedies=[leave_out])


def zarr_specs_by_path(root: Group) -> dict[str, ZarrArraySpec]:
    """Return how each array of a dataset is presented as Zarr, by its path."""
    return {path: ZarrArraySpec.of(array) for path, array in root.all_arrays().items()}


def documents(root: Group, arrays: Mapping[str, Document]) -> dict[str, Document]:
    """Return the Zarr metadata of every group and array by its path, with children before their parents.

    `arrays` has the metadata of the arrays. The root's document also holds all the others, as consolidated metadata.
    """
    nodes: dict[str, Document] = {}
    for group_path, group in root.walk():  # zarr nests the consolidated keys correctly only if siblings are adjacent
        for name in group.arrays:
            path = join_path(group_path, name)
            nodes[path] = arrays[path]
        for name, child in group.groups.items():
            nodes[join_path(group_path, name)] = group_v3(child.attrs)
    consolidated = {path: node if path in arrays else _with_consolidated(node, {}) for path, node in nodes.items()}
    children_first = dict(reversed(nodes.items()))
    return {**children_first, "": _with_consolidated(group_v3(root.attrs), consolidated)}


def _with_consolidated(group: Document, nodes: Mapping[str, Document]) -> Document:
    """Return a group's metadata with the metadata of other nodes consolidated in it."""
    return {**group, "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": nodes}}


def _unpacked_dtype(dtype: np.dtype, packing: Mapping[str, object]) -> np.dtype | None:
    """Return the dtype that xarray gives to packed values, or None if it cannot apply their packing attributes."""
    try:
        return decode(np.zeros(1, dtype), Encoding.from_attrs(packing)).dtype
    except (TypeError, ValueError):  # such as a scale factor that is text, which stays an ordinary attribute
        return None
