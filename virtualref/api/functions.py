"""`scan`, `combine` and `diff`."""

from concurrent.futures import Executor
from typing import Literal, Unpack

from virtualref.api.inputs import Sources, combined, first_settings, make_intake, source_list, storage_for
from virtualref.api.references import References
from virtualref.concat.append.phony import PhonyNames
from virtualref.concat.diff import Drift, changes_between, guess_settings
from virtualref.concat.settings import (
    CombineOptions,
    Names,
    OnConflict,
    Settings,
    check_choice,
    parse_group,
    parse_names,
)
from virtualref.concat.table import FileTable
from virtualref.concat.template import Template
from virtualref.errors import UsageError
from virtualref.formats import ScanOptions, reader_for, scan_file
from virtualref.model.source import Scope
from virtualref.storage import Options, Storage, urls


def scan(
    path: urls.PathLike,
    *,
    group: str | None = None,
    drop_variables: Names = None,
    on_unsupported: Literal["raise", "skip"] = "raise",
    storage_options: Options = None,
) -> References:
    """Index one file.

    Parameters
    ----------
    path
        An HDF5, netCDF or ``.npy`` file or a Zarr store, as a path or any fsspec URL.
    group
        Take only this group, with those below it. By default the whole tree is taken.
    drop_variables
        Variables to leave out, by name or by path.
    on_unsupported
        What to do with a dataset that cannot be represented. `References.skipped` lists those skipped.
    storage_options
        Passed to fsspec.

    Raises
    ------
    ScanError
        If the file is missing, damaged or of another format.
    """
    check_choice("on_unsupported", on_unsupported, ("raise", "skip"))
    storage = Storage(storage_options)
    options = ScanOptions(Scope(parse_group(group), parse_names(drop_variables)), on_unsupported)
    return References(scan_file(urls.normalize(path), storage, options), storage)


def combine(
    sources: Sources,
    *,
    on_conflict: OnConflict = "error",
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: Options = None,
    **settings: Unpack[CombineOptions],
) -> References:
    """Make one dataset of many files, placed by label.

    Parameters
    ----------
    sources
        A glob, a folder, a path, `References` or Kerchunk references, or a list of any of them.
    dim : str or list of str, default "release"
        The growing dimension, or several.
    label : str, callable or dict by dimension, optional
        Where a file's position comes from: ``"var:NAME"``, ``"attr:NAME"``, ``"attr:NAME:%Y%m%d"``,
        ``"name:fc_%Y%m%d%H"``, ``"regex:run(\\d+)"``, ``"index"`` or a function of the URL. By default it is
        the variable named like `dim`, else that global attribute, else the index.
    expand : list of str, optional
        Variables without `dim` that change from file to file, and so gain it.
    identical : list of str, optional
        Variables without `dim` to take from the first file unchecked.
    ragged : list of str, optional
        Other dimensions whose length may differ. Shorter files are padded with missing values.
    drop_variables, group, on_unsupported
        As for `scan`.
    on_conflict
        What to do with a label that another file holds. With ``"replace"``, the last file given wins.
    workers
        How many processes scan; 1 means this process. By default, one for each core if there are many files.
    executor
        Scan on this `concurrent.futures.Executor` instead.
    storage_options
        Passed to fsspec.

    Raises
    ------
    ScanError, CombineError
        For the first file that cannot be read, or cannot be combined exactly.
    """
    listed = source_list(sources)
    storage = storage_for(listed, storage_options)
    return combined(None, listed, storage, settings, on_conflict=on_conflict, workers=workers, executor=executor)


def diff(
    sources: Sources,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: Options = None,
    **settings: Unpack[CombineOptions],
) -> Drift:
    """Report at which files the layout changes and how, and which files `combine` would refuse.

    Takes the arguments of `combine`. Without `dim`, it tries "release", else the files' time dimension.
    """
    listed = source_list(sources)
    storage = storage_for(listed, storage_options)
    intake = make_intake(listed, storage, workers=workers, executor=executor)
    incoming, unreadable = intake.survey(first_settings(listed, settings))
    if not incoming:
        raise next(iter(unreadable.values()), UsageError("there is nothing to compare: the list of sources is empty"))
    names = PhonyNames(Template())
    scans = [names.matched(found.scan) for found in incoming]
    chosen = Settings.first(guess_settings(scans[0], settings))
    intake.items = [lambda _: incoming]
    refused = unreadable | intake.apply(FileTable(chosen), must_match=True)[1].rejected
    changes = list(changes_between(scans, chosen.dims, reader_for(storage)))
    return Drift(
        [found.source.url for found in scans], chosen.dim, changes, {url: str(why) for url, why in refused.items()}
    )
