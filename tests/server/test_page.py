"""The pages, in a real browser where there is one."""

import html
import io
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import virtualref as vr
from tests.server.test_clients import gdal, needs_gdal
from tests.support import small
from tests.support.serving import address, get, serving

HOSTILE = "x\"><img src=y onerror=\"document.title='run'\"><script>document.title='run'<\\script>{{ 1 }}"
QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (shutil.which("chromedriver") and shutil.which("chromium")):
        pytest.skip("Chromium is absent: Debian has chromium and chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "no-first-run", *(f"disable-{name}" for name in QUIET.split())]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["no-sandbox"] * (os.geteuid() == 0)]
    for flag in [*flags, f"user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.implicitly_wait(20)
        yield driver


def find(browser, selector):
    return browser.find_element("css selector", selector)


def loaded(browser):
    return browser.execute_script("return performance.getEntriesByType('resource').map(one => one.name)")


def test_choosing_a_field(browser, site):
    browser.get(site.url.removesuffix("data"))
    browser.find_element("link text", "data").click()
    assert "2024-01-01T06:00:00 is missing wind" in find(browser, "#status").text
    assert find(browser, "#coverage rect[fill='#ee6677']").is_displayed()
    assert all(name in find(browser, "#variables").text for name in site.expected.variables)
    browser.find_element("link text", "wind").click()
    find(browser, "input[value=wind] ~ label select option[value='2']").click()
    find(browser, "button").click()
    image = find(browser, "img[src^='1-'][src$='.png?variable=wind&at=2&at=0']")
    assert "wind in K, release = 2024-01-01T12:00:00, step = 0" in find(browser, "figcaption").text
    assert browser.execute_script("return arguments[0].decode().then(() => arguments[0].naturalWidth)", image) == 640
    assert loaded(browser) == [image.get_property("src")]


def test_names_and_attributes_stay_text(browser, here):
    data = {HOSTILE: (("time", "b<i>", "x"), np.ones((1, 2, 2)), {HOSTILE: HOSTILE, "units": HOSTILE})}
    vr.Catalog("a.vref").append(
        small.write("a.nc", None, data, {"time": [HOSTILE]}, attrs={"title": HOSTILE}), dim="time"
    )
    with serving("a.vref") as url:
        browser.get(f"{url}/")
        for part in ("#variables th", "#variables dt", "#variables dd", "figcaption", "option", "#coverage", "#status"):
            assert HOSTILE in find(browser, part).get_property("textContent"), part
        assert browser.execute_script("return document.querySelectorAll('script, img, i').length") == 1
        assert browser.title == "data" and find(browser, "img").get_property("naturalWidth") == 640


def test_the_quick_look(site):
    """Its colours brighten with the values, and its rows go from the highest latitude down."""
    pixels = np.array(Image.open(io.BytesIO(get(f"{address(site.url)}.png?variable=t2m&at=2&at=1").body)))
    cells, field = pixels[53:533:107, 53::107].astype(int), site.expected["t2m"].values[2, 1, ::-1]
    assert (np.diff(cells[..., 1].ravel()[field.ravel().argsort()]) >= 0).all() and np.ptp(cells[..., 1]) > 200
    gap = np.array(Image.open(io.BytesIO(get(f"{address(site.url)}.png?variable=wind&at=1&at=0").body)))
    assert not gap[:500, :, 3].any() and cells[..., 3].all()


def snippets(url, query="variable=t2m&at=2&at=1"):
    found = re.findall(r">(\w+)</th><td><pre>(.*?)</pre>", get(f"{url}/?{query}").body.decode(), re.S)
    return {language: html.unescape(code) for language, code in found}


def test_the_lines_to_paste(site):
    found, names = snippets(site.url), {}
    opening, _, last = found["Python"].rpartition("\n")
    exec(opening, names)
    np.testing.assert_array_equal(eval(last, names), site.expected["t2m"][2, 1])
    assert found["R"].endswith('ncvar_get(nc, "t2m", start = c(1, 1, 2, 3), count = c(-1, -1, 1, 1))')
    assert found["Julia"].endswith(f'NCDataset("{site.opendap}")\nds["t2m"][:, :, 2, 3]')


def test_no_line_for_a_route_that_lacks_the_variable(here):
    data = {"a%20b": (("time", "x"), [[1.0]]), "t2m": (("time", "x"), [[2**53 + 1]])}
    vr.Catalog("a.vref").append(small.write("a.nc", [0], data), dim="time")
    with serving("a.vref") as url:
        assert list(snippets(url, "variable=a%2520b")) == ["R", "Julia"]
        assert list(snippets(url, "variable=t2m")) == ["Python", "GDAL"]


@needs_gdal
def test_the_line_for_gdal(site):
    done = gdal(site.url, "sh", "-c", snippets(site.url)["GDAL"] + " -mm")
    assert f"Min/Max=0.000,{site.expected['t2m'][2, 1].max():.3f}" in done.stdout
