"""What the first file fixes: axis order and axis direction for good, and attributes while it is in the dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from virtualref.model.bands import is_image, per_image_attrs
from virtualref.model.dimensions import is_phony
from virtualref.model.semantic_attrs import PER_FILE, is_same
from virtualref.model.stored import Attrs, Scan, split_path
from virtualref.table.labels import Labels
from virtualref.table.pixels import find_pixel_dims, with_pixel_size
from virtualref.table.schema import Schema


class PinnedVariable(NamedTuple):
    dims: tuple[str, ...]
    attrs: Attrs


@dataclass(frozen=True, eq=False)
class FirstFileMetadata:
    variables: Mapping[str, PinnedVariable] = field(default_factory=dict)
    groups: Mapping[str, Attrs] = field(default_factory=dict)
    directions: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, Attrs] = field(default_factory=dict)  # the attributes of each combine dimension
    is_current: bool = False  # whether all attributes are known to be those of the first files that are still active

    @classmethod
    def of_file(
        cls, scan: Scan, schema: Schema, labels: Mapping[str, Labels], origin: "FirstFileMetadata | None"
    ) -> "FirstFileMetadata":
        """A file that was combined before lies as it did under the template of that time, its `origin`."""
        pinned = {
            path: PinnedVariable(one.value_dims, scan.arrays[path].attrs) for path, one in schema.variables.items()
        }
        directions = dict(schema.directions)
        if origin is not None:
            for path in origin.variables.keys() & pinned.keys():
                dims = pinned[path].dims  # phony ones have been renamed since
                dims = dims if any(map(is_phony, dims)) else origin.order(path, dims)
                pinned[path] = PinnedVariable(dims, origin.variables[path].attrs)
            directions = {path: origin.directions.get(path, own) for path, own in directions.items()}
        label_attrs: dict[str, Attrs] = {}
        for dim, found in labels.items():
            foreign = () if split_path(found.variable)[1] == dim else ("bounds", "coordinates")
            attrs = {name: value for name, value in found.attrs.items() if name not in foreign}
            label_attrs[dim] = with_pixel_size(attrs, (array.attrs for array in scan.arrays.values()))
        return cls(pinned, scan.groups, directions, label_attrs)

    def extended(self, file: "FirstFileMetadata") -> "FirstFileMetadata":
        """With whatever one more file is the first to have."""
        return replace(
            self,
            variables=_first_wins(self.variables, file.variables),
            groups=_first_wins(self.groups, file.groups),
            directions=_first_wins(self.directions, file.directions),
            labels=_first_wins(self.labels, file.labels),
        )

    def agreeing_with(self, file: "FirstFileMetadata") -> "FirstFileMetadata":
        """Without the attributes that hold for the first file, but not for this one."""
        variables = {
            path: self.variables[path]._replace(attrs=kept)
            for path in self._with_per_file_attrs & file.variables.keys()
            if (kept := _agreed(self.variables[path].attrs, file.variables[path].attrs)) is not None
        }
        labels = {dim: kept for dim, own in file.labels.items() if (kept := _agreed(self.labels[dim], own)) is not None}
        if not (variables or labels):
            return self
        return replace(self, variables={**self.variables, **variables}, labels={**self.labels, **labels})

    @cached_property
    def pixel_dims(self) -> list[str]:
        """The combine dimensions that are the rows or the columns of a mosaic."""
        attrs = {split_path(path)[1]: pinned.attrs for path, pinned in self.variables.items()} | dict(self.labels)
        return find_pixel_dims(self.labels, attrs, [pinned.dims for pinned in self.variables.values()])

    @cached_property
    def _with_per_file_attrs(self) -> set[str]:
        return {path for path, pinned in self.variables.items() if per_file_attrs(pinned.attrs)}

    def order(self, path: str, dims: Sequence[str]) -> tuple[str, ...]:
        """`dims` in the order of the first file, behind any that it lacked."""
        first = self.variables[path].dims if len(set(dims)) == len(dims) else ()
        return tuple(sorted(dims, key=lambda dim: first.index(dim) if dim in first else -1))


def per_file_attrs(attrs: Attrs) -> list[str]:
    """Return the names of those attributes that are shown only while all files agree in them."""
    names = [name for name in PER_FILE if name in attrs]
    return names + per_image_attrs(attrs) if is_image(attrs) else names


def _agreed(pinned: Attrs, other: Attrs) -> Attrs | None:
    """None if nothing is to be left out."""
    disputed = [name for name in per_file_attrs(pinned) if not is_same(pinned[name], other.get(name))]
    return {name: value for name, value in pinned.items() if name not in disputed} if disputed else None


def _first_wins(first: Mapping, later: Mapping) -> dict:
    return {**first, **{key: value for key, value in later.items() if key not in first}}
