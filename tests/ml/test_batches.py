import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from virtualref.errors import UsageError
from virtualref.storage import Storage

pytestmark = pytest.mark.quick

CHIP = {"sample": 1, "y": 4, "x": 4, "time": 1}
CHUNKS, CHUNK_BYTES = 150, 8 * 64 * 64 * 2


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Windows over chunks of 8 dates, with room for 40 of them. Each value is its date."""
    path = tmp_path_factory.mktemp("stack") / "a.zarr"
    dates = np.arange(8 * CHUNKS, dtype="u2")[:, None, None]
    zarr.create_array(path, data=np.tile(dates, (1, 64, 64)), chunks=(8, 64, 64), dimension_names=["time", "y", "x"])
    refs = vr.scan(path)
    return lambda: vr.ml.Windows(refs, size={"time": 1, "y": 32, "x": 32}, max_memory=66 * CHUNK_BYTES)


def chunks_of(batch):
    return {number // 32 for number in batch}


@given(
    size=st.integers(1, 40),
    world_size=st.integers(1, 9),
    workers=st.integers(0, 5),
    seed=st.integers(0, 9),
    memory=st.sampled_from([1, 20_000, "1GB"]),
)
def test_ranks_share_each_window_once_in_equally_many_steps(ragged, size, world_size, workers, seed, memory):
    windows = vr.ml.Windows(ragged[0], size=CHIP, variables=["B02"], max_memory=memory)
    options = {"seed": seed, "world_size": world_size, "num_workers": workers}
    samplers = [windows.batches(size, rank=rank, **options) for rank in range(world_size)]
    epochs = [list(sampler) for sampler in samplers]
    assert sorted(number for epoch in epochs for batch in epoch for number in batch) == list(range(len(windows)))
    assert [len(sampler) for sampler in samplers] == [len(epoch) for epoch in epochs]
    assert size == 1 or len({len(epoch) for epoch in epochs}) == 1
    assert all(0 < len(batch) <= size for epoch in epochs for batch in epoch)
    assert all(len(batch) == size for epoch in epochs for batch in epoch[:-2])


def test_the_order_depends_on_the_seed_and_the_epoch_alone(stack):
    batches = stack().batches(32, seed=3)
    first = list(batches)
    assert first == list(batches) == list(stack().batches(32, seed=3)) != list(stack().batches(32, seed=4))
    batches.set_epoch(1)
    assert chunks_of(next(iter(batches))) != chunks_of(first[0])
    batches.set_epoch(0)
    assert list(batches) == first


def test_an_epoch_mixes_chunks_and_reads_each_once_in_bounded_memory(stack, monkeypatch):
    windows, reads, read_ranges = stack(), Counter(), Storage.read_ranges
    monkeypatch.setattr(Storage, "read_ranges", lambda *given: reads.update([given[1]]) or read_ranges(*given))
    batches = list(windows.batches(32))
    windows[0]  # for the imports
    reads.clear()
    windows = stack()
    tracemalloc.start()
    for batch in batches:
        assert [item["data"][0, 0, 0] for item in windows.__getitems__(batch)] == [number // 4 for number in batch]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(reads), max(reads.values())) == (CHUNKS, 1)
    assert np.mean([len(chunks_of(batch)) for batch in batches]) >= 16
    assert peak < 70 * CHUNK_BYTES


@pytest.mark.parametrize(("workers", "size", "shared"), [(3, 32, 0), (4, 24, 3)])
def test_workers_share_at_most_the_chunks_on_their_borders(stack, workers, size, shared):
    batches = list(stack().batches(size, num_workers=workers))
    own = [chunks_of(itertools.chain(*batches[worker::workers])) for worker in range(workers)]
    assert CHUNKS <= sum(map(len, own)) <= CHUNKS + shared


@pytest.mark.parametrize("arguments", [{"size": 0}, {"seed": -1}, {"seed": None}, {"rank": 1}, {"num_workers": 1.5}])
def test_wrong_arguments_are_named(stack, arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        stack().batches(**{"size": 4} | arguments)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataloader_with_worker_processes(ragged, start):
    data = pytest.importorskip("torch.utils.data", reason="torch is not installed")
    refs, oracle = ragged
    every = vr.ml.Windows(refs, size=CHIP)
    table = {dim: np.array([every.origin(number)[dim] for number in range(len(every))]) for dim in CHIP}
    labels = {"row": np.arange(len(every)), "crop": ["rye"] * len(every)}
    windows = vr.ml.Windows(refs, size=CHIP, origins=table | labels)
    windows.__getitems__(range(0, len(windows), 40))  # so that there are threads and a buffer to fork
    batches = windows.batches(16, seed=1, num_workers=2)
    options = {"num_workers": 2, "multiprocessing_context": start, "persistent_workers": True, "timeout": 300}
    loader = data.DataLoader(windows, batch_sampler=batches, **options)
    for epoch in range(2):
        batches.set_epoch(epoch)
        for numbers, batch in zip(batches, loader, strict=True):
            assert (batch["row"].tolist(), batch["crop"]) == (numbers, ["rye"] * len(numbers))
            for number, chip in zip(numbers, batch["B03"].numpy(), strict=True):
                box = tuple(slice(table[dim][number], table[dim][number] + n) for dim, n in CHIP.items())
                np.testing.assert_array_equal(chip, oracle["B03"].values[box], strict=True)
