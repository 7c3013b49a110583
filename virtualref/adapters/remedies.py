"""Advice that the errors of several adapters, views and forecasts share."""

from virtualref.errors import Remedy, Wording, options

# How a user makes a view of some of the variables.
BY_PICKING = Wording.either(python="with references[[...]]", command="with --variables")


def read_or_drop(path: str) -> list[Remedy]:
    """Return the remedies for a variable that xarray can read from the dataset, but not from an export of it."""
    return [
        Remedy("Read it with to_xarray()."),
        Remedy("Leave it out with ", options(drop_variables=[path]), ".", loses=True),
    ]
