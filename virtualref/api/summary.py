"""A dataset in a few lines: for `info`, and for the text and HTML reprs."""

import html
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import count
from virtualref.kerchunk.imported import places_of
from virtualref.model.cf import calendar_of
from virtualref.model.layout import Encoding
from virtualref.model.pieces import LoadedPieces
from virtualref.model.times import DURATION, GREGORIAN
from virtualref.model.virtual import Group, VirtualArray
from virtualref.table.file_table import FileTable
from virtualref.table.labels import show
from virtualref.table.placement import Placement
from virtualref.views.view import ViewContext

_BRIEF_VARIABLES = 8
_LISTED_LAYOUTS = 50
_COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#999999")
_BAR_WIDTH = 400


class LayoutUse(NamedTuple):
    layout: str
    files: int
    spans: list[tuple[int, int]]  # half-open, along the first combine dimension

    def __str__(self) -> str:
        return f"{count(self.files, 'file')}: {self.layout}"


class VariableSummary(NamedTuple):
    array: VirtualArray
    layouts: list[LayoutUse]  # none for values that the references hold themselves
    length: int  # along the first combine dimension, or 1

    def type(self) -> str:
        """Of the values as they are stored or promoted; but times are shown as xarray gives them."""
        array = self.array
        time_units = self.array.time_units
        calendar = calendar_of(Encoding.from_attrs(array.attrs)) if array.dtype.kind in "iuf" else None
        calendar = time_units.calendar if time_units else calendar
        if calendar is None or calendar == DURATION:
            return "timedelta64[ns]" if calendar else str(array.dtype)
        is_numpy = calendar in GREGORIAN and not (time_units and time_units.cftime)
        return "datetime64[ns]" if is_numpy else f"cftime[{calendar}]"

    def headline(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in zip(self.array.dims, self.array.shape, strict=True))
        return f"{self.array.name} ({sizes}) {self.type()}"


@dataclass(frozen=True, slots=True)
class Summary:
    files: int
    variables: list[VariableSummary]
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] | None = None

    @classmethod
    def of_files(cls, files: int, root: Group) -> "Summary":
        return cls(files, [_summarised(array, _loaded_parts(array)) for array in root.all_arrays().values()])

    @classmethod
    def of_table(cls, table: FileTable, root: Group) -> "Summary":
        labels = {}
        for dim, axis in zip(table.settings.dims, Placement.of(table).axes, strict=True):
            keys = range(len(axis.keys)) if axis.type is None else axis.keys
            ends = [show(keys[at], axis.type) for at in (0, -1)] if len(keys) else [None, None]
            labels[dim] = {"count": len(keys), "first": ends[0], "last": ends[1]}
        variables = [_summarised(array, _table_parts(table, array)) for array in root.all_arrays().values()]
        return cls(len(table.active), variables, labels, json.loads(json.dumps(dict(table.settings), default=_plain)))

    @classmethod
    def of_view(cls, viewed: ViewContext, table: FileTable | None) -> "Summary":
        """`table` is that of the whole."""
        from virtualref.model.labels import format_label
        from virtualref.views.labels import labels_along

        labels = {}
        variables = []
        files = set[object]()
        for dim in viewed.view.dims:
            along = labels_along(viewed, dim)
            ends = [format_label(along[at]) for at in (0, -1)] if len(along) else [None, None]
            labels[dim] = {"count": len(along), "first": ends[0], "last": ends[1]}
        for array in viewed.arrays.values():
            parts = list(_loaded_parts(array) if table is None else _table_parts(table, array))
            variables.append(_summarised(array, parts))
            files.update(*(some for _, some in parts))
            files.update(
                array.pieces.number.tolist() if table is not None and parts and array.name in viewed.view.fields else ()
            )
        return cls(len(files), variables, labels)

    def to_dict(self) -> dict[str, Any]:
        dims: dict[str, int] = {}
        for item in sorted(self.variables, key=lambda item: item.array.role != "data"):
            for dim, size in zip(item.array.dims, item.array.shape, strict=True):
                dims.setdefault(dim, size)
        variables = {
            item.array.name: {
                "dims": list(item.array.dims),
                "shape": list(item.array.shape),
                "dtype": "object" if item.type().startswith("cftime") else item.type(),
                "layouts": [{"layout": use.layout, "files": use.files} for use in item.layouts],
            }
            for item in self.variables
        }
        head = {"files": self.files, "settings": self.settings, "labels": self.labels}
        return {**head, "dims": dims, "variables": variables}

    def _heading(self, title: str) -> list[str]:
        ranges = (f"{dim}: {one['count']} labels, {one['first']} to {one['last']}" for dim, one in self.labels.items())
        return [f"{title}: {count(self.files, 'file')}", *ranges]

    def text(self, title: str, *, brief: bool) -> str:
        first, *ranges = self._heading(title)
        lines = [f"<{first}>" if brief else first, *ranges]
        variables = sorted(self.variables, key=lambda item: not item.layouts)
        if brief:
            for item in variables[:_BRIEF_VARIABLES]:
                lines.append(f"  {item.headline()}" + f", {len(item.layouts)} layouts" * (len(item.layouts) > 1))
            more = len(variables) - _BRIEF_VARIABLES
            return "\n".join(lines + [f"  and {more} more variables"] * (more > 0))
        lines.append("dims: " + ", ".join(f"{dim}={size}" for dim, size in self.to_dict()["dims"].items()))
        for name, value in (self.settings or {}).items():
            if name == "label" and isinstance(value, dict):
                value = {dim: rule for dim, rule in value.items() if rule}
            lines += [f"{name}: {value}"] if value and value != "raise" else []
        for item in variables:
            lines += [item.headline(), *(f"  {use}" for use in item.layouts[:_LISTED_LAYOUTS])]
            if len(item.layouts) > _LISTED_LAYOUTS:
                lines.append(f"  and {len(item.layouts) - _LISTED_LAYOUTS} more layouts, which --json lists")
        return "\n".join(lines)

    def html(self, title: str) -> str:
        heading = "<br>".join(map(html.escape, self._heading(title)))
        rows = "".join(_html_row(item) for item in sorted(self.variables, key=lambda item: not item.layouts)[:100])
        return f'<div style="font-family:monospace"><p>{heading}</p><table style="text-align:left">{rows}</table></div>'


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


def _summarised(array: VirtualArray, parts: Iterable[tuple[str, Collection[object]]]) -> VariableSummary:
    """`parts` has each piece's layout in words and its files. Values that are inline have no files."""
    pieces = array.pieces
    files = defaultdict[str, set](set)
    spans = defaultdict[str, list[tuple[int, int]]](list)
    boxes = np.c_[pieces.origin[:, 0], pieces.length[:, 0]].tolist() if pieces.axes else repeat((0, 1))
    for (layout, some), (start, length) in zip(parts, boxes, strict=False):
        if some:
            files[layout].update(some)
            joins = spans[layout] and spans[layout][-1][0] <= start <= spans[layout][-1][1]
            spans[layout].append((spans[layout].pop()[0] if joins else start, start + length))
    layouts = [LayoutUse(layout, len(some), spans[layout]) for layout, some in files.items()]
    return VariableSummary(array, layouts, array.shape[pieces.axes[0]] if pieces.axes else 1)


def _loaded_parts(array: VirtualArray) -> Iterator[tuple[str, Collection[object]]]:
    for source, stored, *_ in array.pieces.store.fetch(array.pieces.number):
        sources = stored.table.sources(source)
        yield str(stored.layout), [sources[at] for at in places_of(stored.table)] if len(sources) > 1 else sources


def _table_parts(table: FileTable, array: VirtualArray) -> Iterator[tuple[str, Collection[object]]]:
    """Without loading a chunk table."""
    if isinstance(array.pieces.store, LoadedPieces):  # labels
        return
    layouts: dict[tuple[int, ...], str] = {}
    files = array.pieces.number
    for file, traits in zip(files.tolist(), np.c_[table.variants[files], table.lengths[files]].tolist(), strict=True):
        if (key := tuple(traits)) not in layouts:
            variable = table.schema(table.schemas[file]).variables[array.name].sized(traits[1:])
            (encoding,) = table.encodings(np.array([file]), array.name)
            layouts[key] = str(replace(variable.layout, encoding=encoding)) * (variable.home == "tables")
        yield layouts[key], [file] if layouts[key] else []


def _html_row(item: VariableSummary) -> str:
    """A bar along the combine dimension with a colour for each layout (later ones share one), and a legend."""
    bars: set[tuple[int, int, str]] = set()
    legend = []
    for number, use in enumerate(item.layouts):
        colour = _COLOURS[min(number, len(_COLOURS) - 1)]
        for start, stop in use.spans:
            bars.add((start * _BAR_WIDTH // item.length, -(-stop * _BAR_WIDTH // item.length), colour))
        if number < len(_COLOURS):
            others = number == len(_COLOURS) - 1 and len(item.layouts) > len(_COLOURS)
            text = f"{len(item.layouts) - number} more layouts" if others else str(use)
            legend.append(f'<span style="color:{colour}">&#9632;</span> {html.escape(text)}')
    rects = "".join(f'<rect x="{x}" width="{end - x}" height="12" fill="{colour}"/>' for x, end, colour in sorted(bars))
    picture = f'<svg width="{_BAR_WIDTH}" height="12" style="outline:1px solid #999">{rects}</svg><br>' if bars else ""
    cells = (html.escape(item.headline()), picture + "<br>".join(legend))
    return "<tr>" + "".join(f'<td style="text-align:left;vertical-align:top">{cell}</td>' for cell in cells) + "</tr>"
