"""Settings as the command's flags. `cli/flags.py` reads them back."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# These are text even where they look like a number, as units="1" does.
_TEXTS = ("units", "long_name", "standard_name", "calendar", "comment", "flag_meanings", "title")


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """
    >>> as_flags({"dim": ["time", "step"], "set_attrs": {"t": {"units": "1", "scale_factor": 0.5, "x": None}}})
    ['--dim', 'time,step', '--set-attrs', 't:units=1', '--set-attrs', 't:scale_factor=0.5', '--set-attrs', 't:x=null']
    """
    return [word for name in settings for text in _texts(name, settings[name]) for word in (_flag(name), text)]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _texts(name: str, value: Any) -> Iterator[str]:
    if name == "set_attrs":
        yield from (f"{path}:{key}={_attribute(key, one)}" for path in value for key, one in value[path].items())
    elif name == "prefer" and isinstance(value, list | tuple):  # a comma in a rule is text
        yield from value
    elif isinstance(value, Mapping):
        yield from (f"{key}={text}" for key, one in value.items() for text in _texts(name, one))
    elif value is not None and value not in ([], ()):
        yield ",".join(value) if isinstance(value, list | tuple) else "function" if callable(value) else str(value)


def _attribute(name: str, value: Any) -> str:
    is_plain = isinstance(value, str) and isinstance(read := parse_attribute(name, value), str) and read == value
    return str(value) if is_plain else json.dumps(np.asarray(value).tolist(), default=bytes.decode)


def parse_attribute(name: str, text: str) -> Any:
    """A number, a list, null or quoted text as in JSON. Anything else is text.

    >>> [parse_attribute(*pair) for pair in (("units", "1"), ("add_offset", "1"), ("units", "null"), ("a", '"1"'))]
    ['1', 1, None, '1']
    """
    try:
        value = json.loads({"None": "null", "nan": "NaN"}.get(text, text))
    except ValueError:
        return text
    is_text = isinstance(value, bool | dict) or (name in _TEXTS and isinstance(value, int | float | list))
    return text if is_text else value
