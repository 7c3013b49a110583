"""The commands that look at a catalog or tidy it."""

from typing import TYPE_CHECKING, Any

import click

import virtualref as vr
from virtualref.cli import flags, views
from virtualref.cli.output import progress_bar, report
from virtualref.errors import count

if TYPE_CHECKING:
    from virtualref.api.summary import Summary
    from virtualref.catalog.change_result import ChangeResult
    from virtualref.catalog.expiry import Commit

_MOST_LAYOUTS_LISTED = 50


@click.command()
@flags.loading
@views.viewing
@flags.as_json
def info(
    catalog: str, version: int | None, allow: Any, remap: Any, view: views.ViewFlags, as_json: bool, **access: Any
) -> None:
    """Show dimensions, variables, the label range, and each layout with its file count."""
    from virtualref.sources.discovery import names_references

    if view or (names_references(catalog) and not catalog.endswith(".vref")):
        references = view.of(vr.load(catalog, version=version, allow=allow, remap=remap, **access))
        title = catalog
        extra = {}
        from virtualref.api.internal import dataset_source

        summary = dataset_source(references).summary()
    else:  # which touches no source, and so needs no --allow
        opened = vr.Catalog(catalog, **access)
        from virtualref.api.internal import catalog_summary

        number, summary = catalog_summary(opened, version)
        title = f"{opened.url}, version {number}"
        extra = {"catalog": opened.url, "version": number}
    report({**extra, **summary.to_dict()}, lambda: _format_summary(summary, title), as_json=as_json)


@click.command()
@flags.catalog
@flags.as_json
def log(catalog: str, as_json: bool, **access: Any) -> None:
    """List the versions, oldest first: when each was made, and with which files."""
    history = vr.Catalog(catalog, **access).history()
    report(history, lambda: "\n".join(map(_commit_text, history)), as_json=as_json)


def _commit_text(commit: "Commit") -> str:
    counts = ", ".join(f"{number} {kind}" for kind, number in commit.counts.items()) or "no files"
    heading = f"version {commit.version}  {commit.time:%Y-%m-%d %H:%M:%S} UTC  {commit.operation}: {counts}"
    files = [f"  {kind} {url}" for kind, urls in commit.files.items() for url in urls]
    return "\n".join([heading + (" (expired)" if commit.expired else ""), *files])


@click.command()
@flags.catalog
@click.option("--deep", is_flag=True, help="Also check each checksum, and decode every chunk.")
@flags.allow
@flags.as_json
def verify(catalog: str, deep: bool, allow: Any, as_json: bool, **access: Any) -> None:
    """Check that every source is still as recorded. Exits with 1 if one is not."""
    with progress_bar("file") as progress:
        result = vr.Catalog(catalog, **access).verify(deep=deep, allow=allow, progress=progress)
    lines = [
        *map(str, result.problems.values()),
        *(f"{url} has a new stamp; append it again" for url in result.restamped),
    ]
    verdict = f"Checked {count(result.checked, 'file')}: {count(len(result.problems), 'problem')}."
    report(result, lambda: "\n".join([*lines, verdict]), as_json=as_json)
    if result.problems:
        raise click.exceptions.Exit(1)


@click.command()
@flags.catalog
@click.option("--every", metavar="SPACING", help="Of the releases, such as 6h; by default the usual one.")
@click.option("--max-age", metavar="DURATION", help="The longest that the newest label may lie in the past.")
@click.option("--since", metavar="LABEL|DURATION", help="Look only from this label on, or so far back from the newest.")
@flags.allow
@flags.as_json
def status(catalog: str, every: Any, max_age: Any, since: Any, allow: Any, as_json: bool, **access: Any) -> None:
    """Show the recent releases against their fields.

    Exits with 1 if one is late, missing or incomplete, or if a file is gone or has changed.
    """
    result = vr.Catalog(catalog, **access).status(every=every, max_age=max_age, since=since, allow=allow)
    report(result.to_dict(), lambda: str(result), as_json=as_json)
    if not result.ok:
        raise click.exceptions.Exit(1)


@click.command()
@flags.catalog
@click.option("--keep-last", type=int, metavar="N", help="Keep only the N highest labels that have data.")
@click.option("--labels", "--label", "labels", multiple=True, metavar="[DIM=]LABEL", help="Drop this label.")
@click.option("--sources", "--source", "sources", multiple=True, metavar="URL", help="Drop this file, folder or glob.")
@click.option("--before", metavar="LABEL", help="Drop the labels below this one.")
@click.option("--older-than", metavar="DURATION", help="Drop the labels that lie further in the past, such as 30d.")
@click.option("--missing", is_flag=True, help="Drop the files that no longer exist.")
@flags.as_json
def drop(catalog: str, labels: tuple[str, ...], sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Take releases out of CATALOG, by one criterion. No source file is touched."""
    opened = vr.Catalog(catalog, **{name: options.pop(name) for name in ("storage_options", "catalog_options")})
    by_dim: dict[str, list[str]] = {}
    dims = opened.settings.dims if labels else ()
    for label in labels:
        dim, _, value = label.partition("=")
        dim, value = (dim, value) if dim in dims and value else (dims[0], label)
        by_dim.setdefault(dim, []).append(value)
    _report_change(opened.drop(labels=by_dim or None, sources=sources or None, **options), "dropped", as_json)


@click.command()
@flags.catalog
@click.argument("old")
@click.argument("new")
@flags.as_json
def relocate(catalog: str, old: str, new: str, as_json: bool, **access: Any) -> None:
    """Record that the sources under the prefix OLD are now under NEW."""
    _report_change(vr.Catalog(catalog, **access).relocate(old, new), "relocated", as_json)


def _report_change(change: "ChangeResult", verb: str, as_json: bool) -> None:
    lines = [f"restored {url}" for url in change.restored]
    lines.append(f"Version {change.version}: {count(len(change.files), 'file')} {verb}.")
    report(change, lambda: "\n".join(lines), as_json=as_json)


@click.command()
@flags.catalog
@click.option(
    "--older-than",
    default="30d",
    show_default=True,
    metavar="DURATION",
    help="Counted from when a version was superseded.",
)
@flags.as_json
def expire(catalog: str, older_than: str, as_json: bool, **access: Any) -> None:
    """Free old versions, and what crashed writers left behind."""
    freed = vr.Catalog(catalog, **access).expire(older_than=older_than)
    packs = f"{count(freed.packs, 'pack')} ({freed.nbytes} bytes)"
    text = f"Expired {count(len(freed.versions), 'version')}, and deleted {packs}."
    report(freed, lambda: text, as_json=as_json)


def _format_summary(summary: "Summary", title: str) -> str:
    """Format a dataset's labels, dimensions and settings, and every variable with its storage layouts."""
    lines = summary.heading(title)
    lines.append("dims: " + ", ".join(f"{dim}={size}" for dim, size in summary.dims().items()))
    for name, value in (summary.settings or {}).items():
        if name == "label" and isinstance(value, dict):
            value = {dim: rule for dim, rule in value.items() if rule}
        is_default = not value or value == "raise"
        if not is_default:
            lines.append(f"{name}: {value}")
    for variable in summary.variables_to_show():
        lines.append(variable.headline())
        lines += [f"  {use}" for use in variable.layouts[:_MOST_LAYOUTS_LISTED]]
        if len(variable.layouts) > _MOST_LAYOUTS_LISTED:
            lines.append(f"  and {len(variable.layouts) - _MOST_LAYOUTS_LISTED} more layouts, which --json lists")
    return "\n".join(lines)


COMMANDS = (info, status, log, verify, drop, relocate, expire)
