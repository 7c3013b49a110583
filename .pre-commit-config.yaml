# The hooks use the tools of the active environment, so they agree with .ci/run. Install them with ".[lint]".
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(virtualref/|pyproject\.toml$)
        pass_filenames: false
      - id: layers
        name: layers
        entry: lint-imports
        language: system
        files: ^(virtualref/|pyproject\.toml$)
        pass_filenames: false
