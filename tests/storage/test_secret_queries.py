"""A parameter of a query is a secret if its server denies access without it, whatever its name is."""

import logging
import shlex
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import virtualref as vr
from tests.storage.test_secrets import told
from tests.support import servers
from tests.support.command import run
from tests.support.small import values, write
from virtualref.errors import redaction
from virtualref.storage import Storage, secrets

SECRET = "Qm9v7ZxT41"
LOGIN = b'<html><form><input name="user"><input type="password"></form></html>'


class Guarded(servers._FileHandler):
    """The server's `guard` may answer a request by its query and its headers. A `file` parameter names the file."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: given[-1] for name, given in parse_qs(url.query, keep_blank_values=True).items()}
        self.server.asked.append(self.path)
        if url.path in ("/login", "/welcome"):
            return self.reply(200, {"Content-Type": "text/html"}, b"<html>Hello</html>")
        if answer := self.server.guard(query, self):
            return self.reply(*answer)
        self.path = f"/{query['file']}" if "file" in query else self.path
        return super().do_GET()

    do_HEAD = do_GET


@pytest.fixture
def site(here, monkeypatch):
    monkeypatch.setattr(redaction, "_learnt_secrets", {})
    write("a.nc", [0])
    write("b.nc", [1])
    with servers.FileServer(here, indexes=True) as server:
        server.RequestHandlerClass = Guarded
        server.asked = []
        server.guard = needing_code((401, {}, b""))
        yield server


def needing_code(answer):
    return lambda query, request: None if query.get("code") == SECRET else answer


def forget():
    """As in a new process."""
    redaction._learnt_secrets.clear()


def assert_not_written():
    assert not [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "answer",
    [
        (401, {}, b""),
        (403, {}, b""),
        (302, {"Location": "/login?next=a"}, b""),
        (302, {"Location": "/welcome"}, b""),
        (200, {"Content-Type": "text/html"}, LOGIN),
        (200, {"Content-Type": "application/json"}, b'{"error": "who are you?"}'),
    ],
)
def test_each_way_of_turning_a_client_away(site, answer):
    site.guard = needing_code(answer)
    url = f"{site.url}/a.nc?format=raw&code={SECRET}"
    message = told(lambda: vr.Catalog("c.vref").append(url, dim="time"))
    assert "a.nc?format=raw&code=*** holds a secret" in message and SECRET not in message
    forget()
    message = told(vr.scan(url).to_dict)
    assert "a.nc?format=raw&code=*** holds a secret" in message and SECRET not in message
    assert_not_written()

    catalog = vr.Catalog("c.vref", storage_options={"http": {"params": {"code": SECRET}}})
    catalog.append(f"{site.url}/*.nc?format=raw", dim="time")
    assert values(catalog) == [0, 1] and "a.nc?format=raw" in str(catalog.load().to_dict())
    assert_not_written()


def test_the_secret_shows_nowhere(site, caplog):
    caplog.set_level(logging.DEBUG, "virtualref")
    pattern = f"{site.url}/*.nc?code={SECRET}"
    calls = [
        lambda: vr.Catalog("c.vref").append([pattern, pattern.replace("*", "absent")], dim="time", on_error="skip"),
        lambda: told(lambda: vr.combine(pattern.replace("*", "absent"), dim="time")),
        lambda: told(lambda: vr.combine(pattern.replace("*", "absent*"), dim="time")),
        lambda: [suggestion := vr.suggest(pattern), suggestion.to_dict(), suggestion.command],
        lambda: vr.diff(pattern).to_dict(),
        lambda: vr.combine(pattern, dim="time").to_xarray()["v"].encoding,
        lambda: run("append", "c.vref", pattern, "--dim", "time", "--json", code=1).output,
    ]
    for call in calls:
        forget()
        shown = str(call())
        assert "code=***" in shown and SECRET not in shown
    assert SECRET not in caplog.text
    assert_not_written()


def test_the_remedy_on_the_command_line(site):
    run(*shlex.split(f"append c.vref {site.url}/a.nc --dim time --storage-option http.params.code={SECRET}"))
    assert values(vr.load("c.vref", storage_options={"http": {"params": {"code": SECRET}}})) == [0]


@pytest.mark.parametrize("without_file", [400, 404, 500, 200])
def test_a_query_that_names_the_file(site, without_file):
    site.guard = lambda query, request: None if "file" in query else (without_file, {}, b"Say which file.")
    catalog = vr.Catalog("c.vref")
    catalog.append([f"{site.url}/get?file={name}" for name in ("a.nc", "b.nc")], dim="time")
    assert values(catalog) == [0, 1]

    site.guard = lambda query, request: (
        needing_code((403, {}, b""))(query, request) if "file" in query else (without_file, {}, b"Say which file.")
    )
    url = f"{site.url}/get?file=a.nc&code={SECRET}"
    assert secrets.find_secrets([url], Storage()) == {url: f"{site.url}/get?file=a.nc&code=***"}


def answering(name, value, if_absent, if_wrong):
    def guard(query, request):
        if query.get(name) == value:
            return None
        return (if_wrong if name in query else if_absent), {}, b"No."

    return guard


@pytest.mark.parametrize(
    ("value", "if_absent", "if_wrong"),
    [
        (SECRET, 400, 403),
        (SECRET, 400, 400),
        (SECRET, 422, 422),
        (SECRET, 402, 404),
        (SECRET, 404, 403),
        (SECRET, 404, 400),
        ("x7", 499, 498),
        ("x7", 400, 401),
    ],
)
def test_other_statuses_show_a_secret_too(site, value, if_absent, if_wrong):
    site.guard = answering("code", value, if_absent, if_wrong)
    url = f"{site.url}/a.nc?code={value}"
    for call in (lambda: vr.Catalog("c.vref").append(url, dim="time"), vr.scan(url).to_dict):
        forget()
        assert "a.nc?code=*** holds a secret" in told(call)
    assert_not_written()


@pytest.mark.parametrize(
    ("name", "value", "if_absent", "if_wrong"),
    [
        ("file", "a.nc", 400, 400),
        ("file", "a.nc", 422, 403),
        ("file", "a.nc", 400, 501),
        ("day", "2024-01-31", 400, 400),
        ("accept", "netcdf4", 406, 400),
        ("id", "8f3a9c21-77d0", 400, 404),
    ],
)
def test_a_parameter_that_chooses_the_data_is_stored(site, name, value, if_absent, if_wrong):
    site.guard = answering(name, value, if_absent, if_wrong)
    catalog = vr.Catalog("c.vref")
    catalog.append(f"{site.url}/a.nc?{name}={value}", dim="time")
    assert values(catalog) == [0] and f"{name}={value}" in str(catalog.load().to_dict())


def test_two_secrets_of_which_either_will_do_beside_a_file_name(site):
    site.guard = lambda query, request: None if SECRET in request.path and "file" in query else (400, {}, b"")
    url = f"{site.url}/get?file=a.nc&a={SECRET}&b={SECRET}"
    assert secrets.find_secrets([url], Storage()) == {url: f"{site.url}/get?file=a.nc&a=***&b=***"}


def test_a_landing_page_without_the_download_switch(site):
    site.guard = lambda query, request: None if query.get("dl") == "1" else (200, {}, b"<html>A fine file</html>")
    assert not secrets.find_secrets([f"{site.url}/a.nc?dl=1"], Storage())


def test_a_secret_without_a_name_and_two_of_which_either_will_do(site):
    site.guard = lambda query, request: None if SECRET in request.path else (401, {}, b"")
    for query, shown in [(f"{SECRET}==", "***"), (f"a={SECRET}&v=2&b={SECRET}", "a=***&v=2&b=***")]:
        url = f"{site.url}/a.nc?{query}"
        assert secrets.find_secrets([url], Storage()) == {url: f"{site.url}/a.nc?{shown}"}
        assert (
            redaction.redact(f"cannot scan {url}: it is empty") == f"cannot scan {site.url}/a.nc?{shown}: it is empty"
        )


def test_a_failure_shows_no_absence_of_a_secret(site):
    site.guard = needing_code((501, {}, b""))
    url = f"{site.url}/a.nc?code={SECRET}"
    for call in (lambda: vr.Catalog("c.vref").append(url, dim="time"), vr.scan(url).to_dict):
        message = told(call)
        assert "cannot tell whether" in message and "501" in message and SECRET not in message
    assert_not_written()


@pytest.mark.parametrize(
    "options",
    [{"params": {"code": SECRET}}, {"headers": {"X-Key": "me"}}, {"client_kwargs": {"headers": {"X-Key": "me"}}}],
)
def test_credentials_in_the_options_hide_no_secret_and_make_none(site, options):
    site.guard = lambda query, request: None if SECRET in request.path or request.headers["X-Key"] else (401, {}, b"")
    signed, plain = f"{site.url}/a.nc?code={SECRET}", f"{site.url}/b.nc?format=raw"
    assert list(secrets.find_secrets([signed, plain], Storage(options))) == [signed]


def test_a_cookie_that_the_secret_has_earned_hides_nothing(site):
    site.distort = lambda status, headers, body: (status, headers | {"Set-Cookie": "seen=1"}, body)
    site.guard = lambda query, request: None if SECRET in request.path or request.headers["Cookie"] else (401, {}, b"")
    url = f"http://localhost:{site.server_port}/a.nc?code={SECRET}"  # no cookie is kept for an IP address
    assert "holds a secret" in told(vr.scan(url).to_dict)


def test_each_file_with_a_query_costs_one_request(site):
    site.guard = lambda query, request: None
    file_urls = [f"{site.url}/a.nc?v={number}" for number in range(20)]
    assert not secrets.find_secrets([*file_urls, f"{site.url}/b.nc", "/local?a=1"], Storage())
    assert len(site.asked) == 20


def test_one_guarded_file_within_a_series_is_found(site):
    site.guard = lambda query, request: (401, {}, b"") if "day_7" in request.path and not query else None
    file_urls = [f"{site.url}/day_{number}.nc?code={SECRET}" for number in range(50)]
    assert list(secrets.find_secrets(file_urls, Storage())) == file_urls


def test_one_guarded_file_shows_the_secret_of_all(site):
    site.guard = lambda query, request: (401, {}, b"") if "private" in request.path and not query else None
    file_urls = [f"{site.url}/public_{number}.nc?code={SECRET}" for number in range(50)]
    file_urls.insert(7, f"{site.url}/private_7.nc?code={SECRET}")
    assert list(secrets.find_secrets(file_urls, Storage())) == file_urls


def test_chained_urls(site):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.nc")
    for url in (f"zip://a.nc::{site.url}/a.zip?code={SECRET}", f"simplecache::{site.url}/a.nc?code={SECRET}"):
        for call in (lambda url=url: vr.Catalog("c.vref").append(url, dim="time"), vr.scan(url).to_dict):
            forget()
            message = told(call)
            assert "holds a secret" in message and SECRET not in message


def test_a_fragment_and_a_user_are_never_stored(site):
    site.guard = lambda query, request: None
    catalog = vr.Catalog("c.vref")
    assert catalog.append(f"{site.url}/a.nc#{SECRET}", dim="time").added == [f"{site.url}/a.nc"]
    with_user = f"{site.url}/b.nc".replace("://", f"://{SECRET}@")
    for url in (with_user, f"simplecache::{with_user}"):
        assert SECRET not in told(lambda url=url: catalog.append(url))
    assert_not_written()


def test_a_catalog_that_holds_a_secret_already(site):
    guard, site.guard = site.guard, lambda query, request: None
    url = f"{site.url}/a.nc?code={SECRET}"
    catalog = vr.Catalog("c.vref")
    catalog.append(url, dim="time")
    site.guard = guard
    assert values(catalog) == [0]
    assert "holds a secret" in told(catalog.load().to_dict)
    options = {"http": {"params": {"code": SECRET}}}
    assert SECRET not in str(catalog.load(remap={url: f"{site.url}/a.nc"}, storage_options=options).to_dict())


def test_relocating_to_a_url_with_a_secret(site):
    catalog = vr.Catalog("c.vref")
    catalog.append("a.nc", dim="time")
    message = told(lambda: catalog.relocate(Path.cwd(), f"{site.url}?code={SECRET}"))
    assert "holds a secret" in message and SECRET not in message
