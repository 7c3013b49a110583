"""The command that serves catalogs."""

import os
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import click

from virtualref.cli import flags, views
from virtualref.cli.output import say
from virtualref.errors import UsageError


@click.command()
@click.argument("catalogs", nargs=-1, required=True, metavar="CATALOG...")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--workers", default=1, show_default=True, type=click.IntRange(1), help="How many processes serve.")
@click.option("--root-path", default="", metavar="PREFIX", help="The path under which a proxy shows the server.")
@click.option("--cors", is_flag=True, help="Let scripts on any web site read.")
@click.option("--cors-origin", "origins", multiple=True, metavar="ORIGIN", help="Let scripts on this site read.")
@click.option("--unpinned", is_flag=True, help="Add latest.zarr and latest.dap, where a client may mix two versions.")
@click.option("--max-reply", default="500MB", show_default=True, metavar="SIZE", help="The largest OPeNDAP reply.")
@flags.chunk_lengths
@views.viewing
@flags.access
@flags.reaching
def serve(
    catalogs: tuple[str, ...], host: str, port: int, workers: int, origins: Any, view: views.ViewFlags, **options: Any
) -> None:
    """Serve each CATALOG as Zarr, through OPeNDAP and as a page. It is read-only, and has no accounts."""
    # Arrow's own allocator keeps memory for every thread that has used it. It reads this when it is imported.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from virtualref.server import app, process

    options["cors"] = options["cors"] or list(origins)
    make = partial(app, _by_name(catalogs), view=view.of if view else None, **options)
    application = make()  # so that what is wrong is said now
    stems = {name: catalog.latest().stem for name, catalog in application.state.published.items()}
    verbose = click.get_current_context().find_root().params["verbose"]
    with process.listen(host, port) as listener:
        base = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        for name, stem in stems.items():
            endings = {"page": "", "newest": "latest.json", "Zarr": f"{stem}.zarr", "OPeNDAP": f"{stem}.dap"}
            say("\n".join([name, *(f"  {what:9}{base}/{quote(name)}/{ending}" for what, ending in endings.items())]))
        with suppress(KeyboardInterrupt):
            process.run(make if workers > 1 else lambda: application, listener, workers, verbose)


def _by_name(catalogs: tuple[str, ...]) -> dict[str, str]:
    from virtualref.storage import urls

    named: dict[str, str] = {}
    for url in map(urls.normalize, catalogs):
        if named.setdefault(name := PurePosixPath(urls.file_name(url)).stem, url) != url:
            raise UsageError(f"{named[name]} and {url} would both be {name!r}. Serve one by a link of another name.")
    return named


COMMANDS = (serve,)
