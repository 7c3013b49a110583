"""The `virtualref` command. Its modules import the library late, so that `--help` answers at once."""

import logging
from typing import Any

import click

from virtualref.cli import building, inspecting, serving, upkeep, writing
from virtualref.cli.output import CommandLogFormatter, say
from virtualref.errors import UsageError, VirtualRefError

FAILED = 1
WRONG_USAGE = 2
INTERRUPTED = 130


class _Commands(click.Group):
    """The group of all the subcommands."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run a subcommand, and turn an expected error into a message and an exit code."""
        try:
            return super().invoke(ctx)
        except VirtualRefError as error:
            say(f"Error: {error.for_command()}", err=True)
            ctx.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)
        except KeyboardInterrupt:
            say("Interrupted. Nothing is left half-written: run the command again to finish.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="virtualref")
@click.option("-v", "--verbose", is_flag=True, help="Log what the command is doing.")
def main(verbose: bool) -> None:
    """Make a growing pile of HDF5/netCDF, GRIB or GeoTIFF files one xarray dataset, without copying them.

    One command creates a catalog and keeps it up to date, so you can run it from cron:

    \b
        virtualref append weather.vref 'weather/*.nc' --dim time

    The exit code is 0 if the command succeeded or had nothing to do, 1 if a file was rejected or a check failed, and 2
    if the command was used incorrectly.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(CommandLogFormatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("virtualref").setLevel(logging.INFO if verbose else logging.WARNING)


for _module in (building, inspecting, upkeep, writing, serving):
    for _command in _module.COMMANDS:
        main.add_command(_command)
