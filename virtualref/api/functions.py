"""`scan`, `combine`, `load`, `suggest` and `diff`."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal, Unpack

from virtualref.advice.diff import Drift, changes_between, guess_settings
from virtualref.advice.suggest.run import Search
from virtualref.advice.suggest.sample import sample
from virtualref.advice.suggest.suggestion import Suggestion, command_for, only_one
from virtualref.advice.suggest.trial import TrialFiles
from virtualref.api.catalog import Catalog
from virtualref.api.dataset_sources import FileDatasetSource
from virtualref.api.inputs import Inputs, Sources
from virtualref.api.loading import load_dataset_source
from virtualref.api.references import References
from virtualref.errors import UsageError, check_choice
from virtualref.formats.format import ScanOptions
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan
from virtualref.storage import Options, Storage, urls
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.keywords import CombineOptions, Names, OnConflict, parse_group, parse_names
from virtualref.table.settings import Settings
from virtualref.update.append import append
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.describing.phony import PhonyNames
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.sources import Found, resolve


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
        An HDF5, netCDF, GRIB, GeoTIFF or ``.npy`` file, a plug-in's, or a Zarr store, as a path or any fsspec URL.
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

    Examples
    --------
    >>> xr.Dataset({"t": ("x", [1.5, 2.5])}).to_netcdf("a.nc")
    >>> vr.scan("a.nc").to_xarray().t.values
    array([1.5, 2.5])
    """
    check_choice("on_unsupported", on_unsupported, ("raise", "skip"))
    storage = Storage(storage_options)
    options = ScanOptions(Scope(parse_group(group), parse_names(drop_variables)), on_unsupported)
    return References(FileDatasetSource(storage, scan_file(urls.normalize(path), storage, options)))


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
        Where a file's position comes from: ``"var:NAME"`` or ``"attr:PATH"``, each perhaps with a format, as in
        ``"attr:what/date+what/time:%Y%m%d%H%M%S"``; ``"since:NAME"`` for lead times;
        ``"name:fc_%Y%m%d%H"``, ``"regex:run(\\d+)"``, ``"number:z([0-9.]+)m"``, ``"hours:f(\\d+)"``, ``"index"`` or
        a function of the URL. By default it is the variable named like `dim`, else that global attribute, else the
        index.
    expand : list of str, optional
        Variables without `dim` that change from file to file, and so gain it.
    identical : list of str, optional
        Variables without `dim` to take from the first file unchecked.
    ragged : list of str, optional
        Other dimensions whose length may differ. Shorter files are padded with missing values.
    tolerance : float, optional
        By how much static float variables may differ. The first file's are shown.
    drop_variables, group, on_unsupported
        As for `scan`.
    dim_names, rename, isel, set_attrs, promote : dict, optional
        Change each file first, in this order; all other settings use the new names. They are like
        ``{"data": ["azimuth", "range"]}``, ``{"2t": "t2m"}``, ``{"expver": 0}``, ``{"t2m": {"units": "K"}}`` and
        ``{"angle": "dataset1/where/elangle"}``. In `set_attrs`, None removes an attribute, and ``"attr:PATH"`` takes
        each file's own value from there.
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

    Examples
    --------
    >>> for run, dtype in ((2, "f4"), (1, "i2")):
    ...     xr.Dataset({"t": np.array(10 * run, dtype)}, attrs={"release": run}).to_netcdf(f"run{run}.nc")
    >>> vr.combine("run*.nc").to_xarray().t.to_series().to_dict()
    {1: 10.0, 2: 20.0}
    """
    inputs = Inputs(sources, None if storage_options is None else Storage(storage_options))
    return References(inputs.combined(None, settings, on_conflict, workers, executor))


def load(
    references: urls.PathLike | Mapping[str, Any] | References,
    *,
    version: int | None = None,
    allow: Iterable[urls.PathLike] | None = None,
    remap: Mapping[Any, urls.PathLike] | None = None,
    storage_options: Options = None,
    catalog_options: Options = None,
) -> References:
    """Open a catalog, or Kerchunk references.

    A file that may have changed since Kerchunk references were written is scanned when it is first read.

    Parameters
    ----------
    references
        A catalog's URL, or Kerchunk references as a dict or as the URL of a JSON file or a parquet folder.
    version
        A catalog's version; by default the latest.
    allow
        Prefixes that the references may point into. Without it, references loaded from a remote URL may
        point only into their own bucket or host.
    remap
        ``{old_prefix: new_prefix}``, for data that you reach by another URL than the writer did.
    storage_options
        Passed to fsspec, for the data and the references.
    catalog_options
        Passed to fsspec for the references instead.

    Raises
    ------
    CatalogError
        If there is nothing at the URL, a catalog is damaged, or the references point where they may not.
    ScanError
        If Kerchunk references are malformed, or the URL is that of a data file.

    Examples
    --------
    >>> xr.Dataset({"t": ("x", [1.5, 2.5])}).to_netcdf("a.nc")
    >>> vr.scan("a.nc").to_json("a.json")
    >>> vr.load("a.json").to_xarray().t.values
    array([1.5, 2.5])
    """
    options: dict[str, Any] = {"allow": allow, "remap": remap, "catalog_options": catalog_options}
    if isinstance(references, Catalog):
        return references.load(version, storage_options=storage_options, **options)
    if not isinstance(references, References):
        return References(load_dataset_source(references, version=version, storage_options=storage_options, **options))
    if version is not None or allow is not None or remap is not None:
        raise UsageError("version, allow and remap apply when references are loaded, and these already are")
    if storage_options is None:
        return references
    return References(replace(references._source, storage=Storage(storage_options)))


def load_or_scan(target: Any, **options: Any) -> References:
    """As `load`, but a data file is scanned."""
    is_url = isinstance(target, str | os.PathLike)
    return References(load_dataset_source(target, may_scan=True, **options)) if is_url else load(target, **options)


def suggest(
    sources: Sources,
    *,
    on_conflict: OnConflict = "error",
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: Options = None,
    **settings: Unpack[CombineOptions],
) -> Suggestion:
    """Find the settings under which files combine with nothing lost, and try them.

    Takes the arguments of `combine`, and keeps the settings that it is given. Of more than 200 files it looks at a
    sample, which the result describes.

    Raises
    ------
    CombineError
        With the choices, if the files are no series or need `identical`, `drop_variables` or `on_conflict`.
    AmbiguityError
        If the files can be labelled in several ways. Its `suggestions` has the result for each.

    Examples
    --------
    >>> for day in (1, 2):
    ...     xr.Dataset({"t": ("x", [1.5] * day)}).to_netcdf(f"obs_2024010{day}.nc")
    >>> print(vr.suggest("obs_*.nc").command)
    virtualref append archive.vref 'obs_*.nc' --dim time --label name:%Y%m%d --ragged x
    """
    check_choice("on_conflict", on_conflict, ("error", "skip", "replace"))
    inputs = Inputs(sources, None if storage_options is None else Storage(storage_options))
    given: Any = {name: value for name, value in settings.items() if value is not None}
    listing = dict(inputs.find(inputs.settings(given), must_match=True))
    files = [url for url, found in listing.items() if isinstance(found, Stamp)]
    passed_over = set(files) - set(sample(files))

    def find(chosen: Settings) -> list[Found]:
        found = listing.items() if len(files) == len(listing) else inputs.find(chosen, must_match=True)
        return [item for item in found if item[0] not in passed_over]

    def new_table(some: Any) -> FileTable:
        return FileTable(inputs.settings(some))

    with Scanner(inputs.storage, workers, executor) as scanner:
        policy = ConflictPolicy(on_conflict, inputs.mentions)
        outcomes = Search(TrialFiles(find, new_table, files, scanner, policy), given).run()
    suggestions = []
    for chosen, reasons, notices, tried in outcomes:
        if on_conflict != "error":
            chosen["on_conflict"] = on_conflict
        command = command_for(inputs.names, chosen)
        suggestions.append(Suggestion(chosen, command, reasons, notices, len(tried) + len(passed_over), tried))
    return only_one(suggestions)


def diff(
    sources: Sources,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: Options = None,
    **settings: Unpack[CombineOptions],
) -> Drift:
    """Report at which files the layout or the attributes change and how, and which files `combine` would refuse.

    Takes the arguments of `combine`. Without `dim`, it tries "release", else the files' time dimension.
    """
    inputs = Inputs(sources, None if storage_options is None else Storage(storage_options))
    empty = FileTable(inputs.settings(settings))
    found, result = resolve(inputs.find(empty.settings, must_match=True), empty, inputs.storage)
    with Scanner(inputs.storage, workers, executor) as scanner:
        outcomes = result.rejected | dict(scanner.scans(found, empty))
    scans = {url: outcome for url, outcome in outcomes.items() if isinstance(outcome, Scan)}
    refused = {url: outcome for url, outcome in outcomes.items() if not isinstance(outcome, Scan)}
    if not scans:
        raise next(iter(refused.values()), UsageError("there is nothing to compare: the list of sources is empty"))
    matched = list(map(PhonyNames(FirstFileMetadata()).matched, scans.values()))
    chosen = Settings.from_keywords(guess_settings(matched[0], settings))
    with Scanner(inputs.storage, workers, executor) as scanner:
        refused |= append(FileTable(chosen), [(url, [one]) for url, one in scans.items()], scanner)[1].rejected
    changes = list(changes_between(matched, chosen.dims, reader_for(inputs.storage)))
    return Drift(list(scans), chosen.dim, changes, {url: str(why) for url, why in refused.items()})
