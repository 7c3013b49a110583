"""The dimensions within a file along which a variable is a stack of fields, such as levels, steps and members."""

from virtualref.model.conventions import is_horizontal
from virtualref.table.schema import VariableSchema
from virtualref.table.settings import Settings


def stacking_dims(variable: VariableSchema, settings: Settings) -> list[str]:
    """Return the dimensions, other than the combine dimensions, along which a writer can leave out whole fields.

    The remaining dimensions span one field, in which a writer may leave out the tiles that have no values. By
    convention they are the last two. But one with a chunk for each label is taken for part of the grid only if its
    name is horizontal, because grids are rarely stored row by row.
    """
    each_chunk_is_a_field = bool(variable.parameter_ids)  # as in GRIB
    inner_dims = [dim for dim in variable.value_dims if dim not in settings.dims and variable.dims.count(dim) == 1]
    dims = []
    for dim in inner_dims:
        axis = variable.dims.index(dim)
        chunk_length = variable.layout.chunks[axis]
        has_chunk_per_label = chunk_length == 1 and bool(variable.coordinate(dim))
        is_split = chunk_length < variable.shape[axis] or (each_chunk_is_a_field and has_chunk_per_label)
        may_be_grid = is_horizontal(dim, {}) or (dim in inner_dims[-2:] and not has_chunk_per_label)
        if is_split and not may_be_grid:
            dims.append(dim)
    return dims
