"""What producers usually call things. It only ever chooses advice, and never decides a value."""

import re

from virtualref.model.stored import Attrs, split_path

is_lead_name = re.compile(r"(?i)step|lead(_?time)?|forecast_?(period|hour|time|step)|fhr?|fhour|fxx|tau").fullmatch
is_member_name = re.compile(
    r"(?i)number|(\w*_)?((member|reali[sz]ation|ens|ensemble|perturbation)(_?(id|index|number))?|variant_label)"
).fullmatch
is_origin_name = re.compile(  # of an attribute that says whose data these are
    r"(?i)(\w*_)?((model|experiment|scenario|station|site|platform|satellite)(_id|_name)?|source_id)"
).fullmatch
_is_run_name = re.compile(
    r"(?i)release|run(_?time)?|(forecast_)?ref(erence)?_?time|(init|base|analysis)(_?time)?"
).fullmatch
_is_map_name = re.compile(r"(?i)(nav_|grid_|r|x)?(lat|lon|long)(itude|gitude)?|[xy]c?|easting|northing").fullmatch
_is_map_standard = re.compile(r"(grid_)?(latitude|longitude)|projection_[xy]_coordinate").fullmatch


def is_reference_time(path: str, attrs: Attrs) -> bool:
    """Whether a time is that at which a forecast began."""
    return bool(_is_run_name(split_path(path)[1])) or str(attrs.get("standard_name")) == "forecast_reference_time"


def is_level_or_member(attrs: Attrs) -> bool:
    """Whether a coordinate is one that files may each have only some labels of."""
    return str(attrs.get("axis")) == "Z" or "positive" in attrs or str(attrs.get("standard_name")) == "realization"


def is_horizontal(path: str, attrs: Attrs) -> bool:
    named = _is_map_name(split_path(path)[1]) or _is_map_standard(str(attrs.get("standard_name")))
    return bool(named) or str(attrs.get("axis")) in ("X", "Y")
