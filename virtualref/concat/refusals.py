"""The wording that refusals share. A way out that loses data or skips a check says so, and comes last."""

from virtualref.concat.settings import Settings
from virtualref.errors import CombineError


def mismatch(name: str, url: str, found: str, other: str, expected: str, way_out: str) -> CombineError:
    return CombineError(f"cannot combine {name!r}: it {found} in {url} but {expected} in {other}. {way_out}")


def passing(option: str, *names: str) -> str:
    """A setting in Python's spelling and in the command's."""
    return f"{option}={list(names)} (--{option.replace('_', '-')} {','.join(names)})"


def labelling(settings: Settings, dim: str, rule: str) -> str:
    if len(settings.dims) == 1:
        return f'label="{rule}" (--label {rule})'
    return f'label={{"{dim}": "{rule}"}} (--label {dim}={rule})'


def leave_out(*paths: str) -> str:
    return f"{passing('drop_variables', *paths)} to leave {'it' if len(paths) == 1 else 'them'} out"


def unchecked(path: str) -> str:
    return f"{passing('identical', path)} to take the first file's unchecked"


def separately(*others: str) -> str:
    return f"Combine these files separately. Or pass {', or '.join(others)}."


NEW_CATALOG = "Another dim, label or group needs a new catalog."
