"""GRIB files say what their dimensions are, so a feed is combined along all in which its fields may come and go."""

from collections.abc import Sequence

from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.conventions import is_level_or_member
from virtualref.model.dimensions import is_index
from virtualref.model.stored import Scan


def grib_dims(scans: Sequence[Scan], found: DimensionGuesser) -> list[DimensionGuess]:
    """Beside the run: the step of forecasts, and the members and levels of which the files have different ones."""
    if not all(scan.source.format.startswith("grib/") for scan in scans):
        return []
    steps = found.of("step", None, "variable", "each file's 'step'")
    arrays = scans[0].arrays.items()
    names = {one.dims[0] for path, one in arrays if is_index(path, one) and is_level_or_member(one.attrs)}
    names_in_order = sorted(names, key=lambda name: (name != "number", name))
    others = [one for name in names_in_order for one in found.of(name, None, "dimension", "the files' own")]
    forecasts = [one for one in steps if any(labels.keys.any() for labels in one.labels)]
    return [*forecasts, *(one for one in others if one.varies)]
