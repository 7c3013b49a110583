"""Warning of names in the settings that no file has."""

import logging

from virtualref.model.stored import is_named
from virtualref.table.file_table import FileTable

logger = logging.getLogger(__name__)

_MOST_NAMES_SHOWN = 20


def warn_of_unknown_names(table: FileTable) -> None:
    """Log a warning for each name in the settings that no active file has.

    It is not an error, because the name may be that of a variable that is yet to come, rather than a typo.
    """
    settings = table.settings
    if not (settings.expand or settings.identical or settings.ragged or settings.steps):
        return
    schemas = table.active_schemas.values()
    if not schemas:
        return
    paths = {path for schema in schemas for path in schema.variables}
    groups = {path for schema in schemas for path in schema.groups}
    variables = [variable for schema in schemas for variable in schema.variables.values()]
    dims = {dim for variable in variables for dim in variable.dims if dim}
    names_in_files = {variable.dataset for variable in variables}
    named_by_settings = {*settings.dims, *settings.drop_variables, *settings.isel, *settings.promote}
    known_by_option = {
        "expand": paths,
        "identical": paths,
        "ragged": dims,
        "dim_names": paths | names_in_files | named_by_settings,
        "set_attrs": paths | groups | named_by_settings,
        "rename": paths | dims | named_by_settings,
    }
    for option, known in known_by_option.items():
        for name in getattr(settings, option):
            in_dataset = settings.rename[name] if option == "rename" else name.removeprefix(f"{settings.group}/")
            if not any(is_named(path, (name, in_dataset)) for path in known):
                shown = sorted(dims if option == "ragged" else paths)[:_MOST_NAMES_SHOWN]
                logger.warning("%s names %r, which no file has so far; they have %s", option, name, shown)
