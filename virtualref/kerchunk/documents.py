"""Kerchunk's JSON: its two versions, its templates, and the forms that one reference takes."""

import base64
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from virtualref.errors import Unsupported

COMPRESSIONS = {".json": None, ".json.gz": "gzip", ".json.zst": "zstd", ".json.zstd": "zstd"}
MAX_GENERATED = 5_000_000
_PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


class Malformed(ValueError):
    """What is wrong with some references. The message names the key."""


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Blame `key` for what goes wrong in the block."""
    try:
        yield
    except Malformed:
        raise
    except Unsupported as error:
        raise Malformed(f"{key!r} cannot be represented, since {error}") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Malformed(f"{key!r} is malformed: {cause}") from error


def parse_json(data: bytes, name: str) -> Any:
    """The content of a file, which its name may say is compressed."""
    compression = next((kind for suffix, kind in COMPRESSIONS.items() if name.lower().endswith(suffix)), None)
    try:
        return json.loads(pa.input_stream(pa.py_buffer(data), compression=compression).read())
    except (ValueError, OSError, RecursionError) as error:
        raise Malformed(f"it is not JSON, or is cut short ({error})") from error


def flatten(document: Any) -> dict[str, Any]:
    """References of either version as a new mapping from key to reference, with no templates left."""
    if not isinstance(document, Mapping):
        raise Malformed(f"it holds a {type(document).__name__}, not a mapping of keys to references")
    if not isinstance(document, dict):  # fsspec's lazy mapper lists the keys of unwritten chunks too
        document = {key: value for key in document if _is_written(value := document.get(key))}
    if "version" not in document:
        if isinstance(document.get("refs"), Mapping):
            raise Malformed("'version' is missing, and must be 1 where there is a 'refs'")
        return dict(document)
    if document["version"] != 1:
        raise Malformed(f"'version' is {document['version']!r}, and only 1 is known")
    refs = document.get("refs", {})
    templates = document.get("templates") or {}
    for key, value in (("refs", refs), ("templates", templates)):
        if not isinstance(value, Mapping):
            raise Malformed(f"{key!r} is a {type(value).__name__}, not a mapping")
    flat = dict(refs) if isinstance(refs, dict) else flatten(refs)
    for key, value in flat.items() if templates else ():  # as in fsspec: without templates, braces are just text
        if isinstance(value, list | tuple) and value and isinstance(value[0], str) and "{{" in value[0]:
            with naming(key):
                flat[key] = [substitute(value[0], templates), *value[1:]]
    with naming("gen"):
        for generator in document.get("gen") or ():
            flat.update(_generate(generator, templates))
    return flat


def _is_written(value: Any) -> bool:
    """pandas 3 gives NaN for the missing URL of an unwritten chunk."""
    return value is not None and not (isinstance(value, list) and value and value[0] != value[0])


def substitute(text: str, values: Mapping[str, Any]) -> str:
    """Put values in for names. Kerchunk's format allows any Jinja expression, and those are refused.

    >>> substitute("{{root}}/{{ name }}.nc", {"root": "s3://data", "name": "a"})
    's3://data/a.nc'
    """

    def value(match: re.Match[str]) -> str:
        name = match[1].strip()
        if name not in values or "{{" in str(values[name]):
            raise ValueError(f"{match[0]} is not the name of a plain template, and expressions are never evaluated")
        return str(values[name])

    return _PLACEHOLDER.sub(value, text)


def _generate(generator: Mapping[str, Any], templates: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    axes = {
        name: axis if isinstance(axis, list) else range(axis.get("start", 0), axis["stop"], axis.get("step", 1))
        for name, axis in generator["dimensions"].items()
    }
    if (count := math.prod(map(len, axes.values()))) > MAX_GENERATED:
        raise ValueError(f"it makes {count} references, and the limit is {MAX_GENERATED}")
    span = [str(generator[name]) for name in ("offset", "length") if generator.keys() & {"offset", "length"}]
    for point in itertools.product(*axes.values()) if count else ():
        values = {**templates, **dict(zip(axes, point, strict=True))}
        numbers = (int(substitute(text, values)) for text in span)
        yield substitute(generator["key"], values), [substitute(generator["url"], values), *numbers]


def inline_bytes(value: Any) -> bytes:
    """The data of a reference that holds it: text, bytes or a zarr buffer, any of which may be in base64."""
    if isinstance(value, str):
        data = value.encode()
    elif isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    elif hasattr(value, "as_numpy_array"):
        data = value.to_bytes()
    else:
        raise ValueError(f"{value!r:.80} is neither data, [url] nor [url, offset, length]")
    return base64.b64decode(b"".join(data[7:].split()), validate=True) if data.startswith(b"base64:") else data
