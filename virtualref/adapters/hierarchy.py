"""A dataset as a Zarr v3 hierarchy whose chunks we assemble: what the store serves and `materialize` writes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from virtualref.adapters.text import check_filled_bytes, check_missing_text
from virtualref.adapters.times import check_times
from virtualref.adapters.trees import check_tree
from virtualref.errors import ExportError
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

METADATA = "zarr.json"


@dataclass(frozen=True, slots=True, eq=False)
class ZarrArraySpec:
    """An array in the form that xarray decodes from Zarr to the very values that it decodes from the files."""

    source: VirtualArray  # to be read
    array: VirtualArray  # to be described in the metadata
    packing: Encoding  # what is undone between the two; mostly nothing

    @classmethod
    def of(cls, source: VirtualArray) -> "ZarrArraySpec":
        packing = packing_of(source.attrs)
        if source.dtype.kind in "iuf" and packing.keys() & {"scale_factor", "add_offset"}:
            # xarray unpacks in the type of the scale factor, and JSON has no float32. So such values go unpacked.
            dtype = _unpacked_dtype(source.dtype, packing)
            if dtype is not None and dtype != _unpacked_dtype(source.dtype, plain(packing)):
                return cls.unpacked(source, packing)
        return cls(source, source, Encoding())

    @classmethod
    def unpacked(cls, source: VirtualArray, packing: Mapping[str, object]) -> "ZarrArraySpec":
        """`packing` are those of its attributes."""
        if (dtype := _unpacked_dtype(source.dtype, packing)) is None:
            return cls(source, source, Encoding())
        attrs = with_values_unpacked(without(packing, source.attrs), packing, source.dtype, dtype)
        return cls(source, replace(source, dtype=dtype, attrs=attrs), Encoding.from_attrs(packing))

    def read(self, reader: Reader, selection: Selection) -> np.ndarray:
        return self.elements(reader.read_many([(self.source, selection)])[0])

    def elements(self, values: np.ndarray) -> np.ndarray:
        """Values read from `source`, as Zarr holds them."""
        return to_elements(self.array, decode(values, self.packing) if self.packing else values)


def check_presentable(root: Group, reader: Reader) -> None:
    """Raise ExportError for a name or a value that xarray would not read back from Zarr."""
    check_tree(root)
    check_filled_bytes(root, reader)
    for path, group in root.walk():
        for name in (*group.arrays, *group.groups):
            if name == METADATA or not name.strip(".") or "\\" in name:
                raise ExportError(
                    f"Zarr cannot hold anything named {join_path(path, name)!r}. "
                    "Leave it out with drop_variables= or group=."
                )
    for array in root.all_arrays().values():
        check_times(array, reader)
        check_missing_text(array, reader)
        if isinstance(missing_element(array), bytes):
            raise ExportError(
                f"cannot present {array.name!r} as Zarr: some files lack it or have less of it, and xarray cannot read "
                f"a missing byte string from Zarr. Use to_xarray(), or combine with drop_variables=[{array.name!r}]."
            )


def present(root: Group) -> dict[str, ZarrArraySpec]:
    """Every array, by path."""
    return {path: ZarrArraySpec.of(array) for path, array in root.all_arrays().items()}


def documents(root: Group, arrays: Mapping[str, Document]) -> dict[str, Document]:
    """Each node's metadata by its path, children before parents. The root's has all the others, consolidated."""
    nodes: dict[str, Document] = {}
    for path, group in root.walk():  # zarr nests the consolidated keys rightly only if siblings are adjacent
        nodes |= {join_path(path, name): arrays[join_path(path, name)] for name in group.arrays}
        nodes |= {join_path(path, name): group_v3(child.attrs) for name, child in group.groups.items()}
    listed = {path: node if path in arrays else _consolidating(node, {}) for path, node in nodes.items()}
    return {**dict(reversed(nodes.items())), "": _consolidating(group_v3(root.attrs), listed)}


def _consolidating(group: Document, nodes: Mapping[str, Document]) -> Document:
    return {**group, "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": nodes}}


def _unpacked_dtype(dtype: np.dtype, packing: Mapping[str, object]) -> np.dtype | None:
    try:
        return decode(np.zeros(1, dtype), Encoding.from_attrs(packing)).dtype
    except (TypeError, ValueError):  # a scale factor that is text, say: it stays an attribute like any other
        return None
