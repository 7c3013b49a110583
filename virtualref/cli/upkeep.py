"""The commands that tidy a catalog: drop, relocate and expire."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

import virtualref as vr
from virtualref.cli import flags
from virtualref.cli.output import say, say_json
from virtualref.errors import count


@click.command()
@flags.catalog
@click.option("--keep-last", type=int, metavar="N", help="Keep only the N highest labels that have data.")
@click.option(
    "--labels",
    multiple=True,
    metavar="[DIM=]LABEL",
    help="Drop this label. Without DIM, it is one of the first combine dimension.",
)
@click.option("--sources", multiple=True, metavar="URL", help="Drop this file, or the files of this folder or glob.")
@click.option("--before", metavar="LABEL", help="Drop the labels below this one, which itself stays.")
@click.option(
    "--older-than",
    metavar="DURATION",
    help="Drop the labels that lie further in the past than this, such as 30d (1m is one minute). "
    "The newest always stays.",
)
@click.option("--missing", is_flag=True, help="Drop the files that no longer exist.")
@flags.as_json
def drop(
    catalog: str,
    labels: tuple[str, ...],
    sources: tuple[str, ...],
    missing: bool,
    as_json: bool,
    storage_options: dict[str, Any] | None,
    catalog_options: dict[str, Any] | None,
    **criteria: Any,
) -> None:
    """Take labels or files out of a catalog.

    Give exactly one of --keep-last, --labels, --sources, --before, --older-than and --missing. The command makes a new
    version of CATALOG, and never deletes a source file. A later append still adds a new file with an old label.

    \b
        virtualref drop forecasts.vref --older-than 30d
    """
    opened = vr.Catalog(catalog, storage_options=storage_options, catalog_options=catalog_options)
    labels_by_dim = _group_labels_by_dim(labels, opened.settings.dims) if labels else None
    result = opened.drop(labels=labels_by_dim, sources=sources or None, missing=missing, **criteria)
    files = count(len(result.files), "file")
    if sources or missing:
        outcome = f"{files} dropped"
    elif result.files:
        outcome = f"dropped labels from {files}"  # a file stays in the dataset if it has other labels
    else:
        outcome = "no labels dropped"
    _report_change(result, outcome, as_json)
    if result.files and not as_json:
        say(_format_remainder(opened.info(result.version)))


def _format_remainder(info: Mapping[str, Any]) -> str:
    """Format the number of files and the range of labels that a drop has left, from the result of `Catalog.info`."""
    if not info["files"]:
        return "The dataset is empty."
    ranges = [f"{dim} from {labels['first']} to {labels['last']}" for dim, labels in info["labels"].items()]
    return f"The dataset has {count(info['files'], 'file')} left, with {' and '.join(ranges)}."


def _group_labels_by_dim(labels: Sequence[str], dims: Sequence[str]) -> dict[str, list[str]]:
    """Group the values of --labels by dimension. One that does not begin with DIM= belongs to the first."""
    by_dim: dict[str, list[str]] = {}
    for text in labels:
        dim, _, label = text.partition("=")
        if dim not in dims or not label:
            dim = dims[0]
            label = text
        by_dim.setdefault(dim, []).append(label)
    return by_dim


@click.command()
@flags.catalog
@click.argument("old")
@click.argument("new")
@flags.as_json
def relocate(catalog: str, old: str, new: str, as_json: bool, **access: Any) -> None:
    """Record that source files have moved.

    OLD is the folder or URL prefix under which the files were, and NEW is the one under which they are now. Each file
    is checked at its new place. The command does not move any file itself.

    \b
        virtualref relocate weather.vref /data/weather s3://bucket/weather
    """
    result = vr.Catalog(catalog, **access).relocate(old, new)
    _report_change(result, f"{count(len(result.files), 'file')} relocated", as_json)


def _report_change(result: "vr.ChangeResult", outcome: str, as_json: bool) -> None:
    """Print the result of a drop or a relocation. `outcome` says in a few words what was done."""
    if as_json:
        say_json(result)
        return
    for url in result.restored:
        say(f"restored {url}")
    say(f"Version {result.version}: {outcome}.")


@click.command()
@flags.catalog
@click.option(
    "--older-than",
    default="30d",
    show_default=True,
    metavar="DURATION",
    help="How long ago a version must have been superseded by the next one.",
)
@flags.as_json
def expire(catalog: str, older_than: str, as_json: bool, **access: Any) -> None:
    """Delete the data of a catalog's old versions.

    The command also deletes whatever crashed writers left behind in CATALOG. It never touches the latest version or a
    source file. An expired version stays in the log, but cannot be opened.
    """
    result = vr.Catalog(catalog, **access).expire(older_than=older_than)
    if as_json:
        say_json(result)
    else:
        packs = f"{count(result.packs, 'pack')} ({result.nbytes} bytes)"
        say(f"Expired {count(len(result.versions), 'version')}, and deleted {packs}.")


COMMANDS = (drop, relocate, expire)
