"""Damages TIFFs and their sidecars at random, and scans and reads each under a cap on memory.

Usage: python -m tests.support.tiff_fuzz FOLDER SEED COUNT. It prints what went wrong, and last how the files fared.
"""

import json
import logging
import random
import resource
import struct
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
import tifffile

import virtualref as vr
from tests.support.tiff import TILED, opened, pixels, write_tiff

MORE_ADDRESSES = 2 << 30  # threads reserve far more than they use
MORE_MEMORY = 400 << 20
EXTREMES = (0, 1, 2, 3, 7, 255, 4096, 65535, 1 << 20, (1 << 24) - 1, (1 << 31) - 1, (1 << 32) - 1)
SAMPLES = {
    "plain": ("i2", 3, {"blockysize": 16, "nodata": 7}),
    "one strip": ("u1", 1, {"blockysize": 37, "endianness": "big"}),
    "deflate": ("f4", 1, {"compress": "deflate", "nodata": -9999, **TILED}),
    "lzw": ("u2", 3, {"compress": "lzw", "predictor": 2, "interleave": "band", "bigtiff": "yes", "blockysize": 16}),
    "zstd": ("f8", 1, {"compress": "zstd", "predictor": 3, "blockysize": 37}),
    "stock zstd": ("i4", 1, {"compress": "zstd", **TILED}),
    "lzma": ("u1", 2, {"compress": "lzma", "alpha": "yes", **TILED}),
    "packbits": ("u1", 1, {"compress": "packbits", "nbits": 7, "blockysize": 16}),
    "jpeg": ("u1", 3, {"compress": "jpeg", "photometric": "ycbcr", **TILED}),
    "lerc": ("f4", 1, {"compress": "lerc", "blockysize": 37}),
    "webp": ("u1", 3, {"compress": "webp", **TILED}),
    "cmyk": ("u1", 4, {"photometric": "cmyk", "compress": "deflate"}),
    "sparse": ("u1", 4, {"sparse_ok": True, "window": ((0, 16), (0, 16)), "alpha": "yes", **TILED}),
    "sidecars": ("u1", 1, {"profile": "baseline", "tfw": True, "nodata": 7}),
}


def write_samples(folder):
    """Return each sample's files by name. The first is the TIFF."""
    for name, (dtype, bands, options) in SAMPLES.items():
        write_tiff(folder / name / "a.tif", pixels(dtype, (bands, 37, 41)), **options)
    for name, is_internal in (("mask", True), ("msk", False)):
        path = write_tiff(folder / name / "a.tif", pixels("u1"), compress="deflate")
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), opened(path, "r+") as target:
            target.write_mask(pixels()[0] > 50)
    (folder / "cog").mkdir()
    rasterio.shutil.copy(folder / "mask" / "a.tif", folder / "cog" / "a.tif", driver="COG", blocksize=128)
    samples = {}
    for sample in sorted(folder.iterdir()):
        files = sorted(sample.iterdir(), key=lambda file: (file.name != "a.tif", file.name))
        samples[sample.name] = {file.name: (file.read_bytes(), fields_of(file)) for file in files}
    return samples


def fields_of(path):
    """Return where each field of a TIFF and its values lie, and the byte order."""
    if path.suffix not in (".tif", ".msk"):
        return []
    with tifffile.TiffFile(path) as file:
        return [(tag.offset, tag.valueoffset, file.byteorder) for page in file.pages for tag in page.tags]


def damage(data, fields, rng):
    """Most damage is aimed at the directories, since a random byte is nearly always a pixel's."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        way = rng.choice(("field", "value", "value", "extreme", "extreme", "bit", "run") if fields else ("bit", "run"))
        entry, value, order = rng.choice(fields) if fields else (0, 0, "<")
        if way == "extreme":
            data[value : value + 4] = struct.pack(order + "I", rng.choice(EXTREMES))
        elif way == "run":
            at = rng.randrange(len(data))
            data[at : at + 16] = rng.randbytes(len(data[at : at + 16]))
        else:
            places = {"field": entry + rng.randrange(12), "value": value + rng.randrange(4)}
            data[min(places.get(way, rng.randrange(len(data))), len(data) - 1)] ^= 1 << rng.randrange(8)
    return bytes(data[: rng.randrange(1, len(data))] if rng.random() < 0.03 else data)


def outcome_of(path):
    """Damage may leave a sound image that is huge and sparse, so only the corners of a large one are read."""
    try:
        image = vr.scan(path).to_xarray()["band_data"]
        for corner in [slice(None)] if image.size < 1 << 20 else [slice(8), slice(-8, None)]:
            np.asarray(image[corner, corner, corner])
    except (vr.ScanError, vr.ReadError) as error:
        text = str(error).replace("Out of memory reading of", "")  # libtiff says so of a count that it will not try
        if str(path) not in text or "alloc" in text.lower() or "memory" in text.lower():
            raise
        return type(error).__name__
    return "read"


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(folder, seed, count):
    warnings.simplefilter("ignore")
    logging.disable()
    samples = write_samples(folder / "samples")
    for name in samples:
        assert outcome_of(folder / "samples" / name / "a.tif") == "read"
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + MORE_ADDRESSES,) * 2)
    limit = peak_memory() + MORE_MEMORY
    outcomes = Counter()
    for number in range(seed, seed + count):
        rng = random.Random(number)
        name = rng.choice(list(samples))
        victim = rng.choice(list(samples[name]))
        case = folder / f"{number} {name}"  # it stays if the process dies, or if the case fails
        case.mkdir()
        for file, (data, fields) in samples[name].items():
            (case / file).write_bytes(damage(data, fields, rng) if file == victim else data)
        try:
            outcome = outcome_of(case / "a.tif")
            if peak_memory() > limit:
                limit = peak_memory()
                raise MemoryError(f"it took the process to {limit >> 20} MiB")
        except Exception as error:
            outcomes["failed"] += 1
            print(f"{case.name}: {error!r}", flush=True)
            continue
        outcomes[outcome] += 1
        for file in case.iterdir():
            file.unlink()
        case.rmdir()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
