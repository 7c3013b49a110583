"""A grid of the recent releases against their fields, drawn as text or as SVG."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.forecast.completeness import Fields
from virtualref.model.labels import format_label
from virtualref.views.labels import as_labels, format_range, labels_of, length_of
from virtualref.views.view import ViewContext

ROWS = 12
CELLS = 24  # in one column
_MOST_CHARACTERS = 100  # in the columns of one line
_MOST_NAMES = 3  # in the title of a column
_HEADING_LINES = 2
_MISSING_RELEASE = -1  # stands in for the position of a release that the dataset does not have
_LEGEND = {"#": ("present", "#228833"), "x": ("missing", "#ee6677"), ".": ("not expected", "#dddddd")}
_CHARACTER_PIXELS = 8
_LINE_PIXELS = 16


class Column(NamedTuple):
    """One column of the grid, which stands for all the variables that look the same in it.

    Attributes
    ----------
    names
        The paths of those variables.
    span
        What the cells of a row run along, such as "step=0h..12h".
    strips
        For each row, a character for each cell.
    """

    names: list[str]
    span: str
    strips: tuple[str, ...]

    @property
    def title(self) -> str:
        """The first few names, with the number of the others."""
        title = ", ".join(self.names[:_MOST_NAMES])
        if len(self.names) > _MOST_NAMES:
            title += f" +{len(self.names) - _MOST_NAMES}"
        return title

    @property
    def width(self) -> int:
        """The number of characters that the column takes, including the space after it."""
        return max(len(self.title), len(self.span), *map(len, self.strips)) + 2


class Picture(NamedTuple):
    """A grid with a row for each recent release, and a column for each group of variables.

    Attributes
    ----------
    dim
        The dimension that the rows lie along.
    rows
        The label of each row.
    columns
        The columns for which there is room.
    left_out
        The number of variables for which there is no room.
    """

    dim: str
    rows: list[str]
    columns: list[Column]
    left_out: int

    @classmethod
    def of(
        cls,
        context: ViewContext,
        dim: str,
        labels: np.ndarray,
        variables: Sequence[Fields],
        missing: Sequence[Any],
        first_in_view: int,
    ) -> "Picture":
        """Draw the newest releases. `labels` are those that exist along `dim`, and `missing` those that should."""
        first = max(first_in_view, len(labels) - ROWS)
        rows = list(zip(as_labels(labels[first:]), range(first, len(labels)), strict=True))
        if missing:
            rows += [(label, _MISSING_RELEASE) for label in missing[-ROWS // 2 :]]
            rows = sorted(rows)[-ROWS:]
        columns: dict[tuple[str, tuple[str, ...]], Column] = {}
        for fields in variables:
            span = _format_span(context, fields)
            strips = tuple(_draw_strip(fields, position) for _, position in rows)
            column = columns.setdefault((span, strips), Column([], span, strips))
            column.names.append(fields.path)
        return cls.fitting(dim, [format_label(label) for label, _ in rows], list(columns.values()))

    @classmethod
    def fitting(cls, dim: str, rows: list[str], columns: Sequence[Column]) -> "Picture":
        """Make a picture of as many columns as there is room for. Those with the most missing fields come first."""
        ordered = sorted(columns, key=lambda column: -"".join(column.strips).count("x"))
        right_edges = np.cumsum([column.width for column in ordered])
        shown = max(int(np.searchsorted(right_edges, _MOST_CHARACTERS, "right")), 1)
        left_out = sum(len(column.names) for column in ordered[shown:])
        return cls(dim, rows, ordered[:shown], left_out)

    def text(self) -> str:
        """Draw the picture in characters, with a legend."""
        legend = "   ".join(f"{mark} {meaning}" for mark, (meaning, _) in _LEGEND.items())
        return "\n".join([*self._lines(), legend + self._left_out_note()])

    def html(self) -> str:
        """Draw the picture as an HTML element with an SVG image and a legend."""
        lines = self._lines()
        elements = []
        for row, line in enumerate(lines):
            if row < _HEADING_LINES:
                elements.append(_svg_text(line, row))
                continue
            elements.append(_svg_text(line[: self._margin].rstrip(), row))
            for position, mark in enumerate(line[self._margin :], self._margin):
                if mark in _LEGEND:
                    elements.append(_svg_cell(mark, position, row))
        size = f'width="{max(map(len, lines)) * _CHARACTER_PIXELS}" height="{len(lines) * _LINE_PIXELS}"'
        legend = " ".join(f'<span style="color:{colour}">&#9632;</span> {word}' for word, colour in _LEGEND.values())
        image = f'<svg {size} font-size="13">{"".join(elements)}</svg>'
        return f'<div style="font-family:monospace">{image}<br>{legend}{self._left_out_note()}</div>'

    @property
    def _margin(self) -> int:
        """The number of characters to the left of the first column."""
        return max(map(len, [self.dim, *self.rows])) + 2

    def _lines(self) -> list[str]:
        """Return the two lines of headings, and then a line for each row."""
        lines = [label.ljust(self._margin) for label in ("", self.dim, *self.rows)]
        for column in self.columns:
            cells = (column.title, column.span, *column.strips)
            lines = [line + cell.ljust(column.width) for line, cell in zip(lines, cells, strict=True)]
        return [line.rstrip() for line in lines]

    def _left_out_note(self) -> str:
        """Return the note that follows the legend if some variables are not shown."""
        return f"   ({self.left_out} more variables)" if self.left_out else ""


def _svg_text(text: str, row: int) -> str:
    """Return an SVG element for the text at the start of a line."""
    place = f'y="{(row + 1) * _LINE_PIXELS - 4}" textLength="{len(text) * _CHARACTER_PIXELS}"'
    return f'<text {place} style="white-space:pre" fill="currentColor">{html.escape(text)}</text>'


def _svg_cell(mark: str, position: int, row: int) -> str:
    """Return a coloured SVG rectangle that takes the place of one character."""
    _, colour = _LEGEND[mark]
    place = f'x="{position * _CHARACTER_PIXELS}" y="{row * _LINE_PIXELS}"'
    return f'<rect {place} width="{_CHARACTER_PIXELS - 1}" height="{_LINE_PIXELS - 1}" fill="{colour}"/>'


def _draw_strip(fields: Fields, release: int) -> str:
    """Draw the cells of one variable in one release. A cell of several fields shows as missing if any of them is."""
    present = fields.present[release].ravel()
    lacking = fields.lacking[release].ravel()
    cell_starts = np.unique(np.arange(CELLS) * len(present) // CELLS)[: len(present)]
    if release == _MISSING_RELEASE or not len(cell_starts):
        return "x" * len(cell_starts)
    marks = np.where(np.logical_or.reduceat(present, cell_starts), "#", ".")
    marks[np.logical_or.reduceat(lacking, cell_starts)] = "x"
    return "".join(marks)


def _format_span(context: ViewContext, fields: Fields) -> str:
    """Say what a variable's cells run along: the range of labels for one dimension, or else the dimensions' names."""
    if len(fields.dims) == 1:
        (dim,) = fields.dims
        length = length_of(context, fields.path, dim)
        if length:
            return format_range(dim, labels_of(context, fields.path, dim), 0, length - 1)
    return ", ".join(fields.dims)
