"""Turns a sampler, and PyTorch's subsets, into the list of samples for each epoch."""

import copy
import itertools
import random
import sys
import zlib
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dataset import Dataset

Indices = NDArray[np.int64]

# A sampler that states no length is taken to be endless after this many indices.
_LONGEST_UNSIZED = 2**25


def _is_of_torch(value: object, name: str) -> bool:
    """Tells whether a value has this class of `torch.utils.data`. A subclass may behave in any way."""
    return type(value) is getattr(sys.modules.get("torch.utils.data"), name, None)


def _checked(name: str, values: Iterable[Any], samples: int) -> Indices:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        raise TypeError(f"{name} is an iterable of indices, not {values!r}")
    if hasattr(values, "tolist"):
        values = values.tolist()
    listed = list(values if isinstance(values, Sized) else itertools.islice(values, _LONGEST_UNSIZED + 1))
    if not listed or (len(listed) > _LONGEST_UNSIZED and not isinstance(values, Sized)):
        raise ValueError(
            f"{name} gives {'over 2**25' if listed else 'no'} indices; it must give those of one epoch"
        )
    if np.ndim(listed[0]) > 0 or (indices := np.asarray(listed)).dtype.kind not in "iu":
        wrong = next((value for value in listed if type(value) is not int), listed[0])
        raise TypeError(f"{name} must give single integers, and gives {wrong!r}")
    outside = indices[(indices < 0) | (indices >= samples)]
    if outside.size:
        raise ValueError(f"{name} gives the index {outside[0]}, and the dataset has {samples} samples")
    return indices.astype(np.int64)


def unwrap(dataset: Any) -> tuple[Dataset, Indices | None]:
    """Returns the `Dataset` under PyTorch's wrappers, and the samples that they take, or `None` for all."""
    if _is_of_torch(dataset, "Subset"):
        inner, taken = unwrap(dataset.dataset)
        indices = _checked("a Subset", dataset.indices, len(dataset.dataset))
        return inner, indices if taken is None else taken[indices]
    if _is_of_torch(dataset, "ConcatDataset") or isinstance(dataset, list | tuple):
        parts = [unwrap(part) for part in getattr(dataset, "datasets", dataset)]
        joined = Dataset([inner for inner, _ in parts])
        if all(taken is None for _, taken in parts):
            return joined, None
        starts = itertools.accumulate((len(inner) for inner, _ in parts), initial=0)
        owns = [np.arange(len(inner)) if taken is None else taken for inner, taken in parts]
        return joined, np.concatenate([start + own for start, own in zip(starts, owns, strict=False)])
    return dataset if isinstance(dataset, Dataset) else Dataset(dataset), None


@contextmanager
def _seeded(seed: int, epoch: int, own: Any) -> Iterator[None]:
    """Seeds the generators that a sampler may draw from, and then puts them back as they were.

    So all ranks draw the same list, and so does a resumed run. `own` is the sampler's own generator, if it
    has one.
    """
    number = zlib.crc32(f"{seed} {epoch}".encode())
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(number)
        np.random.seed(number)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(number)
            if isinstance(own, torch.Generator):
                stack.callback(own.set_state, own.get_state())
                if epoch > 0:
                    own.manual_seed(own.initial_seed() ^ number)
        yield


class Sampling:
    """Gives each epoch's samples.

    Attributes:
        ranks: The number of ranks that the sampler is for, or 0 if it does not say.
        has_generator: Whether the sampler has a random generator of its own.
        share: The rank and the world size, if the sampler states them.
        is_split: Whether the sampler gives only this rank's samples. Otherwise the loader shares them out.
    """

    def __init__(self, sampler: Any, subset: Indices | None, samples: int, seed: int) -> None:
        self._subset, self._seed = subset, seed
        self._samples = samples if subset is None else len(subset)
        # An iterator can be read only once, so every epoch gets what it gave.
        self._sampler = (
            _checked("sampler", sampler, self._samples) if isinstance(sampler, Iterator) else sampler
        )
        self.ranks: int = getattr(sampler, "num_replicas", 0)
        self.share: tuple[int, int] | None = (getattr(sampler, "rank", 0), self.ranks) if self.ranks else None
        self.is_split = self.share is not None and not _is_of_torch(sampler, "DistributedSampler")
        self.has_generator = getattr(sampler, "generator", None) is not None
        # The sampler's epoch is left alone once the user has set it to anything but this number.
        self._epoch_given: int | None = 0

    def choose_epoch(self, epoch: int) -> None:
        """Passes the user's choice on to the sampler, which then follows the loader's epochs again."""
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
            self._epoch_given = epoch

    def preview(self) -> Indices | None:
        """Draws from a copy of the sampler, to learn its length and its faults without moving it on."""
        return self._draw(copy.copy(self._sampler), 0)

    def of_epoch(self, epoch: int) -> Indices | None:
        """Returns `None` for all samples. Without a sampler, it returns the same object every time."""
        if self._epoch_given is not None and getattr(self._sampler, "epoch", None) == self._epoch_given:
            self.choose_epoch(epoch)
        else:
            self._epoch_given = None
        return self._draw(self._sampler, epoch)

    def resumed_epoch(self, epoch: int) -> Indices | None:
        if not hasattr(self._sampler, "epoch"):
            self.choose_epoch(epoch)
        return self.of_epoch(epoch)

    def _draw(self, sampler: Any, epoch: int) -> Indices | None:
        if sampler is None:
            return self._subset
        if self.share and not self.is_split:
            # The list of all ranks lets a run resume with another number of them.
            total = min(sampler.total_size, len(sampler.dataset))
            sampler = copy.copy(sampler)
            vars(sampler).update(num_replicas=1, rank=0, num_samples=total, total_size=total)
        with _seeded(self._seed, epoch, getattr(sampler, "generator", None)):
            indices = _checked("sampler", sampler, self._samples)
        return indices if self._subset is None else self._subset[indices]
