"""Any archive, in any mode: equal to xarray on the files, or refused."""

import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support import stock
from tests.support.files import forecast, opened, write

PACKINGS = [
    {},
    {"_FillValue": -1.0},
    {"dtype": "f8", "_FillValue": None},
    {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -99},
    {"dtype": "i2", "scale_factor": 0.125, "add_offset": 16.0, "_FillValue": 9999},
]
CHOICES = {
    "length": st.integers(1, 3),
    "chunk": st.sampled_from([1, 2, "all"]),
    "inner": st.sampled_from([(1, 2, 2), (2, 2, 3), (2, 1, 3)]),
    "packing": st.sampled_from(PACKINGS),
    "steps": st.integers(2, 4),
    "variables": st.sampled_from([("t2m", "u"), ("u",)]),
    "descending": st.sampled_from([False, False, False, True]),
    "overlap": st.sampled_from([0, 0, 0, 1]),
}


@st.composite
def archives(draw):
    """Only a few things drift in each, or hardly any would be native."""
    shared = {name: draw(choices) for name, choices in CHOICES.items()} | {"descending": False, "overlap": 0}
    drifting = ["length", *draw(st.lists(st.sampled_from(list(CHOICES)), max_size=3))]
    files = [shared | {name: draw(CHOICES[name]) for name in drifting} for _ in range(draw(st.integers(2, 4)))]
    return files, draw(st.permutations(range(len(files))))


def write_archive(folder, files):
    paths, end = [], 2
    for number, file in enumerate(files):
        releases = np.arange(file["length"]) + end - file["overlap"]
        end = releases[-1] + 1
        releases = releases[::-1] if file["descending"] else releases
        dataset = forecast(releases, shape=(file["steps"], 2, 3), variables=file["variables"], seed=number)
        chunks = (file["length"] if file["chunk"] == "all" else file["chunk"], *file["inner"])
        paths.append(write(dataset.where(dataset > 40), folder / f"{number}.nc", chunks=chunks, **file["packing"]))
    return paths


def latest_of_each_release(paths):
    parts = [opened(path) for path in paths]
    labels = [part["release"].values for part in parts]
    kept = [
        part.drop_sel(release=np.concatenate([labels[0][:0], *labels[n + 1 :]]), errors="ignore")
        for n, part in enumerate(parts)
    ]
    kept = [part for part in kept if part.sizes["release"]]
    return xr.concat(kept, "release", data_vars="all", coords="minimal", join="outer").sortby("release")


@given(archive=archives(), zarr_format=st.sampled_from([None, 3]))
@settings(max_examples=settings().max_examples * 5 // 8)
def test_every_mode_is_equal_or_refused(tmp_path_factory, archive, zarr_format):
    files, order = archive
    paths = np.array(write_archive(tmp_path_factory.mktemp("archive"), files))[list(order)].tolist()
    references = vr.combine(paths, ragged=["step"], on_conflict="replace", workers=1)
    expected, refused = latest_of_each_release(paths), set()
    for chunks in ("native", "file", "auto"):
        try:
            exported = references.to_dict(chunks=chunks, zarr_format=zarr_format)
        except vr.ExportError as error:
            assert ".nc" in str(error)
            refused.add(chunks)
            continue
        if stock.HAS_RECTILINEAR or not stock.is_rectilinear(exported):
            xr.testing.assert_equal(stock.open_dataset(exported), expected)
    assert "auto" not in refused or refused == {"native", "file", "auto"}
    assert "file" not in refused or any(file["descending"] or file["overlap"] for file in files)
