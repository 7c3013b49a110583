"""An order of windows that is well mixed, and yet decodes each stored chunk about once."""

import itertools
from collections.abc import Iterator

import numpy as np

from virtualref.errors import UsageError, is_integer
from virtualref.ml.positions import WindowPositions
from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges

_ROUND_WINDOWS = 1 << 22  # the most window numbers that are mixed at once


class Batches:
    """Lists of window numbers: a DataLoader's `batch_sampler`. `Windows.batches` makes it.

    Each epoch lines up the blocks in a random order. That line of windows is cut into a share for each rank, and
    each share into one for each worker. A worker takes as many blocks as its buffer holds, and mixes their windows.
    """

    def __init__(
        self,
        positions: WindowPositions,
        nbytes: Ints,
        room: int,
        size: int,
        *,
        seed: int,
        rank: int,
        world_size: int,
        num_workers: int,
    ) -> None:
        _check_at_least(1, size=size, world_size=world_size)
        _check_at_least(0, seed=seed, rank=rank, num_workers=num_workers)
        if rank >= world_size:
            raise UsageError(f"`rank` is {rank}, and must be less than `world_size`, which is {world_size}")
        self._positions = positions
        self._seed = seed
        self._rank = rank
        self._workers = max(num_workers, 1)
        self._cost = np.maximum(nbytes / room, positions.counts / _ROUND_WINDOWS)  # as a part of one round
        total = int(positions.counts.sum())
        self._first, stop = (total * number // world_size for number in (rank, rank + 1))
        self._sizes = _batch_sizes(stop - self._first, -(-total // world_size), size)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Call it before each epoch, with the same number on every rank."""
        _check_at_least(0, epoch=epoch)
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[list[int]]:
        counts = self._positions.counts
        line = np.random.default_rng([self._seed, self.epoch]).permutation(np.flatnonzero(counts))
        ends = counts[line].cumsum()
        # A DataLoader hands batches to its workers in turn.
        shares = [int(self._sizes[worker :: self._workers].sum()) for worker in range(self._workers)]
        spans = itertools.pairwise(np.cumsum([self._first, *shares]).tolist())
        seeds = [self._seed, self.epoch]
        streams = [
            self._stream(line, ends, first, stop, np.random.default_rng([*seeds, self._rank + 1, worker]))
            for worker, (first, stop) in enumerate(spans)
        ]
        turns = zip(itertools.cycle(streams), self._sizes)
        return (list(itertools.islice(stream, size)) for stream, size in turns)

    def _stream(self, line: Ints, ends: Ints, first: int, stop: int, random: np.random.Generator) -> Iterator[int]:
        """The windows from `first` to `stop` in the line, mixed round by round."""
        places = np.arange(ends.searchsorted(first, "right"), ends.searchsorted(stop) + 1)
        for some in _rounds(places, self._cost[line[places]]):
            blocks = line[some]
            counts = self._positions.counts[blocks]
            owner, within = ranges(counts)
            place = (ends[some] - counts)[owner] + within
            mixed = random.permutation(self._positions.members(blocks)[(first <= place) & (place < stop)])
            for part in np.array_split(mixed, len(mixed) // 4096 + 1):
                yield from part.tolist()


def _rounds(places: Ints, costs: np.ndarray) -> list[Ints]:
    """Runs that each cost at most 1, or are one block. They are about equal, so that the last mixes well too."""
    room = max(1 - costs.max(), costs.min())  # a run may pass its share by part of one block
    before = costs.cumsum() - costs
    total = costs.sum()
    number = before // (total / np.ceil(total / room)) if total > 1 else np.zeros(len(costs))
    return np.split(places, np.flatnonzero(np.diff(number)) + 1)


def _batch_sizes(count: int, most: int, size: int) -> Ints:
    """Ranks must take equally many steps, and one may have a window less than the `most` that another has."""
    sizes = np.full(-(-count // size), size)
    sizes[-1:] -= -count % size
    if len(sizes) < -(-most // size) and count and size > 1:
        return np.append(sizes[:-1], [size - size // 2, size // 2])
    return sizes


def _check_at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if not is_integer(value) or value < least:
            raise UsageError(f"`{name}` is {value!r}. Pass an integer of at least {least}.")
