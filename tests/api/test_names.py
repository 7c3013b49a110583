"""What `import virtualref` offers."""

import importlib
import pkgutil
import re
from collections import Counter
from pathlib import Path

import virtualref as vr


def test_no_module_hides_behind_another_name():
    """`virtualref.combine` must not be a function here and a package there."""
    modules = [one.name for one in pkgutil.walk_packages(vr.__path__, "virtualref.") if "__main__" not in one.name]
    assert len(modules) > 100
    assert not {name.split(".")[1] for name in modules} & set(vr.__all__) - {"codec", "compat", "ml"}
    for name in modules:
        parent, _, own = name.rpartition(".")
        assert importlib.import_module(name) is getattr(importlib.import_module(parent), own), name


def test_no_class_name_has_two_meanings():
    names = Counter()
    for path in Path(vr.__file__).parent.rglob("*.py"):
        names.update(re.findall(r"^class _?(\w+)", path.read_text(), re.MULTILINE))
    assert len(names) > 300
    assert [name for name, count in names.items() if count > 1] == []
