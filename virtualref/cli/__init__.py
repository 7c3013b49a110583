"""The `virtualref` command. Its modules import the library late, so that `--help` answers at once."""

import logging
from typing import Any

import click

from virtualref.cli import building, serving, upkeep, writing
from virtualref.cli.output import say
from virtualref.errors import UsageError, VirtualRefError

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Turn expected errors into a message and an exit code."""
        try:
            return super().invoke(ctx)
        except VirtualRefError as error:
            say(f"Error: {error.for_command()}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            say("Interrupted. Nothing is left half-written: run the command again to finish.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="virtualref")
@click.option("-v", "--verbose", is_flag=True, help="Log what is being done.")
def main(verbose: bool) -> None:
    """Make a growing pile of HDF5/netCDF, GRIB or GeoTIFF files one xarray dataset, without copying them.

    \b
    The cron job is one line:
      virtualref append forecasts.vref 'incoming/*.nc'

    \b
    Exit codes: 0 done, or nothing new; 1 a file was refused or a check failed; 2 wrong usage.
    """
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("virtualref").setLevel(logging.INFO if verbose else logging.WARNING)


for _command in (*building.COMMANDS, *upkeep.COMMANDS, *writing.COMMANDS, *serving.COMMANDS):
    main.add_command(_command)
