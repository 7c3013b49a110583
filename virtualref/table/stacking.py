"""The dimensions within a file along which a variable is a stack of fields, such as levels, steps and members."""

from virtualref.model.conventions import is_horizontal
from virtualref.table.schema import VariableSchema
from virtualref.table.settings import Settings


def stacking_dims(variable: VariableSchema, settings: Settings) -> list[str]:
    """Return the dimensions, other than the combine dimensions, along which a writer can leave out whole fields.

    The others span one field, of which a writer may leave out the tiles that have no values. By convention they are
    the last two, but a grid is not stored with a chunk for each of its rows unless its name says what it is.
    """
    is_fields = bool(variable.keys)  # as in GRIB, where each chunk is one field
    inner = [dim for dim in variable.value_dims if dim not in settings.dims and variable.dims.count(dim) == 1]
    dims = []
    for dim in inner:
        axis = variable.dims.index(dim)
        chunk = variable.layout.chunks[axis]
        has_own_chunks = chunk == 1 and bool(variable.coordinate(dim))
        is_split = chunk < variable.shape[axis] or (is_fields and has_own_chunks)
        may_be_grid = is_horizontal(dim, {}) or (dim in inner[-2:] and not has_own_chunks)
        if is_split and not may_be_grid:
            dims.append(dim)
    return dims
