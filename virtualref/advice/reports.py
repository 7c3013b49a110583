"""Putting text that has two wordings, for Python and for the command, together into a report."""

from collections.abc import Iterable

from virtualref.errors import VirtualRefError, Wording


def join_wordings(separator: str, parts: Iterable[str]) -> Wording:
    """Join texts as `str.join` does, but keep the command's wording of each."""
    pieces: list[str] = []
    for part in parts:
        pieces += [separator, part]
    return Wording(*pieces[1:])


def as_paragraph(error: VirtualRefError) -> Wording:
    """Return the cause, the details and the remedies of an error on one line, without the last full stop."""
    lines = [error.cause, *error.details, *(remedy.text for remedy in error.remedies)]
    return join_wordings(". ", (line.transformed(lambda text: text.removesuffix(".")) for line in lines))
