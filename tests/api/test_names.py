"""What `import virtualref` offers."""

import importlib
import pkgutil

import virtualref as vr


def test_no_module_hides_behind_another_name():
    """`virtualref.combine` must not be a function here and a package there."""
    modules = [one.name for one in pkgutil.walk_packages(vr.__path__, "virtualref.") if "__main__" not in one.name]
    assert len(modules) > 100
    assert not {name.split(".")[1] for name in modules} & set(vr.__all__) - {"codec", "compat", "ml"}
    for name in modules:
        parent, _, own = name.rpartition(".")
        assert importlib.import_module(name) is getattr(importlib.import_module(parent), own), name
