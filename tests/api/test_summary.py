"""The text and HTML reprs."""

import re
from html.parser import HTMLParser

import pytest

import virtualref as vr
from tests.support.files import forecast, write
from tests.support.kerchunk import series

pytestmark = pytest.mark.quick

MARKUP = '<script>alert("x")&\'<b>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def drifting(tmp_path):
    return series(tmp_path, [0, 3]) + series(tmp_path, [1, 2], chunks=(1, 4, 5, 6))


@pytest.mark.parametrize("kind", ["combined", "catalog", "imported"])
def test_the_bar_shows_where_each_layout_holds(tmp_path, drifting, kind):
    shown = vr.combine(drifting)
    if kind == "catalog":
        (shown := vr.Catalog(tmp_path / "c")).append(drifting)
    elif kind == "imported":
        shown = vr.load(shown.to_dict())
    page = Page(shown._repr_html_())
    rects = [attributes for tag, attributes in page.tags if tag == "rect"]
    colours = [next(r["fill"] for r in rects if 0 <= x - int(r["x"]) < int(r["width"])) for x in (50, 150, 250, 350)]
    assert colours[0] == colours[3] != colours[1] == colours[2]
    assert "2 files: chunks (1, 2, 3, 4)" in page.text
    assert re.search(r"4 files>.*t2m \(release: 4, step: 4, lat: 5, lon: 6\) float32, 2 layouts", repr(shown), re.S)
    assert list(shown.info()["dims"]) == ["release", "step", "lat", "lon"]


def test_imported_references_count_their_files(tmp_path):
    info = vr.load(vr.combine(series(tmp_path)).to_dict()).info()
    assert [info["files"], *(use["files"] for use in info["variables"]["t2m"]["layouts"])] == [3, 3]
    assert info["variables"]["lat"]["layouts"] == []


def test_the_text_stays_short(tmp_path):
    text = repr(vr.scan(write(forecast(0, variables=[f"v{n}" for n in range(30)]), tmp_path / "a.nc")))
    assert len(text.splitlines()) == 10
    assert text.endswith("and 26 more variables")


def test_users_text_is_escaped(tmp_path):
    dataset = forecast(0).rename(t2m=f"t{MARKUP}", release=f"r{MARKUP}").assign_coords({f"r{MARKUP}": [MARKUP]})
    dataset[f"t{MARKUP}"].attrs["units"] = f"days since {MARKUP}"
    path = write(dataset, tmp_path / "a.nc")
    catalog = vr.Catalog(tmp_path / MARKUP)
    pages = [catalog._repr_html_()]
    catalog.append(path, dim=f"r{MARKUP}")
    pages += [shown._repr_html_() for shown in (catalog, catalog.load(), vr.scan(path))]
    ours = {"div", "p", "br", "table", "tr", "td", "svg", "rect", "text", "span", "pre"}
    for page in map(Page, pages):
        assert {tag for tag, _ in page.tags} <= ours
        assert "<script>" in page.text
