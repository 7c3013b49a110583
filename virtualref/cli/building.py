"""The commands that take data files: append, configure, suggest and diff."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

import virtualref as vr
from virtualref.cli import flags
from virtualref.cli.output import progress_bar, report, say
from virtualref.errors import AmbiguityError, UsageError, count

if TYPE_CHECKING:
    from virtualref.update.result import AppendResult

_LISTED = 10
_on_conflict = click.option(
    "--on-conflict",
    type=click.Choice(["error", "skip", "replace"]),
    default="error",
    show_default=True,
    help="What to do with a label that another file holds.",
)


def _settings(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str]:
    from virtualref.table.keywords import FIXED, CombineOptions

    names = [name.strip().lstrip("-").replace("-", "_") for value in values for name in value.split(",")]
    known = [name for name in CombineOptions.__annotations__ if name not in FIXED]
    if set(names) - set(known):
        raise click.BadParameter(f"it takes {', '.join(known)}")
    return names


@click.command()
@flags.catalog
@click.argument("sources", nargs=-1, required=True)
@flags.combining
@_on_conflict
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
    from virtualref.update.rejections import by_cause, for_all

    with flags.scan_pool(workers, scheduler) as pool, progress_bar("file") as progress:
        result = vr.Catalog(catalog).append(list(sources), progress=progress, **pool, **options)
    report(result, lambda: _append_text(result, options["dry_run"]), as_json=as_json)
    for notice in result.notices if not as_json else ():
        say(f"Notice: {notice}.")
    messages = [for_all(result.rejected[urls[0]], urls) for urls in by_cause(result.rejected)]
    for message in dict.fromkeys(messages):  # two files that refuse each other share one
        say(f"Rejected: {message}", err=True)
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
@flags.catalog
@flags.combining
@click.option(
    "--unset", multiple=True, metavar="SETTING", callback=_settings, help="Take a setting back, such as expand."
)
@click.option("--dry-run", is_flag=True, help="Check everything, but write nothing.")
@flags.as_json
def configure(
    catalog: str, unset: list[str], workers: int | None, scheduler: str | None, as_json: bool, **options: Any
) -> None:
    """Replace settings of CATALOG, as one new version.

    Each setting that is given takes the place of the whole of the old one. Files are scanned again where need be, and
    nothing changes unless all fit. --dim, --label and --group cannot change.
    """
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if both := given.keys() & unset:
        raise UsageError(f"{min(both)} is both given and unset. What is given replaces all of a setting")
    opened = vr.Catalog(catalog, **{name: given.pop(name, None) for name in ("storage_options", "catalog_options")})
    before = opened.settings
    given = given | dict.fromkeys(unset)
    with flags.scan_pool(workers, scheduler) as pool, progress_bar("file") as progress:
        change = opened.configure(progress=progress, **pool, **given)
    settings = before.replace({name: value for name, value in given.items() if name != "dry_run"})
    state = "Dry run, nothing written" if options["dry_run"] else f"Version {change.version}"
    done = f"{count(len(change.files), 'file')} scanned again" if settings != before else "nothing to change"
    report(change, lambda: f"{state}: {done}.\nSettings: {_as_line(settings)}", as_json=as_json)


def _as_line(settings: Mapping[str, Any]) -> str:
    from virtualref.errors.flags import as_flags

    return shlex.join(as_flags({name: value for name, value in settings.items() if value != "raise"}))


@click.command()
@click.argument("files", nargs=-1, required=True)
@flags.combining
@_on_conflict
@flags.storage
@flags.as_json
def suggest(files: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool, **options: Any) -> None:
    """Find and try the settings under which FILES combine with nothing lost, and print the append line.

    Settings that are given are kept. Exits with 1, and names the choices, if there are no such settings, or
    if the files can be labelled in several ways.
    """
    with flags.scan_pool(workers, scheduler) as pool:
        try:
            plan = vr.suggest(list(files), **pool, **options)
        except AmbiguityError as error:
            if as_json:
                report({"suggestions": [each.to_dict() for each in error.suggestions]}, str, as_json=True)
            raise
    report(plan.to_dict(), plan.for_command, as_json=as_json)


@click.command()
@click.argument("files", nargs=-1, required=True)
@flags.combining
@flags.storage
@flags.as_json
def diff(files: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool, **options: Any) -> None:
    """Show at which of FILES the layout or the attributes change, and how.

    Exits with 1 if a file could not be combined with the others.
    """
    with flags.scan_pool(workers, scheduler) as pool:
        drift = vr.diff(list(files), **pool, **options)
    report(drift.to_dict(), drift.for_command, as_json=as_json)
    if drift.refused:
        raise click.exceptions.Exit(1)


COMMANDS = (append, configure, suggest, diff)
