"""The loader's arguments that choose each sample's region and size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._arguments import count

# These are the defaults of torchvision's `RandomResizedCrop`.
_RESIZED_CROP = {"scale": (0.08, 1.0), "ratio": (3 / 4, 4 / 3)}


@dataclass(frozen=True, kw_only=True)
class SampleInfo:
    """What a `Loader` tells its `placement` function of a sample.

    Attributes:
        index: The sample's index in the `Dataset`.
        key: Its key.
        width, height: The size of its images, in a field that has no downscale.
        epoch: The current epoch.
        seed: A random number for this sample in this epoch. Make random choices with `random.Random(seed)`,
            so that a resumed run makes the same ones.
    """

    index: int
    key: str
    width: int
    height: int
    epoch: int
    seed: int


def size(name: str, value: Any) -> int | tuple[int, int] | None:
    """Checks an argument that is one side, or a height and a width."""
    if value is None or np.ndim(value) == 0:
        return None if value is None else count(name, value)
    if len(value) != 2:
        raise ValueError(f"{name} is a side, or a height and a width, not {value!r}")
    return count(name, value[0]), count(name, value[1])


def span(name: str, value: Any) -> list[float] | None:
    """Checks an argument that is a least and a greatest number, or one number for both."""
    if value is None:
        return None
    ends = [value, value] if np.ndim(value) == 0 else list(value)
    if len(ends) != 2 or not all(isinstance(end, Real) and not isinstance(end, bool) for end in ends):
        raise ValueError(f"{name} is a least and a greatest number, not {value!r}")
    return [float(end) for end in ends]


def resized_crop_spans(value: Any) -> list[list[float] | None] | None:
    if value is None or value is False:
        return None
    given = {} if value is True else value
    if not isinstance(given, Mapping) or not given.keys() <= _RESIZED_CROP.keys() or None in given.values():
        raise ValueError(f"resized_crop is a dict such as {_RESIZED_CROP}, not {value!r}")
    return [span(f"resized_crop {name}", ends) for name, ends in {**_RESIZED_CROP, **given}.items()]


def placer(function: Callable[[SampleInfo], Sequence[int]] | None) -> Callable[..., tuple[int, ...]] | None:
    """Wraps the user's `placement` function in one that takes and gives plain values."""
    if function is None:
        return None
    if not callable(function):
        raise TypeError(f"placement is a function, not {function!r}")

    def place(index: int, key: str, width: int, height: int, epoch: int, seed: int) -> tuple[int, ...]:
        sample = SampleInfo(index=index, key=key, width=width, height=height, epoch=epoch, seed=seed)
        try:
            answer = function(sample)
        except Exception as error:
            error.add_note(f"It was raised by the loader's placement function, for {sample}.")
            raise
        numbers = np.asarray(answer).tolist()
        is_region = isinstance(numbers, list) and len(numbers) in (4, 5)
        if not (
            is_region
            and all(isinstance(n, Integral) and abs(int(n)) < 2**31 for n in numbers)
            and min(numbers[2:]) >= 0
        ):
            raise ValueError(
                f"placement gave {answer!r} for {sample.key}; it must give the integers "
                "(x, y, width, height), and may add a flip"
            )
        return *numbers[:4], any(numbers[4:])

    return place
