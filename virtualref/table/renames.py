"""Checking that the renames which an append adds do not undo or continue the stored renames."""

from collections.abc import Mapping
from itertools import product

from virtualref.errors import CombineError, Remedy, Wording, command, option_name, options
from virtualref.model.stored import is_named, split_path


def check_added_renames(stored: Mapping[str, str], merged: Mapping[str, str]) -> None:
    """Raise CombineError if an entry that `merged` adds to the `stored` renames reverses or chains one of them.

    The old names are always those in the files, and all entries apply at once. Such an entry would therefore leave the
    stored entry in force, and split a series between two variables.
    """
    stored_entries = _effective_entries(stored)
    added_entries = [entry for entry in _effective_entries(merged) if entry not in stored_entries]
    for added, earlier in product(added_entries, stored_entries):
        if _renames_result_of(added, earlier) or _renames_result_of(earlier, added):
            raise _chain_error(added, earlier)


def _effective_entries(rename: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the old path and the new name of each entry, without the entries that change nothing."""
    return [(old, new) for old, new in rename.items() if split_path(old)[1] != new]


def _renames_result_of(second: tuple[str, str], first: tuple[str, str]) -> bool:
    """Return whether the old name of the `second` entry is the name that the `first` entry gives."""
    first_old, first_new = first
    second_old = second[0]
    group, slash, _ = first_old.rpartition("/")
    result = f"{group}{slash}{first_new}"
    return is_named(result.lstrip("/"), (second_old,)) or is_named(second_old.lstrip("/"), (result,))


def _chain_error(added: tuple[str, str], stored: tuple[str, str]) -> CombineError:
    """Return the error for a new entry of `rename` that reverses or chains a stored entry."""
    is_reversal = _renames_result_of(added, stored) and _renames_result_of(stored, added)
    verb = "reverse" if is_reversal else "form a chain with"
    rename = option_name("rename")
    return CombineError(
        Wording(
            options(rename=dict([added])),
            f" would {verb} the stored ",
            options(rename=dict([stored])),
            ", and an append only adds to the settings.",
        ),
        code="fixed-setting",
        facts={"option": "rename", "variable": added[0]},
        remedies=[
            Remedy(
                "Replace all of ", rename, " with ", command("configure"), ". The old names are those in the files."
            ),
            Remedy("To keep the present names, leave ", rename, " out."),
        ],
    )
