"""A damaged TIFF costs only itself."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_damaged_files_give_errors_that_name_them(tmp_path):
    command = [sys.executable, "-m", "tests.support.tiff_fuzz", str(tmp_path), "0", "250"]
    environment = os.environ | {"MALLOC_ARENA_MAX": "2"}
    root = Path(__file__).parents[3]
    process = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, (process.stderr[-2000:], [case.name for case in tmp_path.iterdir()])
    *failures, summary = process.stdout.splitlines()
    assert not failures
    assert json.loads(summary).keys() == {"read", "ScanError", "ReadError"}
