import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.catalogs import HOUR, age, assert_holds
from tests.support.files import forecast, write

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_pipeline(capsys, caplog, tmp_path):
    runpy.run_path(str(EXAMPLES / "ingestion_pipeline.py"))["main"](tmp_path)
    means = [line.split()[-1] for line in capsys.readouterr().out.splitlines() if line.startswith("2024")]
    assert means == ["281.5", "282.0", "283.0"]
    assert "fc_2024010118.h5" in caplog.text


def test_the_crontab_mails_only_what_is_wrong(tmp_path, catalog, data):
    lines = (EXAMPLES / "crontab").read_text().replace("/data/incoming", "data").replace("/data/", "").splitlines()
    jobs = [line.split(maxsplit=5)[5] for line in lines if line[:1] in tuple("*0123456789")]
    append, status, drop, expire, verify = jobs
    environment = {**os.environ, "CATALOG": catalog.url, "PATH": os.path.dirname(sys.executable)}

    def mail(job):
        done = subprocess.run(job, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    def arrive(hours_ago):
        release = now - np.timedelta64(hours_ago, "h")
        return write(forecast(hours_ago).assign_coords(release=[release]), data / f"{hours_ago}.nc")

    now = np.datetime64("now", "h")
    _, *paths = map(arrive, [100 * 24, *range(60, 0, -6)])
    age(data, HOUR)
    arrive(0)
    assert [mail(job) for job in (append, status, drop, expire, verify)] == [""] * 5
    assert_holds(catalog, paths)
    os.remove(paths[-1])
    assert paths[-1] in mail(verify) and paths[-1] in mail(status)
