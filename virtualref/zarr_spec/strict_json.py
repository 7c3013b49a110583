"""JSON for readers that follow the standard, which has no NaN and no infinity."""

import json

from virtualref.zarr_spec.codecs import Document


def to_strict_json(document: Document) -> Document:
    """Return a copy of a document in which NaN and the infinities are text.

    zarr writes them as bare words, but JavaScript and Icechunk reject a whole document that has one.

    >>> to_strict_json({"valid_range": [0.0, float("inf")]})
    {'valid_range': [0.0, 'Infinity']}
    """
    strict: Document = json.loads(json.dumps(document), parse_constant=str)
    return strict
