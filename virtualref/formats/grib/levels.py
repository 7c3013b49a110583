"""A field's level: a position along a dimension, or a part of its name."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from virtualref.formats.grib.level_units import LAYERS, in_edition_2
from virtualref.formats.grib.library import Message

_PRESSURE = {"long_name": "pressure", "standard_name": "air_pressure", "positive": "down"}
# The kinds of level that many fields share. Those of other kinds come and go with their fields, from step to step,
# and so would make a dimension on which the files disagree.
DIMENSIONS = {
    "isobaricInhPa": {**_PRESSURE, "units": "hPa"},
    "isobaricInPa": {**_PRESSURE, "units": "Pa"},
    "theta": {"long_name": "potential temperature", "units": "K"},
    "depthBelowSea": {"long_name": "depth below the sea's surface", "units": "m", "positive": "down"},
    **{
        name: {"long_name": f"{name} level", "units": "1"}
        for name in ("hybrid", "hybridHeight", "hybridPressure", "generalVertical", "soil")
    },
    **{  # each from the level of its number to the next
        name: {"long_name": name, "units": "1"}
        for name in ("hybridLayer", "generalVerticalLayer", "soilLayer", "snowLayer", "seaIceLayer")
    },
}
_WITHOUT_VALUE = ("surface", "meanSea")
_FILLERS = (0, 1, 65535, 2147483647)  # what centres write as their value
_NO_SURFACE = 255
_NO_VALUE = 2147483647


class Level(NamedTuple):
    type: str  # ecCodes' word
    codes: str  # the file's
    position: float | None  # along the dimension that is named like its type, if that is one
    values: tuple[Decimal, ...]  # otherwise none, one, or the two bounds of a layer, in the file's units
    stray_value: Decimal | None = None  # of a kind of level that has none, unless it is one of the usual fillers
    standard_suffix: str = ""  # of a level of edition 1, the suffix that it would have in edition 2

    @property
    def is_one_of_many(self) -> bool:
        """Whether its position has no say in a field's name. Some parameters are defined for the first model level."""
        return self.position is not None and self.position > 1

    @property
    def is_local(self) -> bool:
        """Whether its type is a number that ecCodes has no word for, and so may differ from centre to centre."""
        return (self.standard_suffix or self.type).removeprefix("level")[:1].isdigit()

    @property
    def lacks_its_bottom(self) -> bool:
        """Whether it is a layer of edition 1 that ecCodes does not call one, so that `values` has only its top."""
        return bool(self.standard_suffix) and int(self.codes) in LAYERS and not self.type.endswith("Layer")

    @property
    def suffix(self) -> str:
        """
        >>> Level("depthBelowLandLayer", "106.106", None, (Decimal(0), Decimal("0.10"))).suffix
        'depthBelowLandLayer_0_0p1'
        """
        return _suffix(self.type, self.values)


def _suffix(word: str, values: Sequence[Decimal]) -> str:
    return "_".join([word, *map(spelled, values)]) if any(values) else word


def spelled(number: Decimal) -> str:
    return f"{number.normalize():f}".replace(".", "p").replace("-", "m")


def scaled(message: Message, of: str) -> Decimal | None:
    """A number of edition 2, which is written as an integer and a power of ten."""
    value = message.get(f"scaledValueOf{of}")
    factor = message.get(f"scaleFactorOf{of}")
    if value in (None, _NO_VALUE):
        return None
    value = (1 << 31) - value if value >= 1 << 31 else value  # ecCodes reads some without their sign bit
    return Decimal(value).scaleb(0 if factor in (None, _NO_VALUE) else -factor)


def level_of(message: Message) -> Level:
    word = message.get("typeOfLevel", str) or "unknown"
    if message.get("edition") == 1:
        codes = [message.get("indicatorOfTypeOfLevel")]
        keys = ("topLevel", "bottomLevel") if word.endswith("Layer") else ("level",)
        values = [Decimal(repr(message.get(key, float) or 0)) for key in keys]
    else:
        surfaces = ("FirstFixedSurface", "SecondFixedSurface")
        codes = [message.get(f"typeOf{surface}") for surface in surfaces]
        if codes[0] is None:  # as for a satellite's image
            return Level("surface", "", None, ())
        used = surfaces[: 1 if codes[1] in (None, _NO_SURFACE) else 2]
        values = [scaled(message, surface) or Decimal(0) for surface in used]
        values = [values[0] / 100] if word == "isobaricInhPa" else values
    text = ".".join(map(str, codes))
    if word in DIMENSIONS and (len(values) == 1 or abs(values[1] - values[0]) == 1):
        is_layer = len(values) == 2  # ecCodes knows whether that kind is numbered by its top or by its bottom
        return Level(word, text, message.get("level", float) if is_layer else float(values[0]), ())
    word = f"level{text.removesuffix('.255').replace('.', '_')}" if word == "unknown" else word
    if word in _WITHOUT_VALUE:
        return Level(word, text, None, (), values[0].normalize() if values[0] not in _FILLERS else None)
    level = Level(word, text, None, tuple(values) if any(values) else ())
    if message.get("edition") == 1:
        return level._replace(standard_suffix=_standard_suffix(message, level))
    return level


def _standard_suffix(message: Message, level: Level) -> str:
    """Spell a level of edition 1 in the units of edition 2, and with both of a layer's bounds."""
    code = int(level.codes)
    keys = ("topLevel", "bottomLevel") if code in LAYERS else ("level",)
    if converted := in_edition_2(code, [Decimal(message.get(key) or 0) for key in keys]):
        return _suffix(*converted)
    if level.is_local and level.values:  # nothing shows that edition 2 would have the same units
        return f"{level.suffix}_in_edition_1"
    return level.suffix
