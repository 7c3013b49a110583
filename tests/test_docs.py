"""The manual's code blocks and the examples run, and its links and its reference are complete."""

import importlib.util
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import virtualref as vr
from tests.support import grib, recipes, stock
from virtualref.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\s*)?^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def is_available(need):
    return not need or (stock.HAS_RECTILINEAR if need == "rectilinear" else importlib.util.find_spec(need) is not None)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folders that the manual speaks of, as its first block writes them."""
    monkeypatch.chdir(tmp_path)
    exec(BLOCK.findall((ROOT / "docs/getting-started.md").read_text())[0][2], {})


def run_commands(text):
    for line in re.findall(r"^\$ virtualref (.*)", text.replace("\\\n", ""), re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, f"{line}: {result.output}"


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_code_blocks_run(page, scratch):
    namespace = {}
    if page.name in ("recipes.md", "forecasts.md"):
        recipes.write_folders()
    if page.name == "grib.md":
        grib.write_feed("gfs")
    for need, language, code in BLOCK.findall(page.read_text()):
        if is_available(need) and language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif is_available(need):
            run_commands(code)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_run(example, tmp_path):
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in PAGES[0].read_text()


def test_the_reference_has_every_name_and_flag():
    api, cli = (ROOT / "docs/api.md").read_text(), (ROOT / "docs/cli.md").read_text()
    members = [item for owner in (vr.References, vr.Catalog) for item in vars(owner).items() if item[0][0] != "_"]
    for name, member in [*((name, getattr(vr, name)) for name in vr.__all__), *members]:
        parameters = inspect.signature(member).parameters if inspect.isfunction(member) else ()
        assert not [word for word in (name, *parameters) if word not in api and word != "self"], name
    for name, command in main.commands.items():
        flags = [max(option.opts, key=len) for option in command.params if option.opts[0].startswith("-")]
        assert not [word for word in (f"virtualref {name}", *flags) if word not in cli], name
