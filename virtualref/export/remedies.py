"""Remedies and errors that several kinds of export share."""

from virtualref.errors import ExportError, Remedy, Wording, code_of, explain, option_name, options, remedies_of

ALLOW_LOSS = options(allow_loss=True)
TO_JSON = Wording.either(python="to_json", command="--format json")
TO_ICECHUNK = Wording.either(python="to_icechunk", command="--format icechunk")
TO_STORE = Wording.either(python="to_store", command="`virtualref serve`")
TO_NETCDF = Wording.either(python="to_netcdf", command="`virtualref export` to a name that ends in .nc")
MATERIALIZE = Wording.either(python="materialize", command="`virtualref materialize`")
STORAGE_OPTIONS = option_name("storage_options")

CHOOSE_ANOTHER_PATH = Remedy("Choose another path.")
READ_THROUGH_STORE = Remedy("Read the dataset through ", TO_STORE, ", which needs no references.")
COPY_THE_DATA = Remedy("Copy the data with ", MATERIALIZE, ".")
PICK_OTHER_VARIABLES = Remedy(
    "Pick the other variables, with ",
    Wording.either(python="references[[...]]", command="--variables"),
    ".",
    loses=True,
)


def destination_error(url: str, problem: str, *remedies: Remedy) -> ExportError:
    """Return the error for a destination that must be left as it is. By default, the remedy is another path."""
    return ExportError(
        Wording(f"cannot write {url}: ", problem, ". Nothing was changed."),
        code="invalid-destination",
        facts={"destination": url},
        remedies=remedies or [CHOOSE_ANOTHER_PATH],
    )


def write_error(url: str, error: Exception, *remedies: Remedy) -> ExportError:
    """Return the error that wraps a failure to write to a destination. The failure's own remedies come first."""
    is_missing_folder = isinstance(error, FileNotFoundError)
    problem = "its folder does not exist, and could not be created" if is_missing_folder else explain(error)
    return ExportError(
        Wording(f"cannot write {url}: ", problem, "."),
        code=code_of(error, "write-failed"),
        facts={"destination": url},
        remedies=[*remedies_of(error), *remedies],
    )
