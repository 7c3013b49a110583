"""Flags that several commands share. Each arrives in the command as the Python keyword of the same name."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from virtualref.errors import UsageError, explain

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_ALWAYS_TEXT = re.compile("key|secret|token|pass|user|name|profile|project")


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _names(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",") if name.strip()] or None


def pairs(values: Sequence[str], form: str) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter(f"it takes {form}")  # without the value, which may be a secret
    return dict(value.split("=", 1) for value in values)


def _options(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, Any] | None:
    """Values are JSON where they can be, so that anon=true and client_kwargs={...} work. s3.anon=true nests."""
    options: dict[str, Any] = {}
    for key, text in pairs(values, "KEY=VALUE").items():
        try:
            value = json.loads({"True": "true", "False": "false"}.get(text, text))
        except ValueError:
            value = text
        *outer, name = key.split(".")
        into = options
        for part in outer:
            if not isinstance(into := into.setdefault(part, {}), dict):
                raise click.BadParameter(f"{part} is given both as a value and as a group of options")
        is_text = _ALWAYS_TEXT.search(name) or {"headers", "params"} & {*outer}
        value = text if is_text and not isinstance(value, dict | bool) else value
        into[name] = into[name] | value if isinstance(value, dict) and isinstance(into.get(name), dict) else value
    return options or None


def _prefixes(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str] | None:
    return pairs(values, "OLD=NEW") or None


def _label(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> str | dict[str, str] | None:
    if len(values) == 1 and not re.match(r"[^:]+=", values[0]):
        return values[0]
    return pairs(values, "DIM=LABEL when it is given more than once") or None


def lengths(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, int] | None:
    given = pairs(_names(ctx, param, values) or (), "DIM=LENGTH")
    if not all(re.fullmatch("-?[0-9]+", length) for length in given.values()):
        raise click.BadParameter("each LENGTH is a whole number")
    return {dim: int(length) for dim, length in given.items()} or None


def _mapping(
    form: str, parse: Callable[[str], Any] = str
) -> Callable[[click.Context, click.Parameter, Sequence[str]], dict[str, Any] | None]:
    def callback(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, Any] | None:
        items = [item for value in values for item in re.split(r",(?=[^,]*=)", value)]
        try:
            found = [(key.strip(), parse(text.strip())) for key, text in (item.split("=", 1) for item in items)]
        except ValueError:
            raise click.BadParameter(f"it takes {form}") from None
        if any(value != dict(found)[key] for key, value in found):
            raise click.BadParameter("it gives one name two values")
        return dict(found) or None

    return callback


def _attrs(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, dict[str, Any]] | None:
    if not values:
        return None
    from virtualref.errors.flags import parse_attribute

    found: dict[str, dict[str, Any]] = {}
    for key, text in pairs(values, "VARIABLE:NAME=VALUE").items():
        path, colon, name = key.rpartition(":")
        if not colon:
            raise click.BadParameter("it takes VARIABLE:NAME=VALUE, or :NAME=VALUE for a global attribute")
        found.setdefault(path, {})[name] = parse_attribute(name, text)
    return found


def _keyed_setting(flag: str, form: str, text: str, parse: Callable[[str], Any] = str) -> Decorator:
    return click.option(flag, multiple=True, metavar=form, callback=_mapping(form, parse), help=text)


name_list = partial(click.option, multiple=True, metavar="NAME", callback=_names)


_keyed = partial(click.option, multiple=True, metavar="KEY=VALUE", callback=_options)
as_json = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
version = click.option("--version", type=int, help="A version of the catalog; by default the latest.")
storage = _keyed(
    "--storage-option", "storage_options", help="Passed to fsspec. PROTOCOL.KEY=VALUE is for one protocol."
)
_OWN_OPTIONS = "Passed to fsspec for the catalog, in place of the storage options."
access = together(storage, _keyed("--catalog-option", "catalog_options", help=_OWN_OPTIONS))
catalog = together(click.argument("catalog"), access)
chunk_lengths = click.option(
    "--chunks", multiple=True, metavar="DIM=LENGTH", callback=lengths, help="-1 is the whole dimension."
)
allow = click.option(
    "--allow",
    multiple=True,
    metavar="PREFIX",
    callback=lambda ctx, param, values: list(values) or None,
    help="Where remote references may point, besides their own bucket or host.",
)
reaching = together(
    allow,
    click.option(
        "--remap", multiple=True, metavar="OLD=NEW", callback=_prefixes, help="Reach the data under another prefix."
    ),
)
loading = together(catalog, version, reaching)
scanning = together(
    name_list("--drop-variables", "--drop-variable", "drop_variables", help="Variables to leave out."),
    click.option("--group", help="Take only this group; by default the whole tree."),
    click.option(
        "--on-unsupported",
        type=click.Choice(["raise", "skip"]),
        help="What to do with a dataset that cannot be represented.  [default: raise]",
    ),
)
combining = together(
    name_list("--dim", help="The growing dimension; repeat it for several.  [default: release]"),
    click.option(
        "--label",
        multiple=True,
        callback=_label,
        help="Where a file's position comes from: var:NAME[:FORMAT], attr:PATH[+PATH][:FORMAT], since:NAME, "
        "name:fc_%Y%m%d%H, regex:PATTERN, number:PATTERN, hours:PATTERN or index. With several dimensions, DIM=LABEL.",
    ),
    name_list("--expand", help="Variables that change from file to file, and so gain the dimension."),
    name_list("--identical", help="Variables to take from the first file unchecked."),
    name_list("--ragged", help="Dimensions whose length may differ between files."),
    click.option("--tolerance", type=float, help="By how much static float variables may differ."),
    click.option(
        "--prefer",
        multiple=True,
        metavar="RULE",
        callback=lambda ctx, param, values: list(values) or None,
        help="Which of two files wins a label: not:GLOB or highest:PATTERN. Repeat it for rules to try in order.",
    ),
    scanning,
    _keyed_setting("--dim-names", "NAME=DIM,DIM", "Name the axes of a dataset.", lambda text: text.split(",")),
    _keyed_setting("--rename", "OLD=NEW", "Rename a variable or a dimension."),
    _keyed_setting("--isel", "DIM=POSITION", "Take one position, and drop the dimension.", int),
    click.option(
        "--set-attrs",
        multiple=True,
        metavar="VARIABLE:NAME=VALUE",
        callback=_attrs,
        help="Set an attribute before decoding. null removes it, and attr:PATH takes each file's own from there.",
    ),
    _keyed_setting("--promote", "NAME=PATH", "Make a variable of each file's attribute."),
    click.option("--workers", type=click.IntRange(1), help="How many processes scan; 1 means the command's own."),
    click.option("--scheduler", metavar="ADDRESS", help="Scan on this dask.distributed cluster."),
)


@contextmanager
def scan_pool(workers: int | None, scheduler: str | None) -> Iterator[dict[str, Any]]:
    """The keywords that say where to scan. By default that is other processes, so that no file can crash the job."""
    if scheduler is None:
        from virtualref.read.threads import cpu_count

        yield {"workers": workers or max(cpu_count(), 2)}
        return
    if workers is not None:
        raise UsageError("pass either --workers or --scheduler")
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs dask: install virtualref with its [dask] extra") from None
    try:
        client = Client(scheduler, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the dask scheduler at {scheduler}: {explain(error)}") from error
    with client:
        yield {"executor": client.get_executor(pure=False)}
