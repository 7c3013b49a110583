"""Imported references under the settings that prepare files."""

from dataclasses import replace

from virtualref.errors import CombineError
from virtualref.formats.annotate import inlined, with_roles
from virtualref.formats.prepare import prepare
from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.split import split
from virtualref.model.stored import Scan, split_path
from virtualref.read import Reader
from virtualref.table.records import LabelledScan
from virtualref.table.settings import Settings


def prepared_scans(imported: Imported, settings: Settings, reader: Reader) -> list[LabelledScan] | list[Scan]:
    """One for each file. Raises CombineError if the references have lost what the settings need of each file."""
    if not (preparation := settings.preparation):
        return split(imported, settings, reader)
    paths = preparation.attribute_paths()
    needed = {split_path(path)[1] for path in (*settings.rename, *(split_path(path)[0] for path in paths))}
    dropped = tuple(name for name in settings.drop_variables if split_path(name)[1] not in needed)
    scans = split(imported, replace(settings, drop_variables=dropped), reader)
    named = {split_path(key[1])[1] for key, _ in settings.steps.entries()} | {*settings.rename.values()}
    labels = {*settings.dims, *(name for rule in settings.rules if rule for name in rule.names)}
    if len(scans) > 1 and (paths or settings.leads or named & labels):
        raise CombineError(
            f"cannot apply these settings to {imported.origin}: its files are combined already, so it has neither "
            "each one's attributes nor the times that they had. Combine the data files."
        )
    return [_prepared(scan, settings, reader) for scan in scans]


def _prepared(scan: Scan, settings: Settings, reader: Reader) -> Scan:
    encodings = {array.dataset: array.layout.encoding for array in scan.arrays.values()}
    scan = with_roles(prepare(scan, settings.preparation, "" if scan.group else settings.group or ""))
    arrays = {
        path: one
        if one.is_recoded or one.role == "bounds" or one.dataset not in encodings
        else replace(one, layout=replace(one.layout, encoding=encodings[one.dataset]))
        for path, one in scan.arrays.items()
    }
    found = inlined(arrays, lambda path: reader.read_kept(scan.source, arrays[path]) if arrays[path].fixed else None)
    return replace(scan, arrays=arrays | found)
