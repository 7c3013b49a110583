"""Print the table in docs/reference/combining-rules.md: `python -m benchmarks.drift_table`."""

import tempfile
import warnings
from pathlib import Path

import xarray as xr

import virtualref as vr
from benchmarks import peers
from tests.support.drifts import DRIFTS, expected_dataset, oriented_like


def ours(paths, out, settings):
    for path in paths:
        vr.Catalog(out).append(path, **settings)
    return xr.open_dataset(out, engine="virtualref")


def kerchunk(paths, out, settings):
    peers.kerchunk_build(paths, f"{out}.json")
    return peers.kerchunk_open(f"{out}.json")


def virtualizarr(paths, out, settings):
    peers.icechunk_build(paths, out)
    return peers.icechunk_open(out, paths[0])


def virtualizarr_appending(paths, out, settings):
    peers.icechunk_build(paths[:1], out)
    for path in paths[1:]:
        peers.icechunk_append(path, out)
    return peers.icechunk_open(out, paths[0])


TOOLS = {
    "virtualref": ours,
    "Kerchunk": kerchunk,
    "VirtualiZarr": virtualizarr,
    "VirtualiZarr, appending": virtualizarr_appending,
}


def outcome(tool, drift, paths, out):
    refusals = vr.CombineError if tool is ours else Exception
    try:
        found = tool(paths, out, drift.settings).load()
    except refusals:
        return "rejected"
    if drift.refusal:
        return "**wrong**"
    expected = expected_dataset(paths, ragged=bool(drift.settings))
    try:
        found = oriented_like(expected, found.set_coords(set(expected.coords) & set(found.variables)).sortby("release"))
        xr.testing.assert_allclose(found, expected, rtol=1e-6)
    except (AssertionError, ValueError, TypeError):
        return "**wrong**"
    return "right"


def main():
    warnings.simplefilter("ignore")
    print(f"| what changes | {' | '.join(TOOLS)} |\n{'|---' * (len(TOOLS) + 1)}|")
    for name, drift in DRIFTS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = drift.write(Path(folder) / "files")
            outcomes = [outcome(tool, drift, paths, Path(folder) / tool.__name__) for tool in TOOLS.values()]
        print(f"| {name} | {' | '.join(outcomes)} |")


if __name__ == "__main__":
    main()
