import os
import runpy
import subprocess
import sys
from pathlib import Path

from tests.catalog.helpers import HOUR, age, assert_holds

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_pipeline(capsys, caplog, tmp_path):
    runpy.run_path(str(EXAMPLES / "ingestion_pipeline.py"))["main"](tmp_path)
    means = [line.split()[-1] for line in capsys.readouterr().out.splitlines() if line.startswith("2024")]
    assert means == ["281.5", "282.0", "283.0"]
    assert "fc_2024010118.h5" in caplog.text


def test_the_crontab_mails_only_what_is_wrong(tmp_path, catalog, arrive, data):
    lines = (EXAMPLES / "crontab").read_text().replace("/data/incoming", "data").replace("/data/", "").splitlines()
    append, expire, verify = (line.split(maxsplit=5)[5] for line in lines if line[:1] in tuple("*0123456789"))
    environment = {**os.environ, "CATALOG": catalog.url, "PATH": os.path.dirname(sys.executable)}

    def mail(job):
        done = subprocess.run(job, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    paths = arrive(0, 1)
    age(data, HOUR)
    arrive(2)
    assert mail(append) == mail(expire) == ""
    assert_holds(catalog, paths)
    os.remove(paths[0])
    assert paths[0] in mail(verify)
