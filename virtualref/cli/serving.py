"""The command that serves catalogs over HTTP."""

import os
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import click

from virtualref.cli import flags, views
from virtualref.cli.output import say
from virtualref.errors import Remedy, UsageError


@click.command()
@click.argument("catalogs", nargs=-1, required=True, metavar="CATALOG...")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on.")
@click.option(
    "--port",
    default=8000,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="The port to listen on. With 0, a free port is chosen.",
)
@click.option(
    "--workers", default=1, show_default=True, type=click.IntRange(1), help="The number of processes that serve."
)
@click.option("--root-path", default="", metavar="PREFIX", help="The path under which a proxy presents the server.")
@click.option("--cors", is_flag=True, help="Let scripts on any web site read the data.")
@click.option(
    "--cors-origin", "cors_origins", multiple=True, metavar="ORIGIN", help="Let scripts on this web site read the data."
)
@click.option(
    "--unpinned",
    is_flag=True,
    help="Also serve latest.zarr and latest.dap, which follow the latest version. A client of those may mix the values "
    "of two versions.",
)
@click.option(
    "--max-reply", default="500MB", show_default=True, metavar="SIZE", help="The size of the largest OPeNDAP reply."
)
@flags.chunk_lengths
@views.view_flags
@flags.access
@flags.allow_and_remap
def serve(
    catalogs: tuple[str, ...],
    host: str,
    port: int,
    workers: int,
    cors: bool,
    cors_origins: tuple[str, ...],
    view: views.ViewFlags,
    **options: Any,
) -> None:
    """Serve catalogs over HTTP.

    Each CATALOG is served as Zarr, through OPeNDAP and as a web page, under its name without the ending. Clients need
    neither virtualref nor access to the source files. The server is read-only and has no accounts, so anyone who can
    reach it can read the data.

    \b
        virtualref serve weather.vref --port 8080
    """
    # Arrow's own allocator keeps memory for every thread that has used it. Arrow reads this when it is imported.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from virtualref.server import app, process

    make_app = partial(
        app, _name_catalogs(catalogs), view=view.apply if view else None, cors=cors or list(cors_origins), **options
    )
    application = make_app()  # so that any error is reported before the server starts
    stems = {name: catalog.latest().stem for name, catalog in application.state.published.items()}
    verbose = click.get_current_context().find_root().params["verbose"]
    with process.listen(host, port) as listener:
        url_host = f"[{host}]" if ":" in host else host  # an IPv6 address goes in brackets
        server_url = f"http://{url_host}:{listener.getsockname()[1]}"
        for name, stem in stems.items():
            say(_format_addresses(server_url, name, stem))
        with suppress(KeyboardInterrupt):
            # Several workers each make their own application. A single one uses the one that exists.
            process.run(make_app if workers > 1 else lambda: application, listener, workers, verbose)


def _format_addresses(server_url: str, name: str, stem: str) -> str:
    """Format a catalog's name, and the URLs under which it is served. `stem` names its latest version."""
    endings = {"page": "", "newest": "latest.json", "Zarr": f"{stem}.zarr", "OPeNDAP": f"{stem}.dap"}
    lines = [f"  {purpose:9}{server_url}/{quote(name)}/{ending}" for purpose, ending in endings.items()]
    return "\n".join([name, *lines])


def _name_catalogs(catalogs: tuple[str, ...]) -> dict[str, str]:
    """Return the catalogs' URLs by the names under which they are served. Raise UsageError if two share a name."""
    from virtualref.storage import urls

    urls_by_name: dict[str, str] = {}
    for url in map(urls.normalize, catalogs):
        name = PurePosixPath(urls.file_name(url)).stem
        other_url = urls_by_name.setdefault(name, url)
        if other_url != url:
            raise UsageError(
                f"{other_url} and {url} would both be served as {name!r}.",
                facts={"url": url, "other_url": other_url},
                remedies=[Remedy("Serve one of them through a link with another name.")],
            )
    return urls_by_name


COMMANDS = (serve,)
