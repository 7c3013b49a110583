"""The level of a field, which becomes either a position along a dimension or a part of the field's name."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from virtualref.formats.grib.level_units import LAYERS, in_edition_2
from virtualref.formats.grib.library import Message

_PRESSURE = {"long_name": "pressure", "standard_name": "air_pressure", "positive": "down"}
# The types of level that become dimensions, with their attributes. Many fields share these levels. Levels of other
# types come and go with their fields from step to step, so the files would disagree about such a dimension.
DIMENSIONS = {
    "isobaricInhPa": {**_PRESSURE, "units": "hPa"},
    "isobaricInPa": {**_PRESSURE, "units": "Pa"},
    "theta": {"long_name": "potential temperature", "units": "K"},
    "depthBelowSea": {"long_name": "depth below the sea's surface", "units": "m", "positive": "down"},
    **{
        name: {"long_name": f"{name} level", "units": "1"}
        for name in ("hybrid", "hybridHeight", "hybridPressure", "generalVertical", "soil")
    },
    **{  # each of these layers reaches from the level of its number to the next
        name: {"long_name": name, "units": "1"}
        for name in ("hybridLayer", "generalVerticalLayer", "soilLayer", "snowLayer", "seaIceLayer")
    },
}
_WITHOUT_VALUE = ("surface", "meanSea")
_FILLERS = (0, 1, 65535, 2147483647)  # what centres write as the value of such a level
_NO_SURFACE = 255
_NO_VALUE = 2147483647
_SIGN_BIT = 1 << 31


class Level(NamedTuple):
    """The level or layer that a field is on.

    Attributes
    ----------
    type
        ecCodes' name for the type of level, such as "heightAboveGround".
    codes
        The file's code for that type. In edition 2, the codes of both surfaces are joined by a full stop.
    position
        The label along the dimension that is named after the type, or None if the level is not on a dimension.
    values
        For a level that is not on a dimension: nothing, its value, or the two bounds of a layer, in the file's units.
    stray_value
        A value that the file gives for a type of level that has none, unless it is one of the usual fillers.
    standard_suffix
        For a level of edition 1 that goes into the name, the suffix that it would have in edition 2.
    """

    type: str
    codes: str
    position: float | None = None
    values: tuple[Decimal, ...] = ()
    stray_value: Decimal | None = None
    standard_suffix: str = ""

    @property
    def is_one_of_many(self) -> bool:
        """Whether the level is on a dimension, and its position cannot affect the field's name.

        The first model level does not count, because some parameters are defined for that level alone.
        """
        return self.position is not None and self.position > 1

    @property
    def is_local(self) -> bool:
        """Whether the type is a number that ecCodes has no name for, whose meaning may differ between centres."""
        word = self.standard_suffix or self.type
        return word.removeprefix("level")[:1].isdigit()

    @property
    def is_missing_its_bottom(self) -> bool:
        """Whether this is a layer of edition 1 that ecCodes takes for a level, so that `values` has only its top."""
        return bool(self.standard_suffix) and int(self.codes) in LAYERS and not self.type.endswith("Layer")

    @property
    def suffix(self) -> str:
        """The type and the values of the level, as they appear in the name of a variable.

        >>> Level("depthBelowLandLayer", "106.106", None, (Decimal(0), Decimal("0.10"))).suffix
        'depthBelowLandLayer_0_0p1'
        """
        return _format_suffix(self.type, self.values)


def _format_suffix(level_type: str, values: Sequence[Decimal]) -> str:
    """Join a type of level and its values into a suffix for a name. Values that are all zero are left out."""
    if not any(values):
        return level_type
    return "_".join([level_type, *map(format_number, values)])


def format_number(number: Decimal) -> str:
    """Format a number for use in a name, with "p" for the decimal point and "m" for the minus sign."""
    return f"{number.normalize():f}".replace(".", "p").replace("-", "m")


def read_scaled(message: Message, subject: str) -> Decimal | None:
    """Return a number that edition 2 stores as an integer and a power of ten, or None if it is missing.

    `subject` is the end of the names of its two keys, such as "FirstFixedSurface".
    """
    value = message.get(f"scaledValueOf{subject}")
    factor = message.get(f"scaleFactorOf{subject}")
    if value in (None, _NO_VALUE):
        return None
    if value >= _SIGN_BIT:  # ecCodes reads some of these keys as unsigned
        value = _SIGN_BIT - value
    exponent = 0 if factor in (None, _NO_VALUE) else -factor
    return Decimal(value).scaleb(exponent)


def level_of(message: Message) -> Level:
    """Return the level of a field."""
    level_type = message.get("typeOfLevel", str) or "unknown"
    edition = message.get("edition")
    if edition == 1:
        codes, values = _read_level_1(message, level_type)
    elif message.get("typeOfFirstFixedSurface") is None:  # a satellite's image, for example, has no level
        return Level("surface", "")
    else:
        codes, values = _read_level_2(message, level_type)

    if level_type in DIMENSIONS:
        if len(values) == 1:
            return Level(level_type, codes, position=float(values[0]))
        if abs(values[1] - values[0]) == 1:
            # ecCodes knows whether this type of layer is numbered by its top or by its bottom.
            return Level(level_type, codes, position=message.get("level", float))
    if level_type in _WITHOUT_VALUE:
        stray_value = None if values[0] in _FILLERS else values[0].normalize()
        return Level(level_type, codes, stray_value=stray_value)
    if level_type == "unknown":
        level_type = "level" + codes.removesuffix(".255").replace(".", "_")
    level = Level(level_type, codes, values=tuple(values) if any(values) else ())
    if edition == 1:
        return level._replace(standard_suffix=_format_standard_suffix(message, level))
    return level


def _read_level_1(message: Message, level_type: str) -> tuple[str, list[Decimal]]:
    """Return the code of a level of edition 1 as text, and its value or the two bounds of a layer."""
    code = message.get("indicatorOfTypeOfLevel")
    keys = ("topLevel", "bottomLevel") if level_type.endswith("Layer") else ("level",)
    return str(code), [Decimal(repr(message.get(key, float) or 0)) for key in keys]


def _read_level_2(message: Message, level_type: str) -> tuple[str, list[Decimal]]:
    """Return the codes of the two surfaces of a level of edition 2 as text, and the value of each that is in use."""
    first_code = message.get("typeOfFirstFixedSurface")
    second_code = message.get("typeOfSecondFixedSurface")
    surfaces = ["FirstFixedSurface"]
    if second_code not in (None, _NO_SURFACE):
        surfaces.append("SecondFixedSurface")
    values = [read_scaled(message, surface) or Decimal(0) for surface in surfaces]
    if level_type == "isobaricInhPa":  # the file has pascals
        values = [values[0] / 100]
    return f"{first_code}.{second_code}", values


def _format_standard_suffix(message: Message, level: Level) -> str:
    """Format a level of edition 1 as a suffix in the units of edition 2, and with both bounds if it is a layer."""
    code = int(level.codes)
    keys = ("topLevel", "bottomLevel") if code in LAYERS else ("level",)
    numbers = [Decimal(message.get(key) or 0) for key in keys]
    if converted := in_edition_2(code, numbers):
        level_type, values = converted
        return _format_suffix(level_type, values)
    if level.is_local and level.values:  # nothing shows that edition 2 would have the same units
        return f"{level.suffix}_in_edition_1"
    return level.suffix
