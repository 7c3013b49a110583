"""The recent releases against their fields, as text and as SVG."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.forecast.completeness import Fields
from virtualref.views.labels import as_labels, labels_of, length_of, spell, spell_range
from virtualref.views.view import ViewContext

ROWS = 12
CELLS = 24  # of one column
_WIDTH = 100  # in characters
_LEGEND = {"#": ("held", "#228833"), "x": ("lacking", "#ee6677"), ".": ("not expected", "#dddddd")}
# in pixels
_CHARACTER = 8
_LINE = 16


class Column(NamedTuple):
    """Variables that look alike."""

    names: list[str]
    span: str  # what its cells run along
    strips: tuple[str, ...]  # by row, a character for each cell

    @property
    def title(self) -> str:
        return ", ".join(self.names[:3]) + f" +{len(self.names) - 3}" * (len(self.names) > 3)

    @property
    def width(self) -> int:
        return max(len(self.title), len(self.span), *map(len, self.strips)) + 2


class Picture(NamedTuple):
    dim: str
    rows: list[str]
    columns: list[Column]
    left_out: int  # how many variables there was no room for

    @classmethod
    def of(
        cls,
        viewed: ViewContext,
        dim: str,
        labels: np.ndarray,
        fields: Sequence[Fields],
        missing: Sequence[Any],
        first: int,
    ) -> "Picture":
        first = max(first, len(labels) - ROWS)
        rows = [*zip(as_labels(labels[first:]), range(first, len(labels)), strict=True)]
        if missing:
            rows = sorted([*rows, *((label, -1) for label in missing[-ROWS // 2 :])])[-ROWS:]
        columns: dict[object, Column] = {}
        for one in fields:
            strips = tuple(_strip(one, at) for _, at in rows)
            if (key := (span := _span(viewed, one), strips)) not in columns:
                columns[key] = Column([], span, strips)
            columns[key].names.append(one.path)
        return cls.fitting(dim, [spell(label) for label, _ in rows], list(columns.values()))

    @classmethod
    def fitting(cls, dim: str, rows: list[str], columns: Sequence[Column]) -> "Picture":
        """Make a picture of as many columns as there is room for, with those that lack the most first."""
        ordered = sorted(columns, key=lambda column: -"".join(column.strips).count("x"))
        fitting = max(int(np.searchsorted(np.cumsum([column.width for column in ordered]), _WIDTH, "right")), 1)
        left_out = sum(len(column.names) for column in ordered[fitting:])
        return cls(dim, rows, ordered[:fitting], left_out)

    def _lines(self) -> list[str]:
        """Two of headings, and one for each row."""
        margin = max(map(len, [self.dim, *self.rows])) + 2
        by_column = [[text.ljust(one.width) for text in (one.title, one.span, *one.strips)] for one in self.columns]
        return [
            "".join(parts).rstrip()
            for parts in zip([one.ljust(margin) for one in ("", self.dim, *self.rows)], *by_column, strict=True)
        ]

    def _more(self) -> str:
        return f"   ({self.left_out} more variables)" * bool(self.left_out)

    def text(self) -> str:
        legend = "   ".join(f"{mark} {meaning}" for mark, (meaning, _) in _LEGEND.items())
        return "\n".join([*self._lines(), legend + self._more()])

    def html(self) -> str:
        lines = self._lines()
        parts = []
        margin = max(map(len, [self.dim, *self.rows])) + 2
        for row, line in enumerate(lines):
            text = line if row < 2 else line[:margin].rstrip()
            place = f'y="{(row + 1) * _LINE - 4}" textLength="{len(text) * _CHARACTER}"'
            parts.append(f'<text {place} style="white-space:pre" fill="currentColor">{html.escape(text)}</text>')
            for at, mark in enumerate(line[margin:] if row >= 2 else "", margin):
                if mark in _LEGEND:
                    box = f'x="{at * _CHARACTER}" y="{row * _LINE}" width="{_CHARACTER - 1}" height="{_LINE - 1}"'
                    parts.append(f'<rect {box} fill="{_LEGEND[mark][1]}"/>')
        size = f'width="{max(map(len, lines)) * _CHARACTER}" height="{len(lines) * _LINE}"'
        legend = " ".join(f'<span style="color:{colour}">&#9632;</span> {word}' for word, colour in _LEGEND.values())
        picture = f'<svg {size} font-size="13">{"".join(parts)}</svg>'
        return f'<div style="font-family:monospace">{picture}<br>{legend}{self._more()}</div>'


def _strip(fields: Fields, at: int) -> str:
    """A cell that stands for several fields lacks them if it lacks any. A missing release is at -1."""
    present = fields.present[at].ravel()
    lacking = fields.lacking[at].ravel()
    starts = np.unique(np.arange(CELLS) * len(present) // CELLS)[: len(present)]
    if at < 0 or not len(starts):
        return "x" * len(starts)
    has, lacks = (np.logical_or.reduceat(mask, starts) for mask in (present, lacking))
    return "".join(np.where(lacks, "x", np.where(has, "#", ".")))


def _span(viewed: ViewContext, fields: Fields) -> str:
    if len(fields.dims) != 1 or not (length := length_of(viewed, fields.path, fields.dims[0])):
        return ", ".join(fields.dims)
    return spell_range(fields.dims[0], labels_of(viewed, fields.path, fields.dims[0]), 0, length - 1)
