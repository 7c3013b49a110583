"""A spelling of a CRS that does not depend on who wrote the file, or on the GDAL that reads it."""

import re

_NAMED = re.compile(r'(\w+)\["((?:[^"]|"")*)"((?:,[^\[\],]+(?=[,\]]))*)')  # KEYWORD["name",1,2
_IS_UNKNOWN = re.compile("unknown|notspecified|unnamed|userdefined|$").match
_SYNONYMS = {"wgs84": "wgs1984", "worldgeodeticsystem1984": "wgs1984"}
_PARALLELS = ("standard_parallel_1", "standard_parallel_2")


def canonical(wkt: str) -> str:
    """The method, the parameters, the datums and the units, without titles, codes or the order of the axes."""
    nodes = [(keyword, name, values.split(",")[1:]) for keyword, name, values in _NAMED.findall(wkt)]

    def of(*keywords: str) -> list[tuple[str, list[str]]]:
        return [(name, values) for keyword, name, values in nodes if keyword in keywords]

    datums = [_datum(name) for name, _ in of("DATUM", "ENSEMBLE", "VERT_DATUM", "VDATUM")]
    if not datums:  # a local system has nothing but its name
        return wkt or "none"
    shifts = re.findall(r"TOWGS84\[(.*?)\]", wkt) if datums[0] == "unknown" else []  # GDAL 2 gave any datum one
    words = [
        *([name for name, _ in of("PROJECTION", "METHOD")] or ["geographic"]),
        *_parameters({name: _number(values[0]) for name, values in of("PARAMETER") if values}),
        *(f"datum={name}" for name in datums),
        *(f"ellipsoid={'/'.join(map(_number, values))}" for _, values in of("SPHEROID", "ELLIPSOID")),
        *(f"meridian={_number(values[0])}" for _, values in of("PRIMEM") if float(values[0])),
        *(f"unit={_number(values[0])}" for _, values in of("UNIT", "LENGTHUNIT", "ANGLEUNIT")),
        *(f"shift={'/'.join(map(_number, shift.split(',')))}" for shift in shifts),
        *["westing"] * any("WEST" in map(str.upper, values) for _, values in of("AXIS")),
        *["depths"] * any("DOWN" in map(str.upper, values) for _, values in of("AXIS")),
        *sorted(_extension(wkt)),
    ]
    return " ".join(words)


def vertical_part(wkt: str) -> str:
    """Return the datum, the unit and the direction of a compound CRS's vertical part, or nothing if it has none."""
    start = re.search(r"\bVERT(_CS|CRS)\[", wkt)
    if start is None:
        return ""
    return canonical(wkt[start.start() :]).removeprefix("geographic ")


def _extension(wkt: str) -> set[str]:
    """WKT 1 leaves to a PROJ string what it cannot say, such as that Web Mercator takes a sphere."""
    words = " ".join(re.findall(r'EXTENSION\["PROJ4","(.*?)"', wkt)).split()
    return {re.sub(r"\.0+$", "", word) for word in words} - {"+no_defs", "+wktext", "+type=crs"}


def _datum(name: str) -> str:
    plain = re.sub("[^a-z0-9]|ensemble$", "", name.lower().removeprefix("d_"))
    return "unknown" if _IS_UNKNOWN(plain) else _SYNONYMS.get(plain, plain)


def _parameters(values: dict[str, str]) -> list[str]:
    if all(name in values for name in _PARALLELS):  # of a cone, in either order
        values |= zip(_PARALLELS, sorted(values[name] for name in _PARALLELS), strict=True)
    return [f"{name}={value}" for name, value in sorted(values.items()) if value != "0"]


def _number(text: str) -> str:
    return f"{float(text) + 0.0:.11g}"
