"""The flags that make a view. They arrive in a command as one keyword, `view`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from virtualref.cli import flags
from virtualref.errors import SelectionError, UsageError

if TYPE_CHECKING:
    from virtualref import References


@dataclass(frozen=True)
class ViewFlags:
    variables: list[str] | None
    sel: dict[str, str]
    isel: dict[str, str]
    method: str | None
    forecast: str | None
    run: str | None
    lead: str | None
    lead_unit: str | None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def of(self, references: "References") -> "References":
        """Variables, then selections, then the forecast series, and then selections along what that has made."""
        if (self.run or self.lead or self.lead_unit) and not self.forecast:
            raise UsageError("--run, --lead and --lead-unit go with --forecast")
        if self.method and not self.sel:
            raise UsageError("--method goes with --sel")
        later = {"valid_time"} if self.forecast else set()
        references = references[self.variables] if self.variables else references
        references = self._selected(references, [dim for dim in {**self.sel, **self.isel} if dim not in later])
        return self._selected(self._series(references), later) if self.forecast else references

    def _selected(self, references: "References", dims: Sequence[str] | set[str]) -> "References":
        for dim in dims:
            if dim in self.sel:
                is_exact = ".." not in self.sel[dim] and bool(self.method or "," in self.sel[dim])
                key = _indexer(self.sel[dim], _label_type(references, dim, is_exact))
                method = None if isinstance(key, slice) else self.method
                references = _not_empty(references, references.sel({dim: key}, method=method), dim, self.sel[dim])
            if dim in self.isel:
                view = references.isel({dim: _indexer(self.isel[dim], _position)})
                references = _not_empty(references, view, dim, self.isel[dim])
        return references

    def _series(self, references: "References") -> "References":
        kind, _, value = (self.forecast or "").partition("=")
        if (kind, bool(value)) not in _SERIES:
            raise UsageError(
                f"--forecast takes latest, best, best=MIN_LEAD, lead=24h or valid=TIME, not {self.forecast}"
            )
        forecast = references.forecast(self.run, self.lead, lead_unit=self.lead_unit)
        return getattr(forecast, _SERIES[kind, bool(value)])(*[value] * bool(value))


_SERIES = {("latest", False): "latest", ("best", False): "best", ("best", True): "best"}
_SERIES |= {("lead", True): "at_lead", ("valid", True): "valid_at"}


def _indexer(text: str, parse: Callable[[str], Any]) -> Any:
    if ".." in text:
        start, stop, *step = (part.strip() for part in text.split("..", 2))
        return slice(*(parse(end) if end else None for end in (start, stop)), *map(_position, step))
    return [parse(item.strip()) for item in text.split(",") if item.strip()] if "," in text else parse(text)


def _position(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"a position or a step is a whole number, not {text!r}") from None


def _label_type(references: "References", name: str, exact: bool) -> Callable[[str], Any]:
    from virtualref.api.internal import dataset_source
    from virtualref.views.labels import labels_named, parse_indexer_label

    return functools.partial(
        parse_indexer_label, labels_named(dataset_source(references).view_context, name), exact=exact
    )


def _not_empty(before: "References", view: "References", dim: str, text: str) -> "References":
    from virtualref.api.internal import dataset_source
    from virtualref.views.labels import format_labels, labels_named

    if not len(labels_named(dataset_source(view).view_context, dim).ravel()) and dim in view.info()["dims"]:
        from virtualref.api.internal import dataset_source

        there = format_labels(labels_named(dataset_source(before).view_context, dim))
        raise SelectionError(f"{dim}={text} selects nothing. A range goes in the order of the labels: {there}.")
    return view


def _by_dim(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> Mapping[str, str]:
    found = flags.pairs(values, "DIM=LABEL, DIM=START..STOP or DIM=A,B")
    if len(found) < len(values):
        raise click.BadParameter("it names a dimension twice. For several labels, write DIM=A,B")
    return found


_keyed = functools.partial(click.option, multiple=True, callback=_by_dim)
_options = flags.together(
    flags.name_list("--variables", "--variable", "variables", help="Only these variables, with their coordinates."),
    _keyed("--sel", metavar="DIM=LABELS", help="One label, a list A,B or a range START..STOP that includes its end."),
    _keyed("--isel", metavar="DIM=POSITIONS", help="The same by position. A range ends before STOP, as in Python."),
    click.option("--method", type=click.Choice(["nearest", "pad", "backfill"]), help="For labels that are not there."),
    click.option("--forecast", metavar="SERIES", help="latest, best, best=MIN_LEAD, lead=24h or valid=TIME."),
    click.option("--run", metavar="DIM", help="The dimension of the runs, if there is a choice."),
    click.option("--lead", metavar="DIM", help="The dimension of the lead times, if there is a choice."),
    click.option("--lead-unit", metavar="UNIT", help="Such as h, for lead times that are bare numbers."),
)


def viewing(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def with_view(**given: Any) -> Any:
        view = ViewFlags(**{one.name: given.pop(one.name) for one in fields(ViewFlags)})
        return command(view=view, **given)

    return _options(with_view)
