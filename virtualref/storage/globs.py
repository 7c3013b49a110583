"""Globs, matched folder by folder. Those of fsspec and of Python take a folder that they cannot list for empty."""

import fnmatch
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from glob import has_magic

from virtualref.errors import explain, redact
from virtualref.model.source import Stamp

# Takes a folder's path, how the wanted names in it begin, and whether all below it is wanted. Gives keys
# with their stamps, and None for the folders that are left to list. It may give more than is wanted.
Lister = Callable[[str, str, bool], Mapping[str, Stamp | None]]


def expand(pattern: str, lister: Lister, decode: Callable[[str], str] = str, root: str = "") -> dict[str, Stamp | None]:
    """The paths below `root` that match, each beginning with it. Only folders that could hold a match are listed.

    A name matches as it is listed, or as `decode` spells it. As in a shell, a wildcard does not match hidden names.
    """
    parts = [part for part in pattern.split("/") if part]
    parts += ["*"] if parts[-1:] == ["**"] else []
    found: dict[str, Stamp | None] = {}
    pending = [(root, _past_stars(parts, [0]))]
    while pending:
        folder, states = pending.pop()  # a state is the number of the part that is to match next
        wanted = [parts[state] for state in states if state < len(parts)]
        if len(wanted) == 1 and not has_magic(wanted[0]) and min(states) < len(parts) - 1:
            pending.append((f"{folder}{wanted[0]}/", _past_stars(parts, [min(states) + 1])))
            continue
        try:
            entries = lister(folder, literal_start(wanted[0]) if len(wanted) == 1 else "", "**" in wanted)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except ListingError as error:
            advice = ". If it holds no sources, narrow the glob so that it passes that folder by"
            raise ListingError(f"{error}{'' if folder == root else advice}") from error.__cause__
        if decode is str and "/" not in "".join(entries):  # a folder may hold a million files: match them in one go
            names = sorted(fnmatch.filter(entries, parts[-1])) if len(parts) - 1 in states else []
            found |= {folder + name: entries[name] for name in names if name[0] != "." or parts[-1][0] == "."}
            entries = {name: None for name in entries if entries[name] is None} if min(states) < len(parts) - 1 else {}
        for key, stamp in entries.items():
            path = folder
            reached = states
            for name in key.split("/"):
                path += f"{name}/"
                if len(parts) in (reached := _step(parts, reached, name, decode(name))):
                    found[path[:-1]] = stamp if path[:-1] == folder + key else None
            if stamp is None and reached - {len(parts)}:
                pending.append((path, reached))
    return found


def literal_start(pattern: str) -> str:
    return pattern[: min((pattern.index(mark) for mark in "*?[" if mark in pattern), default=len(pattern))]


def _step(parts: Sequence[str], states: set[int], name: str, decoded: str) -> set[int]:
    after = []
    for state in states:
        if state == len(parts) or (name.startswith(".") and not parts[state].startswith(".")):
            continue
        if parts[state] == "**":
            after.append(state)
        elif any(fnmatch.fnmatchcase(spelled, parts[state]) for spelled in {name, decoded}):
            after.append(state + 1)
    return _past_stars(parts, after) if after else set()


def _past_stars(parts: Sequence[str], states: Iterable[int]) -> set[int]:
    """`**` also matches no folder at all."""
    reached = set()
    for state in states:
        reached.add(state)
        while state < len(parts) and parts[state] == "**":
            reached.add(state := state + 1)
    return reached


class ListingError(OSError):
    """A folder exists, or may exist, but cannot be listed."""


@contextmanager
def listing(folder: str) -> Iterator[None]:
    """Names the folder in a failure, since it may lie far below the one that was asked for."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, ListingError):
        raise
    except OSError as error:
        raise ListingError(f"the folder {redact(folder)} cannot be listed: {explain(error)}") from error
