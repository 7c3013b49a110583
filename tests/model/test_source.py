"""The text that names the format of a source."""

import pytest

from virtualref.model.source import FormatId, Source, Stamp, parse_format


@pytest.mark.parametrize(
    ("text", "parts"),
    [("", FormatId("")), ("hdf5", FormatId("hdf5")), ("tiff/1", ("tiff", 1, "")), ("grib/3+gzip", ("grib", 3, "gzip"))],
)
def test_a_format_is_split_and_joined_again(text, parts):
    assert parse_format(text) == parts
    assert str(parse_format(text)) == text


@pytest.mark.parametrize(
    ("text", "is_directory", "was_scanned"), [("hdf5", False, True), ("zarr", True, True), ("imported", False, False)]
)
def test_a_source_knows_what_its_format_implies(text, is_directory, was_scanned):
    source = Source("/data/a", Stamp(0, ""), text)
    assert (source.is_directory, source.was_scanned) == (is_directory, was_scanned)
