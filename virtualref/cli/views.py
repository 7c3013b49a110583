"""The flags that select a view of a dataset. Together they arrive in a command as one keyword, `view`."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from virtualref.cli import flags
from virtualref.cli.parsing import parse_pairs
from virtualref.errors import Remedy, SelectionError, UsageError

if TYPE_CHECKING:
    import numpy as np

    from virtualref import References

_SERIES_DIM = "valid_time"  # the dimension that --forecast makes
# The method of `Forecast` for each form of --forecast. An equals sign stands for a value, which the method is given.
_SERIES_METHODS = {"latest": "latest", "best": "best", "best=": "best", "lead=": "at_lead", "valid=": "valid_at"}


@dataclass(frozen=True)
class ViewFlags:
    """The values of the flags that select a view. `sel` and `isel` hold the unparsed text for each dimension."""

    variables: list[str] | None
    sel: dict[str, str]
    isel: dict[str, str]
    method: str | None
    forecast: str | None
    run: str | None
    lead: str | None
    lead_unit: str | None

    def __bool__(self) -> bool:
        """Return whether any of the flags was given."""
        return any(vars(self).values())

    def apply(self, references: "References") -> "References":
        """Return the view that the flags select.

        The variables are picked first, then the selections are made, and then the forecast series. A selection along
        the dimension that the series makes comes last.
        """
        if (self.run or self.lead or self.lead_unit) and not self.forecast:
            raise UsageError("--run, --lead and --lead-unit need --forecast.")
        if self.method and not self.sel:
            raise UsageError("--method needs --sel.")
        if self.variables:
            references = references[self.variables]
        dims = list({**self.sel, **self.isel})
        if not self.forecast:
            return self._select(references, dims)
        references = self._select(references, [dim for dim in dims if dim != _SERIES_DIM])
        return self._select(self._make_series(references), [_SERIES_DIM])

    def _select(self, references: "References", dims: Iterable[str]) -> "References":
        """Apply --sel and then --isel along each of the given dimensions."""
        for dim in dims:
            if dim in self.sel:
                with _advising_on_syntax("--sel", dim, self.sel[dim]):
                    view = self._select_by_label(references, dim, self.sel[dim])
                _check_not_empty(references, view, dim, self.sel[dim])
                references = view
            if dim in self.isel:
                with _advising_on_syntax("--isel", dim, self.isel[dim]):
                    view = references.isel({dim: _parse_indexer(self.isel[dim], _parse_position)})
                _check_not_empty(references, view, dim, self.isel[dim])
                references = view
        return references

    def _select_by_label(self, references: "References", dim: str, text: str) -> "References":
        """Apply one value of --sel."""
        from virtualref.views.labels import parse_indexer_label

        # In a list or with a method, a date is one instant. Otherwise it may stand for a whole day or month.
        is_exact = ".." not in text and bool(self.method or "," in text)
        parse_label = functools.partial(parse_indexer_label, _read_labels(references, dim), exact=is_exact)
        indexer = _parse_indexer(text, parse_label)
        return references.sel({dim: indexer}, method=None if isinstance(indexer, slice) else self.method)

    def _make_series(self, references: "References") -> "References":
        """Apply --forecast."""
        name, _, value = (self.forecast or "").partition("=")
        form = f"{name}=" if value else name
        if form not in _SERIES_METHODS:
            raise UsageError(
                f"--forecast takes latest, best, best=MIN_LEAD, lead=24h or valid=TIME, not {self.forecast}.",
                facts={"option": "forecast"},
            )
        forecast = references.forecast(self.run, self.lead, lead_unit=self.lead_unit)
        make_series: Callable[..., References] = getattr(forecast, _SERIES_METHODS[form])
        return make_series(value) if value else make_series()


@contextmanager
def _advising_on_syntax(flag: str, dim: str, text: str) -> Iterator[None]:
    """Add the right syntax to the error of a selection that was written as in Python, or for several dimensions.

    Such text is not rejected beforehand, because a label may contain colons and equals signs.
    """
    try:
        yield
    except UsageError as error:
        selections = re.split(r",(?=[^,]*=)", f"{dim}={text}")
        corrected = " ".join(f"{flag} {_colons_to_dots(selection)}" for selection in selections)
        if len(selections) > 1:
            remedy = Remedy(f"Repeat the flag for each dimension: {corrected}")
        elif _colons_to_dots(text) != text:
            remedy = Remedy(f"Write a range as START..STOP or START..STOP..STEP: {corrected}")
        else:
            raise
        raise error.replace(remedies=[remedy, *error.remedies]) from None


def _colons_to_dots(text: str) -> str:
    """Rewrite a slice of Python's as a range of the command's. The colons within a time of day stay.

    >>> _colons_to_dots("::-1"), _colons_to_dots("2024-01-01T06:30:2024-01-02T06:30")
    ('....-1', '2024-01-01T06:30..2024-01-02T06:30')
    """
    has_dates = re.search(r"\d{4}-\d\d", text)
    separator = r":(?!\d\d(?!\d))" if has_dates else ":"
    return re.sub(separator, "..", text)


def _parse_indexer(text: str, parse: Callable[[str], Any]) -> Any:
    """Parse a single value, a list A,B or a range START..STOP[..STEP]. `parse` reads one label or position."""
    if ".." in text:
        start, stop, *step = (part.strip() for part in text.split("..", 2))
        return slice(
            parse(start) if start else None,
            parse(stop) if stop else None,
            _parse_position(step[0]) if step else None,
        )
    if "," in text:
        return [parse(entry.strip()) for entry in text.split(",") if entry.strip()]
    return parse(text)


def _parse_position(text: str) -> int:
    """Parse a position or the step of a range."""
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"a position or a step is a whole number, not {text!r}.") from None


def _read_labels(references: "References", name: str) -> "np.ndarray":
    """Return the labels of a dimension, or the values of another coordinate."""
    from virtualref.api.internal import dataset_source
    from virtualref.views.labels import labels_named

    return labels_named(dataset_source(references).view_context, name)


def _check_not_empty(before: "References", view: "References", dim: str, text: str) -> None:
    """Raise SelectionError if the selection `text` has left nothing along a dimension."""
    from virtualref.views.labels import format_labels

    if not _read_labels(view, dim).size and dim in view.info()["dims"]:
        labels = format_labels(_read_labels(before, dim))
        raise SelectionError(
            f"{dim}={text} selects nothing.",
            code="unknown-label",
            facts={"dimension": dim},
            remedies=[Remedy(f"Write a range in the order of the labels, which are {labels}.")],
        )


def _parse_selections(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """Split each value of --sel or --isel into a dimension and the text of its selection."""
    selections = parse_pairs(values, "DIM=LABEL, DIM=START..STOP or DIM=A,B")
    if len(selections) < len(values):
        raise click.BadParameter("it names a dimension twice. For several labels, write DIM=A,B")
    return selections


_options = flags.together(
    flags.name_list("--variables", help="Take only these variables, with their coordinates."),
    click.option(
        "--sel",
        multiple=True,
        callback=_parse_selections,
        metavar="DIM=LABELS",
        help="Select one label, a list A,B or a range START..STOP or START..STOP..STEP. The range includes both its "
        "ends. Repeat the flag for each dimension.",
    ),
    click.option(
        "--isel",
        multiple=True,
        callback=_parse_selections,
        metavar="DIM=POSITIONS",
        help="Select one position, a list A,B or a range START..STOP or START..STOP..STEP. As in Python, the range "
        "ends before STOP. Either end may be left out, so y=....-1 reverses y. Repeat the flag for each dimension.",
    ),
    click.option(
        "--method",
        type=click.Choice(["nearest", "pad", "backfill"]),
        help="How --sel finds a label that is not there. By default a label must match exactly.",
    ),
    click.option(
        "--forecast",
        metavar="SERIES",
        help="Make a series from forecast runs: latest for the newest complete run, best or best=MIN_LEAD for the best "
        "forecast of each time, lead=24h for one lead time, or valid=TIME for one valid time.",
    ),
    click.option("--run", metavar="DIM", help="The dimension of the runs, if --forecast finds more than one choice."),
    click.option("--lead", metavar="DIM", help="The dimension of the lead times, if --forecast cannot find it."),
    click.option("--lead-unit", metavar="UNIT", help="The unit of lead times that are bare numbers: d, h, min or s."),
)


def view_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command's function the flags that select a view, collected in its parameter `view`."""

    @functools.wraps(command)
    def with_view(**given: Any) -> Any:
        """Call the command with the view's flags collected in one object."""
        view = ViewFlags(**{field.name: given.pop(field.name) for field in fields(ViewFlags)})
        return command(view=view, **given)

    return _options(with_view)
