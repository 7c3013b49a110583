"""A dataset in a few lines: for `info`, and for the text and HTML reprs."""

import html
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.concat.labels import show
from virtualref.concat.placement import Placement
from virtualref.concat.table import FileTable
from virtualref.kerchunk.imported import Imported, places_of
from virtualref.model.virtual import Group, VirtualArray

_BRIEF_VARIABLES, _LISTED_LAYOUTS = 8, 50
_COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#999999")
_BAR_WIDTH = 400


class LayoutUse(NamedTuple):
    layout: str
    files: int
    spans: list[tuple[int, int]]  # half-open, along the first combine dimension


class VariableSummary(NamedTuple):
    array: VirtualArray
    layouts: list[LayoutUse]  # none for values that the references hold themselves
    length: int  # along the first combine dimension, or 1

    def headline(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in zip(self.array.dims, self.array.shape, strict=True))
        return f"{self.array.name} ({sizes}) {self.array.dtype}"


@dataclass(frozen=True, slots=True)
class Summary:
    files: int
    variables: list[VariableSummary]
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] | None = None

    @classmethod
    def of_file(cls, root: Group) -> "Summary":
        return cls(1, [_of_file(array) for array in root.all_arrays().values()])

    @classmethod
    def of_imported(cls, imported: Imported) -> "Summary":
        return cls(len(imported.sources), [_of_imported(imported, one) for one in imported.root.all_arrays().values()])

    @classmethod
    def of_table(cls, table: FileTable, root: Group) -> "Summary":
        labels = {}
        for dim, axis in zip(table.settings.dims, Placement.of(table).axes, strict=True):
            keys = range(len(axis.keys)) if axis.type is None else axis.keys
            ends = [show(keys[at], axis.type) for at in (0, -1)] if len(keys) else [None, None]
            labels[dim] = {"count": len(keys), "first": ends[0], "last": ends[1]}
        variables = [_of_table(table, array) for array in root.all_arrays().values()]
        return cls(len(table.active), variables, labels, dict(table.settings))

    def to_dict(self) -> dict[str, Any]:
        dims: dict[str, int] = {}
        for item in sorted(self.variables, key=lambda item: item.array.role != "data"):
            for dim, size in zip(item.array.dims, item.array.shape, strict=True):
                dims.setdefault(dim, size)
        variables = {
            item.array.name: {
                "dims": list(item.array.dims),
                "shape": list(item.array.shape),
                "dtype": str(item.array.dtype),
                "layouts": [{"layout": use.layout, "files": use.files} for use in item.layouts],
            }
            for item in self.variables
        }
        return {
            "files": self.files,
            "settings": self.settings,
            "labels": self.labels,
            "dims": dims,
            "variables": variables,
        }

    def _heading(self, title: str) -> list[str]:
        ranges = [
            f"{dim}: {span['count']} labels, {span['first']} to {span['last']}" for dim, span in self.labels.items()
        ]
        return [f"{title}: {_files(self.files)}", *ranges]

    def text(self, title: str, *, brief: bool) -> str:
        first, *ranges = self._heading(title)
        lines = [f"<{first}>" if brief else first, *ranges]
        if not brief:
            lines.append("dims: " + ", ".join(f"{dim}={size}" for dim, size in self.to_dict()["dims"].items()))
            lines += [f"{name}: {value}" for name, value in (self.settings or {}).items() if value and value != "raise"]
        variables = sorted(self.variables, key=lambda item: not item.layouts)
        for item in variables[:_BRIEF_VARIABLES] if brief else variables:
            if brief:
                lines.append(
                    f"  {item.headline()}" + (f", {len(item.layouts)} layouts" if len(item.layouts) > 1 else "")
                )
                continue
            lines += [
                item.headline(),
                *(f"  {_files(use.files)}: {use.layout}" for use in item.layouts[:_LISTED_LAYOUTS]),
            ]
            if len(item.layouts) > _LISTED_LAYOUTS:
                lines.append(f"  and {len(item.layouts) - _LISTED_LAYOUTS} more layouts, which --json lists")
        if brief and len(variables) > _BRIEF_VARIABLES:
            lines.append(f"  and {len(variables) - _BRIEF_VARIABLES} more variables")
        return "\n".join(lines)

    def html(self, title: str) -> str:
        heading = "<br>".join(map(html.escape, self._heading(title)))
        rows = "".join(_html_row(item) for item in sorted(self.variables, key=lambda item: not item.layouts)[:100])
        return f'<div style="font-family:monospace"><p>{heading}</p><table style="text-align:left">{rows}</table></div>'


def _files(count: int) -> str:
    return f"{count} file{'' if count == 1 else 's'}"


def _of_file(array: VirtualArray) -> VariableSummary:
    stored = array.pieces[0].stored
    return VariableSummary(array, [] if stored.table.is_inline else [LayoutUse(str(stored.layout), 1, [(0, 1)])], 1)


def _of_imported(imported: Imported, array: VirtualArray) -> VariableSummary:
    axis = next(iter(array.pieces.axes), None)
    files: dict[str, set[int]] = defaultdict(set)
    spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for origin, stored in imported.parts(array.name):
        if places := places_of(stored.table).tolist():
            files[str(stored.layout)].update(places)
            spans[str(stored.layout)].append(
                (0, 1) if axis is None else (origin[axis], origin[axis] + stored.shape[axis])
            )
    layouts = [LayoutUse(name, len(places), spans[name]) for name, places in files.items()]
    return VariableSummary(array, layouts, 1 if axis is None else array.shape[axis])


def _of_table(table: FileTable, array: VirtualArray) -> VariableSummary:
    """Group the pieces by layout, without loading a chunk table."""
    pieces = array.pieces
    if array.dims == (array.name.rpartition("/")[2],) and array.dims[0] in table.settings.dims and not pieces.axes:
        return VariableSummary(array, [], 1)
    traits = np.column_stack([table.variants[pieces.number], table.lengths[pieces.number]])
    _, first, inverse = np.unique(traits, axis=0, return_index=True, return_inverse=True)
    names: dict[str, int] = {}
    numbers = np.full(len(first), -1)
    for at in np.argsort(first).tolist():
        file = pieces.number[first[at]]
        variable = table.schema(table.schemas[file]).variables[array.name]
        if variable.home == "tables":
            (encoding,) = table.encodings(file[None], array.name)
            layout = replace(variable.sized(table.lengths[file].tolist()).layout, encoding=encoding)
            numbers[at] = names.setdefault(str(layout), len(names))
    files: dict[int, set[int]] = defaultdict(set)
    spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
    boxes = (
        zip(pieces.origin[:, 0].tolist(), pieces.length[:, 0].tolist(), strict=True)
        if pieces.axes
        else [(0, 1)] * len(pieces)
    )
    for number, file, (start, length) in zip(
        numbers[inverse.reshape(-1)].tolist(), pieces.number.tolist(), boxes, strict=True
    ):
        files[number].add(file)
        joins = spans[number] and spans[number][-1][0] <= start <= spans[number][-1][1]
        spans[number].append((spans[number].pop()[0] if joins else start, start + length))
    layouts = [LayoutUse(name, len(files[number]), spans[number]) for name, number in names.items()]
    return VariableSummary(array, layouts, array.shape[pieces.axes[0]] if pieces.axes else 1)


def _html_row(item: VariableSummary) -> str:
    """A bar along the combine dimension with a colour for each layout (later ones share one), and a legend."""
    bars: set[tuple[int, int, str]] = set()
    legend = []
    for number, use in enumerate(item.layouts):
        colour = _COLOURS[min(number, len(_COLOURS) - 1)]
        bars.update(
            (start * _BAR_WIDTH // item.length, -(-stop * _BAR_WIDTH // item.length), colour)
            for start, stop in use.spans
        )
        if number < len(_COLOURS):
            others = number == len(_COLOURS) - 1 and len(item.layouts) > len(_COLOURS)
            text = f"{len(item.layouts) - number} more layouts" if others else f"{_files(use.files)}: {use.layout}"
            legend.append(f'<span style="color:{colour}">&#9632;</span> {html.escape(text)}')
    rects = "".join(f'<rect x="{x}" width="{end - x}" height="12" fill="{colour}"/>' for x, end, colour in sorted(bars))
    picture = f'<svg width="{_BAR_WIDTH}" height="12" style="outline:1px solid #999">{rects}</svg><br>' if bars else ""
    cells = (html.escape(item.headline()), picture + "<br>".join(legend))
    return "<tr>" + "".join(f'<td style="text-align:left;vertical-align:top">{cell}</td>' for cell in cells) + "</tr>"
