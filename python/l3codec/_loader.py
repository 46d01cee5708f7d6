"""Batches of tensors for training."""

import itertools
import logging
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np

from . import _geometry, _native
from ._arguments import count, flag
from ._dataset import Dataset, Path
from ._field import Field, guess, plain
from ._geometry import SampleInfo
from ._sampling import Indices, Sampling, unwrap
from ._store import Store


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


def _close_dropped(native: _native.Loader, calls_python: bool) -> None:
    """Closing waits for the loader's threads, and garbage collection may run this on one that they need."""
    if calls_python and threading.get_ident() != threading.main_thread().ident:
        threading.Thread(target=native.close).start()
    else:
        native.close()


class _EpochSetter:
    """A stand-in for a sampler, whose `set_epoch` Lightning calls at the start of each epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # Unlike `Loader.set_epoch`, this does not mind a lost position: a trainer may end an epoch early.
        loader = self._loader
        loader._start_epoch(epoch)
        if loader._resumes and loader._is_recut and "lightning_utilities" in sys.modules:
            warnings.warn(
                "Lightning restores its own count of this epoch's batches, which is wrong for another "
                "batch size or number of ranks, so it may skip samples; resume from the end of an epoch",
                stacklevel=2,
            )


class Loader:
    """Yields batches of tensors, which it decodes on the GPU if it can. Use it instead of a `DataLoader`.

    It reads and decodes ahead on its own threads, so it needs no worker processes. Each batch
    is a dict. It has a tensor for each image field, a list of `bytes` for each other field, and:

    - "key": a list of the samples' keys (see `Dataset`);
    - "class": a tensor of their class numbers, if the dataset has classes;
    - "placement": a CPU tensor with the region of the stored image that each sample shows, as rows of
      (x, y, width, height, flip). With `vflip` or `rot90`, the rows go on with (vflip, quarter turns);
    - "_repeat", if there are several ranks: a CPU tensor that is true for a sample which is there only to
      keep the ranks in step. Leave those out of a metric.

    A sample is first resized and cropped, then flipped, and then turned. All its images get the same choices.

    Args:
        dataset: A `Dataset`, a folder or URL to open as one, or a list of those. PyTorch's `Subset` and
            `ConcatDataset` work too.
        batch_size: The number of samples in a batch, on each rank.
        fields: A dict from the name of each field to load to a `Field`, or to `bytes` for the file itself.
            By default all fields are loaded: an 8-bit "image" as RGB, other images with their stored values
            (so a palette mask gives its indices), and other files as bytes.
        crop: The (height, width) to crop or pad every image to, or one number for both. By default images
            are padded to the largest in their batch.
        random_crop: Whether to crop at a random place instead of the centre. The default is True if `scale`
            is given.
        resize: The (height, width) to resize every image to, or the length of its shorter side.
        scale: The least and the greatest factor to rescale a sample by before it is cropped, as in (0.5, 2).
        resized_crop: Resizes a random region to `crop`, as torchvision's `RandomResizedCrop` does. It is a
            dict with the range of the region's share of the area and that of its width over its height, as in
            `dict(scale=(0.08, 1), ratio=(3 / 4, 4 / 3))`. True stands for those ranges.
        placement: A function that takes a `SampleInfo`, and returns the sample's region as (x, y, width,
            height) or (x, y, width, height, flip). The region is resized to `crop`, unless `resize` gives it
            another size. The loader's threads call the function, in no set order.
        same_size: Whether a sample counts as bad if its images differ in size. False needs `crop=None`.
            Fields whose sizes differ by a factor need only a `downscale`.
        flip: Whether to flip a random half of the samples horizontally.
        vflip: Whether to flip a random half of the samples vertically.
        rot90: Whether to turn each sample by a random number of quarter turns, as `torch.rot90` counts them.
        sampler: The indices of an epoch's samples: a list, or a sampler as PyTorch has them. It is read again
            for each epoch, and the ranks share its indices out unless it is a distributed sampler.
        shuffle: Whether each epoch has its own random order. It also shuffles a sampler's indices.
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
        dataset: Dataset | Path | Sequence[Dataset | Path] | Any,
        batch_size: int,
        fields: Mapping[str, Field | type[bytes]] | None = None,
        *,
        crop: int | tuple[int, int] | None = None,
        random_crop: bool | None = None,
        resize: int | tuple[int, int] | None = None,
        scale: tuple[float, float] | float | None = None,
        resized_crop: Mapping[str, tuple[float, float]] | bool | None = None,
        placement: Callable[[SampleInfo], Sequence[int]] | None = None,
        same_size: bool = True,
        flip: bool = False,
        vflip: bool = False,
        rot90: bool = False,
        sampler: Iterable[int] | None = None,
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

        self.dataset, subset = unwrap(dataset)
        self._sampling = Sampling(sampler, subset, len(self.dataset), count("seed", seed, bits=64))
        share = self._sampling.share
        if share and rank is not None and (rank, world_size) != share:
            raise ValueError(
                f"sampler is for rank {share[0]} of {share[1]}, not for rank {rank} of {world_size}"
            )
        if share or rank is None:
            rank, world_size = share or _rank_and_world_size()
        self._share = f"rank {rank} of {world_size}"
        self._marks_repeats = world_size != 1
        if self._sampling.is_split:
            rank, world_size = 0, 1
        if fields is None:
            fields = {name: guess(self.dataset, name) for name in self.dataset.fields}
        if not isinstance(fields, Mapping) or not all(
            isinstance(field, Field) or field is bytes for field in fields.values()
        ):
            raise TypeError("fields maps each name to an l3codec.Field, or to bytes")
        images = [(name, plain(field)) for name, field in fields.items() if isinstance(field, Field)]
        if tensors == "numpy" and any(field.dtype == "bfloat16" for _, field in images):
            raise ValueError("NumPy has no bfloat16")
        counts = dict(
            batch_size=batch_size, rank=rank, world_size=world_size, prefetch=prefetch, threads=threads
        )
        flags = dict(
            random_crop=scale is not None if random_crop is None else random_crop,
            same_size=same_size,
            flip=flip,
            vflip=vflip,
            rot90=rot90,
            equal_shares=bool(share) and not self._sampling.is_split,
            shuffle=shuffle,
            drop_last=drop_last,
            skip_bad=on_error == "skip",
            resident=resident,
        )
        sides = _geometry.size("crop", crop)
        settings = {
            **{name: count(name, value) for name, value in counts.items()},
            **{name: flag(name, value) for name, value in flags.items()},
            "images": images,
            "limits": self.dataset._limits,
            "bytes": [name for name, field in fields.items() if field is bytes],
            "crop": (sides, sides) if isinstance(sides, int) else sides,
            "resize": _geometry.size("resize", resize),
            "scale": _geometry.span("scale", scale),
            "resized_crop": _geometry.resized_crop_spans(resized_crop),
            "placement": _geometry.placer(placement),
            "seed": count("seed", seed, bits=64),
        }
        self._placement_columns = 7 if vflip or rot90 else 5
        self._tensors = tensors
        self._from_dlpack = self._importer()
        self._native = self._open(settings, str(device))
        logging.getLogger("l3codec").info("%s decodes on %s", self._share, self.decodes_on)
        # The position is kept here, so that a batch counts only once it has been yielded. Batches count from
        # after the first `_start` samples, which a run with another batch size or world size has used.
        self._epoch, self._start, self._batch = 0, 0, 0
        self._use(self._sampling.preview())
        if self._length == 0:
            warnings.warn("drop_last leaves no batch, as there are too few samples to fill one", stacklevel=2)
        if self._sampling.has_generator and world_size != 1:
            warnings.warn(
                "the sampler's generator must have the same seed on all ranks, because they share its "
                "indices out; give it no generator, and the loader sees to that",
                stacklevel=2,
            )
        # Whether the loaded state was saved within an epoch that had other batches.
        self._is_recut = False
        # Whether the next iterator goes on from the position, as it does after `load_state_dict`.
        self._resumes = False
        # Each iterator has a token. This is the token of the last one that was made.
        self._newest: object = None
        # This is the token of the iterator that is giving batches, if there is one.
        self._running: object = None
        # This closes a loader that is dropped. It also runs at exit, before the drivers shut down under
        # the loader's threads.
        is_remote = any(isinstance(source, Store) for source in self.dataset._sources)
        weakref.finalize(self, _close_dropped, self._native, is_remote or placement is not None)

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
        """Returns the number of batches in a whole epoch, which is the same on every rank."""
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

    def _use(self, indices: Indices | None) -> None:
        """Gives the native loader an epoch's samples."""
        if indices is not None:
            self._native.set_samples(indices.tolist())
        self._indices = indices
        self._length, self._state = self._native.batches(), self._native.save_state()

    def _change_to(self, indices: Indices | None) -> None:
        if indices is not self._indices:
            self._use(indices)

    def _move_to(self, epoch: int, start: int = 0, batch: int = 0) -> None:
        """Sets the position, and frees the batches that were prefetched."""
        self._native.load_state({**self._state, "epoch": epoch, "start": start, "batch": batch})
        self._epoch, self._start, self._batch = epoch, start, batch
        self._state = self._native.save_state()

    def _batches(self, iterator: object) -> Iterator[dict[str, Any]]:
        # This runs only when the first batch is asked for, as Lightning sets the epoch after `iter`.
        if self._newest is iterator:
            has_begun = self._start > 0 or self._batch > 0
            if not (self._resumes and has_begun):
                self._move_to(self._epoch + has_begun)
                self._change_to(self._sampling.of_epoch(self._epoch))
            self._resumes, self._running = False, iterator
        thread = threading.get_ident()
        try:
            for number in itertools.count(self._batch + 1):
                if self._running is not iterator:
                    raise RuntimeError("the loader has been moved or started again; use its newest iterator")
                thread, batch = threading.get_ident(), self._next_batch()
                if batch is None:
                    return self._move_to(self._epoch + 1)
                for cause in batch["skipped"]:
                    warnings.warn(f"skipped {cause}", stacklevel=2)
                result = self._to_dict(batch) if batch["samples"] else None
                self._batch = number
                if result:
                    yield result
        finally:
            # Garbage collection may end the iterator on one of the threads that moving would wait for.
            if self._running is iterator and thread == threading.get_ident():
                # The loader may have been closed, or be a copy in a forked process.
                with suppress(ValueError, _native.GpuError):
                    self._move_to(self._epoch, self._start, self._batch)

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
        placements = [row[: self._placement_columns] for row in batch["placements"]]
        result["placement"] = self._from_dlpack(np.array(placements, np.int64))
        if self._marks_repeats:
            result["_repeat"] = self._from_dlpack(np.array(batch["repeats"], np.bool_))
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
        epoch = count("epoch", epoch, bits=63)
        is_spent = (self._start, self._batch) == (0, self._length)
        is_kept_or_spent = epoch == self._epoch or (is_spent and epoch == self._epoch + 1)
        if self._resumes and not is_kept_or_spent:
            warnings.warn(
                f"set_epoch({epoch}) discards the position that was loaded, in epoch {self._epoch}; "
                "start the loop at loader.epoch",
                stacklevel=2,
            )
        self._start_epoch(epoch)

    def _start_epoch(self, epoch: int) -> None:
        self._sampling.choose_epoch(epoch)
        if not (self._resumes and epoch == self._epoch):
            self._move_to(epoch)
            self._resumes, self._running = False, None

    def state_dict(self) -> dict[str, int]:
        """Returns the position after the last yielded batch, for a checkpoint. All ranks give the same."""
        state = {**self._state, "epoch": self._epoch, "start": self._start, "batch": self._batch}
        if self._sampling.is_split:
            # Each rank has other samples, so the state has the number of ranks in place of their checksum.
            state.update(sampler=self._sampling.ranks, settings=0)
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next iterator continue from a `state_dict`.

        The rest of the epoch has just the samples that no rank had yielded, with the crops and flips that
        they would have had. The batch size and the number of ranks may have changed, and so may
        `crop`, `resize` and the fields. If another setting differs, this raises a `ValueError` that names it.
        """
        if state.get("version") not in (1, 2):
            raise ValueError("it is not a state that this version of l3codec.Loader knows")
        numbers = {
            name: count(f"the state's {name}", state[name], bits=64) for name in self._state if name in state
        }
        before = self._indices
        try:
            self._change_to(self._sampling.resumed_epoch(numbers.get("epoch", 0)))
            if self._sampling.is_split and numbers.get("sampler") == self._sampling.ranks:
                numbers["sampler"] = self._state["sampler"]
            elif self._sampling.is_split and numbers.get("batch"):
                raise ValueError(
                    "the state has another sampler or world_size, and this sampler splits the data itself"
                )
            self._native.load_state(numbers)
        except ValueError:
            if self._indices is not before:
                self._use(before)
                self._move_to(self._epoch, self._start, self._batch)
            raise
        self._state = self._native.save_state()
        self._epoch, self._start, self._batch = (self._state[name] for name in ("epoch", "start", "batch"))
        self._resumes, self._running = True, None
        self._is_recut = (self._start, self._batch) != (numbers.get("start", 0), numbers["batch"])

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
