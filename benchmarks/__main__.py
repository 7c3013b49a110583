import argparse
import importlib
import sys
import tempfile
import warnings
from pathlib import Path

SUITES = ("reading", "indexing", "scale", "remote", "training", "materializing", "views", "grib", "serving")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Prints a Markdown table. Exits with 1 if a target is missed."
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--folder", type=Path, help="keep the workloads here for the next run")
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer peers, to try the benchmarks out")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    warnings.simplefilter("ignore")
    print("| job | virtualref | beside it | target | met |\n|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        for suite in options.suites or SUITES:
            for row in importlib.import_module(f"benchmarks.{suite}").run(folder, options.quick):
                peers = ", ".join(f"{name} {number(value)}" for name, value in row["peers"].items())
                peers += f" ({row['notes']})" if "notes" in row else ""
                cells = [
                    row["job"],
                    f"{number(row['ours'])} {row['unit']}",
                    peers,
                    row["target"],
                    "yes" if row["met"] else "**no**",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
                missed |= not row["met"]
    sys.exit(missed)


if __name__ == "__main__":
    main()
