"""Formats declare what they need, and no other layer tests a format's name."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import virtualref
from virtualref.formats import registry
from virtualref.formats.traits import NO_TRAITS, traits_of
from virtualref.model.source import IMPORTED, FormatId

PACKAGE = Path(virtualref.__file__).parent
# The formats themselves, and the module that parses the text of a recorded format, may know the names.
ALLOWED = (PACKAGE / "formats", PACKAGE / "model/source.py")
BUILT_IN = registry._BUILT_IN
NAMES = "|".join([IMPORTED, *(file_format.name for file_format in BUILT_IN)])
FORMAT_TEXT = re.compile(rf"({NAMES})(/\d*)?(\+\w+)?")
CONSTANTS = {"IMPORTED", "ZARR_STORE"}
# Exports have kinds and stores have options that are called "zarr" too, so that word counts only beside a format.
AMBIGUOUS = "zarr"


def is_format_name(node, beside_a_format):
    """Return whether an expression is the name of a format, or a constant for one."""
    if isinstance(node, ast.Constant):
        is_name = isinstance(node.value, str) and FORMAT_TEXT.fullmatch(node.value)
        return bool(is_name) and (beside_a_format or node.value != AMBIGUOUS)
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(is_format_name(element, beside_a_format) for element in node.elts)
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    is_constant = name.isupper() and name != "FORMAT_RAW"  # that one is lzma's
    return name in CONSTANTS or (beside_a_format and is_constant)


def find_tests_of_names(code):
    """Yield the line of each comparison, `startswith` or `match` in some code that tests the name of a format."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("startswith", "endswith"):
            operands = node.args
        elif isinstance(node, ast.MatchValue):
            operands = [node.value]
        else:
            continue
        beside_a_format = re.search(r"\.format\b|parse_format|format_text", ast.unparse(node)) is not None
        if any(is_format_name(operand, beside_a_format) for operand in operands):
            yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        'source.format == "zarr"',
        'name != "hdf5"',
        'schema.format.startswith("grib/")',
        'text in ("tiff/1", "tiff/2")',
        'parse_format(text).name == "grib"',
        "source.format == IMPORTED",
        "source.format == ANY_CONSTANT",
        "text != model.ZARR_STORE",
        'match text:\n case "npy": pass',
    ],
)
def test_the_search_finds_a_test_of_a_name(code):
    assert len(list(find_tests_of_names(code))) == 1


def test_no_other_layer_tests_the_name_of_a_format():
    paths = [path for path in PACKAGE.rglob("*.py") if not any(path.is_relative_to(place) for place in ALLOWED)]
    assert len(paths) > 100
    offences = []
    for path in paths:
        offences += [f"{path.relative_to(PACKAGE)}:{line}" for line in find_tests_of_names(path.read_text())]
    assert not offences, "Ask traits_of, Source.is_directory or Source.was_scanned instead."


@pytest.mark.parametrize("file_format", BUILT_IN, ids=lambda file_format: file_format.name)
def test_a_recorded_format_has_the_traits_that_its_format_carries(file_format):
    for compression in ("", "gzip") if file_format.unpacks else ("",):
        text = str(FormatId(file_format.name, file_format.version or None, compression))
        assert traits_of(text) == file_format.traits


def test_only_the_first_tiff_scanner_needs_a_rescan():
    assert traits_of("tiff/1").needs_rescan and traits_of("tiff/1").has_sidecars
    assert not any(file_format.traits.needs_rescan for file_format in BUILT_IN)


@pytest.mark.parametrize("text", ["", IMPORTED, "absent/3", "absent/1+gzip"])
def test_an_import_and_a_format_that_is_not_installed_have_no_traits(text):
    assert traits_of(text) == NO_TRAITS


def test_asking_for_traits_imports_no_scanner():
    code = """if True:
        import sys
        from virtualref.formats.traits import traits_of
        assert traits_of("grib/1").has_derived_map and traits_of("tiff/2").has_bands
        print(*sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=PACKAGE.parent)
    scanners = {f"virtualref.formats.{name}" for name in ("grib", "tiff", "hdf5")}
    assert not set(done.stdout.split()) & {*scanners, "eccodes", "rasterio", "pyproj", "h5py"}
