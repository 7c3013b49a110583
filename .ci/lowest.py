"""Print constraints that hold each dependency to the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        name, bound, rest = requirement.partition(">=")
        if bound and ";" not in name:
            print(f"{name.partition('[')[0]}=={rest}")
