"""The commands that write references or a copy."""

from typing import Any

import click

import virtualref as vr
from virtualref.cli import flags, views
from virtualref.cli.output import progress_bar, report, say
from virtualref.errors import UsageError, count

_FORMATS = {
    "json": "json",
    "parquet": "parquet",
    "parq": "parquet",
    "icechunk": "icechunk",
    "nc": "netcdf",
    "nc4": "netcdf",
}

exporting = flags.together(
    click.option(
        "--format",
        "kind",
        type=click.Choice(["json", "parquet", "icechunk", "netcdf"]),
        help="By default, what the output's name ends in.",
    ),
    click.option(
        "--chunks",
        type=click.Choice(["auto", "native", "file"]),
        default="auto",
        show_default=True,
        help="One reference for each stored chunk (native), or for each file and variable (file).",
    ),
    click.option("--zarr-format", type=click.IntRange(2, 3), help="Pin the Zarr format."),
    click.option("--record-size", type=click.IntRange(1), help="References in each parquet file."),
)
allowing_loss = click.option(
    "--allow-loss", is_flag=True, help="Delete values from an earlier copy even if their sources cannot be read."
)


def _kind(out: str, given: str | None) -> str | None:
    return given or ("json" if out == "-" else _FORMATS.get(out.rstrip("/").rpartition(".")[2].lower()))


def _export(references: "vr.References", out: str, storage_options: Any, kind: str | None, **given: Any) -> None:
    options = {name: value for name, value in given.items() if value is not None}
    if (kind := _kind(out, kind)) is None:
        way_out = "End it in .json, .parquet, .icechunk or .nc, or pass --format."
        raise UsageError(f"the name {out} does not say what to write. {way_out}")
    if kind == "netcdf":
        return _copy(references, out, storage_options, **options)
    if options.keys() & {"complevel", "max_memory", "allow_loss"}:
        raise UsageError("--allow-loss, --complevel and --max-memory are for netCDF, and references hold no data")
    from virtualref.api import exports
    from virtualref.api.internal import dataset_source

    if kind != "json" and options.pop("zarr_format", None) not in (None, 2 if kind == "parquet" else 3):
        raise UsageError(f"{kind} references cannot have --zarr-format {given['zarr_format']}")
    if ("record_size" in options and kind != "parquet") or (out == "-" and kind != "json"):
        raise UsageError("--record-size is for parquet, and only JSON can go to standard output")
    if out == "-":
        import ujson

        click.echo(ujson.dumps(references.to_dict(**options), escape_forward_slashes=False))
        return None
    readers = getattr(exports, f"to_{kind}")(
        dataset_source(references), out, storage_options=storage_options, **options
    )
    return say(" ".join([f"Wrote {out}.", *readers]))


def _copy(references: "vr.References", out: str, storage_options: Any, chunks: str, **options: Any) -> None:
    if out == "-" or chunks != "auto" or options.keys() & {"zarr_format", "record_size"}:
        raise UsageError("netCDF takes no --chunks, --zarr-format or --record-size, and cannot go to standard output")
    with progress_bar("chunk") as progress:
        references.to_netcdf(out, progress=progress, storage_options=storage_options, **options)
    say(f"Wrote {out}. It is a copy, which any netCDF reader and GDAL can read.")


@click.command()
@click.argument("file")
@click.argument("out", required=False)
@click.option("-o", "--output", "--out", "output", metavar="OUT", help="The same as the OUT argument.")
@flags.scanning
@exporting
@flags.storage
def scan(file: str, out: str | None, output: str | None, on_unsupported: Any, **options: Any) -> None:
    """Write the references of one FILE to OUT, or as JSON to standard output."""
    if _kind(out or output or "-", options["kind"]) == "netcdf":  # as `scan *.nc` would overwrite its second file
        raise UsageError("scan takes one FILE, and writes references. For a netCDF copy, append and then export.")
    scope = {name: options.pop(name) for name in ("group", "drop_variables")}
    references = vr.scan(
        file, on_unsupported=on_unsupported or "raise", storage_options=options["storage_options"], **scope
    )
    for path, reason in references.skipped.items():
        say(f"Skipped {path!r}, since {reason}.", err=True)
    _export(references, out or output or "-", **options)


@click.command()
@flags.loading
@click.argument("out")
@views.viewing
@exporting
@click.option("--complevel", type=click.IntRange(0, 9), help="Of deflate in netCDF; 0 is none.  [default: 4]")
@click.option("--max-memory", metavar="SIZE", help="The most memory to use for netCDF.  [default: 1GB]")
@allowing_loss
def export(catalog: str, out: str, view: views.ViewFlags, allow_loss: bool, **loading: Any) -> None:
    """Write CATALOG as Kerchunk JSON, Kerchunk parquet, an Icechunk repository or a netCDF copy."""
    given = {
        name: loading.pop(name) for name in ("kind", "chunks", "zarr_format", "record_size", "complevel", "max_memory")
    }
    if allow_loss:
        given["allow_loss"] = True
    _export(
        view.of(vr.load(catalog, **loading)), out, loading["catalog_options"] or loading["storage_options"], **given
    )


@click.command()
@flags.loading
@click.argument("out")
@views.viewing
@flags.chunk_lengths
@click.option("--shards", multiple=True, metavar="DIM=LENGTH", callback=flags.lengths, help="A multiple of the chunks.")
@click.option("--compressor", default="zstd", show_default=True, help="Its name, or none.")
@click.option("--max-memory", default="1GB", show_default=True, metavar="SIZE", help="The most memory to use.")
@allowing_loss
@flags.as_json
def materialize(
    catalog: str,
    out: str,
    chunks: Any,
    shards: Any,
    compressor: str,
    max_memory: str,
    allow_loss: bool,
    view: views.ViewFlags,
    as_json: bool,
    **loading: Any,
) -> None:
    """Write a real Zarr v3 copy of CATALOG to OUT, or bring an earlier copy up to date."""
    layout = {"chunks": chunks, "shards": shards, "compressor": None if compressor.lower() == "none" else compressor}
    with progress_bar("shard") as progress:
        references = view.of(vr.load(catalog, **loading))
        result = references.materialize(out, max_memory=max_memory, progress=progress, allow_loss=allow_loss, **layout)
    report(result, lambda: f"Wrote {count(result.written, 'shard')} to {out}, and kept {result.kept}.", as_json=as_json)


COMMANDS = (scan, export, materialize)
