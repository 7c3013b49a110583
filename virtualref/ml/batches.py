"""An order of windows that is well mixed, and yet decodes each stored chunk about once."""

import itertools
from collections.abc import Iterator

import numpy as np

from virtualref.errors import Remedy, UsageError, is_integer
from virtualref.ml.positions import WindowPositions
from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges

_ROUND_WINDOWS = 1 << 22  # the most window numbers that are mixed at once


class Batches:
    """Shuffled lists of window numbers, to pass to a DataLoader as its `batch_sampler`.

    `Windows.batches` creates it. Its length is the number of batches in an epoch, and iterating over it gives them.

    Each epoch puts the blocks of neighbouring windows in a random order. That sequence of windows is cut into a share
    for each rank, and each share into a share for each worker. A worker takes as many blocks as its buffer holds, and
    mixes their windows.

    Attributes
    ----------
    epoch : int
        The epoch that the next iteration gives. `set_epoch` changes it.
    """

    def __init__(
        self,
        positions: WindowPositions,
        nbytes: Ints,
        capacity: int,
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
            raise UsageError(
                f"`rank` is {rank}, and must be less than `world_size`, which is {world_size}.",
                facts={"option": "rank"},
            )
        self._positions = positions
        self._seed = seed
        self._rank = rank
        self._workers = max(num_workers, 1)
        # The share of a round that each block takes, in memory or in the number of its windows.
        self._cost = np.maximum(nbytes / capacity, positions.counts / _ROUND_WINDOWS)
        total = int(positions.counts.sum())
        self._first = total * rank // world_size
        stop = total * (rank + 1) // world_size
        largest_share = -(-total // world_size)
        self._sizes = _batch_sizes(stop - self._first, largest_share, size)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the windows. Call this before each epoch, with the same number on every rank.

        Parameters
        ----------
        epoch
            The number of the epoch, from 0.

        Raises
        ------
        UsageError
            If `epoch` is not an integer of at least 0.
        """
        _check_at_least(0, epoch=epoch)
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[list[int]]:
        """Iterate over the batches of this rank in the present epoch."""
        counts = self._positions.counts
        order = np.random.default_rng([self._seed, self.epoch]).permutation(np.flatnonzero(counts))
        ends = counts[order].cumsum()
        # A DataLoader hands batches to its workers in turn.
        shares = [int(self._sizes[worker :: self._workers].sum()) for worker in range(self._workers)]
        spans = itertools.pairwise(np.cumsum([self._first, *shares]).tolist())
        streams = []
        for worker, (first, stop) in enumerate(spans):
            generator = np.random.default_rng([self._seed, self.epoch, self._rank + 1, worker])
            streams.append(self._stream(order, ends, first, stop, generator))
        turns = zip(itertools.cycle(streams), self._sizes)
        return (list(itertools.islice(stream, size)) for stream, size in turns)

    def _stream(self, order: Ints, ends: Ints, first: int, stop: int, generator: np.random.Generator) -> Iterator[int]:
        """Yield one worker's windows: those from `first` to `stop` in the epoch's sequence, mixed round by round.

        `order` has the blocks in that sequence, and `ends` has the position in it at which each block's windows end.
        """
        places = np.arange(ends.searchsorted(first, "right"), ends.searchsorted(stop) + 1)
        for round_places in _split_into_rounds(places, self._cost[order[places]]):
            blocks = order[round_places]
            counts = self._positions.counts[blocks]
            owner, within = ranges(counts)
            place = (ends[round_places] - counts)[owner] + within
            is_in_share = (first <= place) & (place < stop)
            mixed = generator.permutation(self._positions.members(blocks)[is_in_share])
            for part in np.array_split(mixed, len(mixed) // 4096 + 1):
                yield from part.tolist()


def _split_into_rounds(places: Ints, costs: np.ndarray) -> list[Ints]:
    """Split a sequence of blocks into rounds, each of which costs at most 1 or is a single block.

    The rounds are about equal, so that the last round mixes well too.
    """
    total = costs.sum()
    if total <= 1:
        return [places]
    largest_share = max(1 - costs.max(), costs.min())  # a round may pass its share by part of one block
    share = total / np.ceil(total / largest_share)
    round_numbers = (costs.cumsum() - costs) // share
    return np.split(places, np.flatnonzero(np.diff(round_numbers)) + 1)


def _batch_sizes(count: int, largest_count: int, size: int) -> Ints:
    """Return the size of each batch of a rank that has `count` windows.

    All ranks must take equally many steps. Another rank may have one window more, `largest_count`, and need a further
    batch for it. This rank then splits its last batch in two.
    """
    sizes = np.full(-(-count // size), size)
    sizes[-1:] -= -count % size
    is_one_step_short = len(sizes) < -(-largest_count // size)
    if is_one_step_short and count and size > 1:
        return np.append(sizes[:-1], [size - size // 2, size // 2])
    return sizes


def _check_at_least(least: int, **values: int) -> None:
    """Raise UsageError unless each keyword argument is an integer of at least `least`."""
    for name, value in values.items():
        if not is_integer(value) or value < least:
            raise UsageError(
                f"`{name}` is {value!r}.",
                facts={"option": name},
                remedies=[Remedy(f"Pass an integer of at least {least}.")],
            )
