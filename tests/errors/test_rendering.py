"""An error is data, and is rendered once for Python and once for the command."""

import json
import pickle

import pytest

import virtualref as vr
from virtualref.errors import BadData, Remedy, Wording, code_of, command, explain, option_name, options, remedies_of

pytestmark = pytest.mark.quick


def conflict(kind=vr.CombineError):
    return kind(
        Wording("a.nc has no ", option_name("dim"), "\nof that name."),
        code="label-conflict",
        facts={"url": "a.nc"},
        details=["It has 'x'."],
        remedies=[
            Remedy("Pass ", options(on_conflict="replace", force=True), ".", loses=True),
            Remedy("Run ", command("suggest"), "."),
        ],
    )


def test_each_interface_has_its_own_wording():
    assert str(conflict()).splitlines() == [
        "a.nc has no dim of that name.",
        "    It has 'x'.",
        '  - Pass on_conflict="replace" and force=True.',
        "  - Run `virtualref.suggest`.",
    ]
    assert conflict().for_command().splitlines() == [
        "a.nc has no --dim of that name.",
        "    It has 'x'.",
        "  - Pass --on-conflict replace --force.",
        "  - Run `virtualref suggest`.",
    ]


@pytest.mark.parametrize("kind", [vr.CombineError, vr.SelectionError, vr.PlatformError, vr.AmbiguityError])
def test_the_data_survive_pickling(kind):
    original = conflict(kind)
    copy = pickle.loads(pickle.dumps(original))
    assert (type(copy), str(copy), copy.to_dict()) == (kind, str(original), original.to_dict())
    assert copy.remedies[0].settings == {"on_conflict": "replace", "force": True}


def test_replacing_lines_leaves_the_original_alone():
    original = conflict()
    changed = original.replace(details=[], remedies=[Remedy("Wait."), Remedy("Wait.")])
    assert str(changed) == "a.nc has no dim of that name.\n  - Wait."
    assert (changed.code, changed.facts) == ("label-conflict", {"url": "a.nc"})
    assert str(original) == str(conflict())


@pytest.mark.parametrize("rule", [r"regex:/v(\d+)/", 'a "b"', "it's", "{x} $HOME"])
def test_text_in_a_remedy_can_be_pasted_into_python(rule):
    assert eval(f"dict({options(label=rule)})") == {"label": rule}


def test_the_name_of_an_option_stands_out_in_a_remedy():
    remedy = Remedy("Pass ", option_name("prefer"), " to choose.")
    assert (remedy.text, remedy.text.for_command) == ("Pass `prefer` to choose.", "Pass --prefer to choose.")


def test_no_part_of_an_error_holds_a_secret():
    url = "https://me:hunter2@example.org/a.nc?sig=hunter2"
    remedy = Remedy("Drop it with ", options(sources=[url]), ".")
    error = vr.ReadError(url, facts={"urls": [url]}, details=[url], remedies=[remedy])
    assert "hunter2" not in json.dumps(error.to_dict()) + repr(error) + error.for_command()
    assert b"hunter2" not in pickle.dumps(error)


def test_a_wrapped_failure_hands_on_its_code_and_its_remedies():
    inner = BadData("it is truncated", code="truncated-file", remedies=[Remedy("Try later.")])
    assert (explain(inner), code_of(inner, "other"), remedies_of(inner)) == (inner.cause, inner.code, inner.remedies)
    foreign = ValueError("odd")
    assert (explain(foreign), code_of(foreign, "other"), remedies_of(foreign)) == ("odd", "other", ())
