"""Batches of tensors for training."""

import itertools
import logging
import os
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from types import SimpleNamespace
from typing import Any, Literal, Self

import numpy as np

from . import _native
from ._dataset import Dataset, Path

_STATE_VERSION = 1
_SAMPLES_TO_GUESS_FROM = 8


@dataclass(frozen=True)
class Field:
    """What a field's images become: by default [batch, channels, height, width]."""

    channels: Literal["gray", "rgb", "rgba"] | int = "rgb"
    """Colours, which a float holds as 0 to 1. Or a number of channels to take as they are stored, as
    labels and depth need; 1 gives [batch, height, width]."""
    dtype: Any = "uint8"
    """uint8, uint16, float16, bfloat16 or float32: by name, or as PyTorch's or NumPy's type."""
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    pad: float | Sequence[float] = 0
    """The final value where there is no image."""
    order: Literal["chw", "hwc"] = "chw"
    """With "hwc" the channels come last. Its `permute(0, 3, 1, 2)` has PyTorch's `channels_last` format."""


def _plain(field: Field) -> SimpleNamespace:
    """A field as the native loader takes it."""
    given = {"mean": field.mean, "std": field.std, "pad": field.pad}
    numbers = {name: None if value is None else np.ravel(value).tolist() for name, value in given.items()}
    dtype = getattr(field.dtype, "__name__", str(field.dtype)).removeprefix("torch.")
    return SimpleNamespace(channels=field.channels, dtype=dtype, order=field.order, **numbers)


def _guess(dataset: Dataset, name: str) -> Field | type[bytes]:
    """What suits a field's first files. If they are bad images, their batch tells why."""
    found = []
    for sample in range(min(len(dataset), _SAMPLES_TO_GUESS_FROM)):
        with suppress(_native.DataError, OSError):
            found.append(dataset._native.describe(sample, name, dataset._limits))
    pixels = [pixel for pixel in found if pixel]
    if not pixels:
        return Field() if name == "image" or not found else bytes
    channels, depth = map(max, zip(*pixels, strict=True))
    if depth == 16:
        return Field(channels, "uint16")
    return Field("rgb" if name == "image" or channels == 3 else "rgba" if channels == 4 else channels)


def _count(name: str, value: Any, bits: int = 32) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} is an integer, not {value!r}")
    if not 0 <= int(value) < 2**bits:
        raise ValueError(f"{name} is 0 to 2**{bits} - 1, not {value}")
    return int(value)


def _flag(name: str, value: Any) -> bool:
    """Refuses a value such as "vertical" or 0.2, which asks for more than yes or no."""
    is_what_flip_does = name == "flip" and value in ("horizontal", 0.5)
    if not (value is None or value in (False, True) or is_what_flip_does):
        hint = "; it swaps left and right in a random half of the samples" if name == "flip" else ""
        raise ValueError(f"{name} is True or False, not {value!r}{hint}")
    return bool(value)


def _crop_size(crop: Any) -> tuple[int, ...]:
    sides = [crop, crop] if np.ndim(crop) == 0 else list(crop)
    if len(sides) != 2:
        raise ValueError(f"crop is a side, or a height and a width, not {crop!r}")
    return tuple(_count("crop", side) for side in sides)


def _rank_and_world_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _cuda_ordinal(device: str, tensors: str) -> int:
    """The CUDA device to decode on. Raises `GpuError` with the reason if there can be none."""
    ordinal = int(device.partition(":")[2] or 0)
    if tensors == "numpy":
        raise _native.GpuError("NumPy arrays lie in host memory")
    if tensors == "torch":
        import torch

        if not torch.cuda.is_available():
            raise _native.GpuError("PyTorch has no CUDA device; the faster path needs one, and Vulkan")
        try:
            return ordinal if ":" in device else torch.cuda.current_device()
        except RuntimeError as error:
            raise _native.GpuError(str(error)) from None
    return ordinal


class _EpochSetter:
    """What Lightning finds as a loader's `sampler`, and tells the number of each epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # Unlike `Loader.set_epoch`, this never warns: a trainer may rightly end an epoch early.
        self._loader._start_epoch(epoch)


class Loader:
    """Yields a dict for each batch, which it reads and decodes ahead on other threads.

    A batch has a tensor for each image field, a list for each field of bytes, and:

    - "key": the samples' keys;
    - "class": their class numbers, if the dataset has classes;
    - "placement": on the CPU, the x, y, width, height and flip of the part of each that is shown.

    Args:
        dataset: A `Dataset`, or the folder of one.
        fields: A `Field`, or `bytes`, for each field that is wanted. By default all are: an 8-bit "image"
            as RGB, other images as they are stored (a palette's indices), and other files as bytes.
        crop: The height and width to crop or pad to. By default images are padded to the batch's largest.
        random_crop: Crop at a random place, and not in the middle. A sample's images share it.
        same_size: A sample whose images differ in size is bad. Turning this off needs `crop=None`.
        flip: Swap left and right in a random half of the samples.
        seed: With the epoch, it decides the order, crops and flips. All ranks need the same.
        rank, world_size: By default `torch.distributed`'s, or else `torchrun`'s variables.
        device: "cuda" or "cuda:N" decodes on that GPU or raises `GpuError`. "cpu" decodes on the CPU.
            "auto" takes the current CUDA device if it can; `decodes_on` tells.
        tensors: Whose tensors to yield. With "dlpack", pass them to your library's `from_dlpack`.
        on_error: "skip" leaves a bad sample out of its batch, with a warning that names it.
        resident: Upload all coded images once, and keep them on the GPU.
        prefetch: The batches that are made ahead.
        threads: The threads that read and decode; by default one for each core.
    """

    device: str
    """Where the tensors lie: "cpu" or "cuda:N"."""
    decodes_on: str
    """Where it decodes and, if that is the CPU, why."""
    batch_sampler = None
    """Lightning reads this from any loader that has a `sampler`."""

    def __init__(
        self,
        dataset: Dataset | Path,
        batch_size: int,
        fields: Mapping[str, Field | type[bytes]] | None = None,
        *,
        crop: int | tuple[int, int] | None = None,
        random_crop: bool = False,
        same_size: bool = True,
        flip: bool = False,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "auto",
        tensors: Literal["torch", "numpy", "dlpack"] = "torch",
        on_error: Literal["raise", "skip"] = "raise",
        resident: bool = False,
        prefetch: int = 3,
        threads: int = 0,
    ) -> None:
        kind = str(device).partition(":")[0]
        choices = [
            ("device", kind, ("auto", "cpu", "cuda")),
            ("tensors", tensors, ("torch", "numpy", "dlpack")),
            ("on_error", on_error, ("raise", "skip")),
        ]
        for name, value, known in choices:
            if value not in known:
                raise ValueError(f"{name} is one of {known}, not {value!r}")
        if random_crop and crop is None:
            raise ValueError("random_crop needs a crop size")
        if (rank is None) != (world_size is None):
            raise ValueError("give both rank and world_size, or neither")
        if rank is None:
            rank, world_size = _rank_and_world_size()

        self.dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        if fields is None:
            fields = {name: _guess(self.dataset, name) for name in self.dataset.fields}
        if not isinstance(fields, Mapping) or not all(
            isinstance(field, Field) or field is bytes for field in fields.values()
        ):
            raise TypeError("fields maps each name to an l3codec.Field, or to bytes")
        images = [(name, _plain(field)) for name, field in fields.items() if isinstance(field, Field)]
        if tensors == "numpy" and any(field.dtype == "bfloat16" for _, field in images):
            raise ValueError("NumPy has no bfloat16")
        counts = dict(
            batch_size=batch_size, rank=rank, world_size=world_size, prefetch=prefetch, threads=threads
        )
        flags = dict(
            random_crop=random_crop,
            same_size=same_size,
            flip=flip,
            shuffle=shuffle,
            drop_last=drop_last,
            skip_bad=on_error == "skip",
            resident=resident,
        )
        settings = {
            **{name: _count(name, value) for name, value in counts.items()},
            **{name: _flag(name, value) for name, value in flags.items()},
            "images": images,
            "limits": self.dataset._limits,
            "bytes": [name for name, field in fields.items() if field is bytes],
            "crop": None if crop is None else _crop_size(crop),
            "seed": _count("seed", seed, bits=64),
        }
        self._share = f"rank {rank} of {world_size}"
        self._tensors = tensors
        self._from_dlpack = self._importer()
        self._native = self._open(settings, str(device))
        logging.getLogger("l3codec").info("%s decodes on %s", self._share, self.decodes_on)
        self._length, self._settings = self._native.batches(), self._native.settings()
        # The position is kept here, so that a batch counts only once it has been yielded.
        self._epoch, self._batch = 0, 0
        # Whether the next iterator goes on from the position, as it does after `load_state_dict`.
        self._resumes = False
        # Each iterator has a token. This is the token of the last one that was made.
        self._newest: object = None
        # This is the token of the iterator that is giving batches, if there is one.
        self._running: object = None
        # This closes a loader that is dropped. It also runs at exit, before the drivers shut down under
        # the loader's threads.
        weakref.finalize(self, self._native.close)

    def _importer(self) -> Any:
        if self._tensors != "torch":
            return np.from_dlpack if self._tensors == "numpy" else lambda tensor: tensor
        try:
            from torch.utils.dlpack import from_dlpack
        except ImportError as error:
            raise ImportError("install PyTorch, or pass tensors='numpy' or tensors='dlpack'") from error
        return from_dlpack

    def _open(self, settings: dict[str, Any], device: str) -> _native.Loader:
        why, ordinal = "as asked", None
        if not device.startswith("cpu"):
            try:
                ordinal = _cuda_ordinal(device, self._tensors)
                native = _native.Loader(self.dataset._native, settings, ordinal)
                self.device = f"cuda:{ordinal}"
                self.decodes_on = f"{native.place()}, into CUDA's memory"
                return native
            except _native.GpuError as error:
                if device != "auto":
                    raise
                why = str(error)
        self.device, self.decodes_on = "cpu", f"the CPU ({why})"
        if ordinal is not None and self._tensors == "torch":
            warnings.warn(f"l3codec decodes on {self.decodes_on}", stacklevel=3)
        return _native.Loader(self.dataset._native, settings, None)

    def __len__(self) -> int:
        """The batches in an epoch, which are as many on every rank."""
        return self._length

    @property
    def epoch(self) -> int:
        """The current epoch, as after `load_state_dict`."""
        return self._epoch

    @property
    def sampler(self) -> _EpochSetter:
        """An object with `set_epoch`, which is where trainers such as Lightning look for it."""
        return _EpochSetter(self)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Runs an epoch. That is the next one if any batch of the current one has been taken, unless
        `set_epoch` or `load_state_dict` has been called since."""
        self._newest, self._running = object(), None
        return self._batches(self._newest)

    def _move_to(self, epoch: int, batch: int) -> None:
        """It frees the batches that were made ahead."""
        self._native.restore(epoch, batch, self._settings)
        self._epoch, self._batch = epoch, batch

    def _batches(self, iterator: object) -> Iterator[dict[str, Any]]:
        # This runs only when the first batch is asked for, as Lightning sets the epoch after `iter`.
        if self._newest is iterator:
            if not self._resumes:
                self._move_to(self._epoch + (self._batch > 0), 0)
            self._resumes, self._running = False, iterator
        try:
            for number in itertools.count(self._batch + 1):
                if self._running is not iterator:
                    raise RuntimeError("the loader has been moved or started again; use its newest iterator")
                batch = self._next_batch()
                if batch is None:
                    return self._move_to(self._epoch + 1, 0)
                for cause in batch["skipped"]:
                    warnings.warn(f"skipped {cause}", stacklevel=2)
                dressed = self._dress(batch) if batch["samples"] else None
                self._batch = number
                if dressed:
                    yield dressed
        finally:
            if self._running is iterator:
                # The loader may have been closed, or be a copy in a forked process.
                with suppress(ValueError, _native.GpuError):
                    self._move_to(self._epoch, self._batch)

    def _next_batch(self) -> "_native._Batch | None":
        try:
            return self._native.next()
        finally:
            for warning in self._native.take_warnings():
                warnings.warn(warning, stacklevel=3)

    def _dress(self, batch: "_native._Batch") -> dict[str, Any]:
        dataset = self.dataset._native
        result = {name: self._from_dlpack(tensor) for name, tensor in batch["images"].items()}
        result.update(batch["bytes"])
        result["key"] = [dataset.key(sample) for sample in batch["samples"]]
        result["placement"] = self._from_dlpack(np.array(batch["placements"], np.int64))
        if self.dataset.classes:
            classes = self._from_dlpack(np.array([dataset.class_of(n) for n in batch["samples"]], np.int64))
            result["class"] = (
                classes.to(self.device, non_blocking=True) if self._tensors == "torch" else classes
            )
        return result

    def set_epoch(self, epoch: int) -> None:
        """Makes an epoch current. A position in it that was just loaded is kept."""
        epoch = _count("epoch", epoch, bits=63)
        is_kept_or_spent = epoch == self._epoch or (epoch, self._batch) == (self._epoch + 1, self._length)
        if self._resumes and not is_kept_or_spent:
            warnings.warn(
                f"set_epoch({epoch}) discards the position that was loaded, in epoch {self._epoch}; "
                "start the loop at loader.epoch",
                stacklevel=2,
            )
        self._start_epoch(epoch)

    def _start_epoch(self, epoch: int) -> None:
        if not (self._resumes and epoch == self._epoch):
            self._move_to(epoch, 0)
            self._resumes, self._running = False, None

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was yielded. It is the same on every rank."""
        position = {"epoch": self._epoch, "batch": self._batch}
        return {"version": _STATE_VERSION, **position, "settings": self._settings}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next iterator go on from a position, with the same samples, crops and flips."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError("it is not a state that this version of l3codec.Loader knows")
        self._native.restore(state["epoch"], state["batch"], state["settings"])
        self._epoch, self._batch = state["epoch"], state["batch"]
        self._resumes, self._running = True, None

    def close(self) -> None:
        """Frees everything now, as dropping the loader or leaving `with` does. Your tensors stay valid.

        Any thread may call it. It waits for a batch that another thread is taking, whose next one then
        raises `ValueError`.
        """
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<l3codec.Loader, {self._share}, on {self.decodes_on}>"
