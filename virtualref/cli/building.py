"""The commands that take data files: append and diff."""

from typing import TYPE_CHECKING, Any

import click

import virtualref as vr
from virtualref.cli import flags
from virtualref.cli.output import progress_bar, report, say

if TYPE_CHECKING:
    from virtualref.concat.append.result import AppendResult

_LISTED = 10


@click.command()
@flags.catalog
@click.argument("sources", nargs=-1, required=True)
@flags.combining
@click.option(
    "--on-conflict",
    type=click.Choice(["error", "skip", "replace"]),
    default="error",
    show_default=True,
    help="What to do with a label that another file holds.",
)
@click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default="skip",
    show_default=True,
    help="With raise, one bad file means that nothing is committed.",
)
@click.option("--min-age", metavar="DURATION", help="Leave files younger than this, such as 10m, for a later run.")
@click.option("--dry-run", is_flag=True, help="Decide everything, but write nothing.")
@click.option("--force", is_flag=True, help="Reconsider known files too, which restores dropped ones.")
@flags.as_json
def append(
    catalog: str, sources: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool, **options: Any
) -> None:
    """Add what is new in SOURCES to CATALOG, making it if need be.

    SOURCES are files, folders or quoted globs. The settings are remembered, so later runs need none.
    """
    with flags.scan_pool(workers, scheduler) as pool, progress_bar("file") as progress:
        result = vr.Catalog(catalog).append(list(sources), progress=progress, **pool, **options)
    report(result, lambda: _append_text(result, options["dry_run"]), as_json=as_json)
    for error in result.rejected.values():
        say(f"Rejected: {error}", err=True)
    if result.rejected:
        raise click.exceptions.Exit(1)


def _append_text(result: "AppendResult", dry_run: bool) -> str:
    lists = {**result.changes(), "waiting": result.waiting, "rejected": list(result.rejected)}
    lines = [f"{kind} {url}" for kind, urls in lists.items() if len(urls) <= _LISTED for url in urls]
    counts = ", ".join(f"{len(urls)} {kind}" for kind, urls in {**lists, "unchanged": result.unchanged}.items() if urls)
    state = "No catalog yet" if result.version is None else f"Version {result.version}"
    summary = counts if result.changes() else "nothing new" + (f" ({counts})" if counts else "")
    return "\n".join([*lines, f"{'Dry run, nothing written' if dry_run else state}: {summary}."])


@click.command()
@click.argument("files", nargs=-1, required=True)
@flags.combining
@flags.storage
@flags.as_json
def diff(files: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool, **options: Any) -> None:
    """Show at which of FILES the layout changes, and how.

    Exits with 1 if a file could not be combined with the others.
    """
    with flags.scan_pool(workers, scheduler) as pool:
        drift = vr.diff(list(files), **pool, **options)
    report(drift.to_dict(), lambda: str(drift), as_json=as_json)
    if drift.refused:
        raise click.exceptions.Exit(1)


COMMANDS = (append, diff)
