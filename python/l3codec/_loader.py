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
    """How a `Loader` turns one field's images into a tensor.

    The default is uint8 RGB of shape [batch, 3, height, width].

    Args:
        channels: "gray", "rgb" or "rgba" converts any image to those colours, scaled to the range of
            `dtype`: 0 to 255, 0 to 65535, or 0 to 1 for floats. Signed, 32-bit and float samples have no such
            range, so they keep their values. A number takes the stored values unscaled, as masks and depth
            maps need, from images with that many bands. The number 1 gives the shape [batch, height, width].
        dtype: Any integer or float type of up to 64 bits, as a string or as PyTorch's or NumPy's type. An
            integer type must be able to hold every value of the images' type.
        mean: The number to subtract from each value, or one for each channel, as in torchvision's
            `Normalize`. It needs a float `dtype`.
        std: The number to divide by after subtracting `mean`, or one for each channel.
        pad: The value for pixels that the image does not cover, or one for each channel. It is not
            normalised. For a mask, use your loss's `ignore_index`.
        order: "chw" gives [batch, channels, height, width], and "hwc" gives [batch, height, width, channels].
            Calling `permute(0, 3, 1, 2)` on the latter gives PyTorch's `channels_last` format.
        bands: The bands to take, counted from 0, in this order. `channels` then applies as if the images had
            no others.
        pages: The pages to take from images that have several. A number takes that page. A list of numbers,
            or "all", adds an axis for the pages after that of the batch. With "all", a sample that has fewer
            pages than another in its batch is padded.

    >>> image = Field("rgb", "float16", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    >>> mask = Field(1, pad=255)
    """

    channels: Literal["gray", "rgb", "rgba"] | int = "rgb"
    dtype: Any = "uint8"
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    pad: float | Sequence[float] = 0
    order: Literal["chw", "hwc"] = "chw"
    bands: Sequence[int] | None = None
    pages: int | Sequence[int] | Literal["all"] | None = None


def _plain(field: Field) -> SimpleNamespace:
    """Converts a field to the plain types that the native loader takes."""
    given = {"mean": field.mean, "std": field.std, "pad": field.pad}
    numbers = {name: None if value is None else np.ravel(value).tolist() for name, value in given.items()}
    dtype = getattr(field.dtype, "__name__", str(field.dtype)).removeprefix("torch.")
    bands = None if field.bands is None else [_count("a band", band) for band in field.bands]
    pages: Any = field.pages
    if pages is not None and not isinstance(pages, str):
        pages = [_count("a page", page) for page in pages] if np.ndim(pages) else _count("pages", pages)
    return SimpleNamespace(
        channels=field.channels, dtype=dtype, order=field.order, bands=bands, pages=pages, **numbers
    )


def _guess(dataset: Dataset, name: str) -> Field | type[bytes]:
    """Chooses a `Field` that suits a field's first files. Bad images are left for their batch to report."""
    found = []
    for sample in range(min(len(dataset), _SAMPLES_TO_GUESS_FROM)):
        # An `OSError` is raised, because a wrong guess would make good samples look bad.
        with suppress(_native.DataError):
            found.append(dataset._native.describe(sample, name, dataset._limits))
    pixels = [pixel for pixel in found if pixel]
    if not pixels:
        return Field() if name == "image" or not found else bytes
    bands, pages, dtypes = zip(*pixels, strict=True)
    channels = max(bands)
    taken: Literal["all"] | None = "all" if max(pages) > 1 else None
    dtype = np.result_type(*(found.replace("bfloat16", "float32") for found in dtypes)).name
    if dtype != "uint8" or channels > 4:
        return Field(channels, dtype, pages=taken)
    colors = "rgb" if name == "image" or channels == 3 else "rgba" if channels == 4 else channels
    return Field(colors, pages=taken)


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
    """Returns the CUDA device to decode on. Raises `GpuError` with the reason if there can be none."""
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
    """A stand-in for a sampler, whose `set_epoch` Lightning calls at the start of each epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # Unlike `Loader.set_epoch`, this never warns: a trainer may rightly end an epoch early.
        self._loader._start_epoch(epoch)


class Loader:
    """Yields batches of tensors, which it decodes on the GPU if it can. Use it instead of a `DataLoader`.

    It reads and decodes ahead on its own threads, so it needs no worker processes and no sampler. Each batch
    is a dict. It has a tensor for each image field, a list of `bytes` for each other field, and:

    - "key": a list of the samples' keys (see `Dataset`);
    - "class": a tensor of their class numbers, if the dataset has classes;
    - "placement": a CPU tensor with each sample's crop and flip, as rows of (x, y, width, height, flip).

    Args:
        dataset: A `Dataset`, or the folder to open as one.
        batch_size: The number of samples in a batch, on each rank.
        fields: A dict from the name of each field to load to a `Field`, or to `bytes` for the file itself.
            By default all fields are loaded: an 8-bit "image" as RGB, other images with their stored values
            (so a palette mask gives its indices), and other files as bytes.
        crop: The (height, width) to crop or pad every image to, or one number for both. By default images
            are padded to the largest in their batch.
        random_crop: Whether to crop at a random place instead of the centre. All images of a sample get the
            same crop.
        same_size: Whether a sample counts as bad if its images differ in size. False needs `crop=None`.
        flip: Whether to flip a random half of the samples horizontally.
        shuffle: Whether each epoch has its own random order.
        seed: Together with the epoch, it decides the order, crops and flips. All ranks need the same seed.
        drop_last: Whether to leave out the samples that would not fill a batch on every rank.
        rank, world_size: This process's number and the number of processes, in distributed training. By
            default they come from `torch.distributed`, or else from `torchrun`'s environment variables.
        device: "cuda" or "cuda:N" decodes on that GPU or raises `GpuError`. "cpu" decodes on the CPU.
            "auto" uses the current CUDA device if it can, and otherwise the CPU.
        tensors: The kind of tensor to yield. With "dlpack", pass each to your library's `from_dlpack`.
        on_error: What to do with a bad sample, which is one that is damaged or does not suit its `Field`.
            "skip" leaves it out of its batch, with a warning that names it. A failure of the system, such
            as a missing file, a read error or a lack of memory, is always raised.
        resident: Whether to upload all compressed images once, and keep them in GPU memory.
        prefetch: The number of batches to prepare ahead.
        threads: The number of threads that read and decode. The default, 0, means one for each core.

    Attributes:
        device: Where the tensors lie: "cpu" or "cuda:N".
        decodes_on: A description of the device that decodes. If that is the CPU, it also says why.
    """

    device: str
    decodes_on: str
    # Lightning reads this from any loader that has a `sampler`.
    batch_sampler = None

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
                self.decodes_on = f"{native.decodes_on()}, into CUDA's memory"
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
        """Returns the number of batches in an epoch, which is the same on every rank."""
        return self._length

    @property
    def epoch(self) -> int:
        """The current epoch. After `load_state_dict`, start your training loop from it."""
        return self._epoch

    @property
    def sampler(self) -> _EpochSetter:
        """An object with `set_epoch`, which is where trainers such as Lightning look for it."""
        return _EpochSetter(self)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Iterates over one epoch.

        Each new iterator starts the next epoch, even if the last one was left early. It stays in the current
        epoch if that has yielded no batch yet, or was just chosen by `set_epoch` or `load_state_dict`.
        """
        self._newest, self._running = object(), None
        return self._batches(self._newest)

    def _move_to(self, epoch: int, batch: int) -> None:
        """Sets the position, and frees the batches that were prefetched."""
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
                result = self._to_dict(batch) if batch["samples"] else None
                self._batch = number
                if result:
                    yield result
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

    def _to_dict(self, batch: "_native._Batch") -> dict[str, Any]:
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
        """Chooses the epoch that the next iterator runs, as `DistributedSampler.set_epoch` does.

        Calling it is optional. If `load_state_dict` has just restored a position in this epoch, that is kept.
        """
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
        """Returns the position after the last yielded batch, for a checkpoint. All ranks give the same."""
        position = {"epoch": self._epoch, "batch": self._batch}
        return {"version": _STATE_VERSION, **position, "settings": self._settings}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next iterator continue from a `state_dict`, with the same samples, crops and flips."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError("it is not a state that this version of l3codec.Loader knows")
        self._native.restore(state["epoch"], state["batch"], state["settings"])
        self._epoch, self._batch = state["epoch"], state["batch"]
        self._resumes, self._running = True, None

    def close(self) -> None:
        """Stops the threads and frees the memory, as leaving a `with` block does. Your tensors stay valid.

        Any thread may call it. If another thread is waiting for a batch, it still gets that batch, and its
        next request raises `ValueError`.
        """
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<l3codec.Loader, {self._share}, on {self.decodes_on}>"
