"""Datasets, and packing them into shards."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._codec import Mode
from ._limits import Limits

Path = str | os.PathLike[str]
Progress = Callable[[int, int], object]


_NOTES_SHOWN = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What `pack` or `unpack` came to."""

    samples: int
    files: int
    shards: int
    file_bytes: int
    shard_bytes: int
    unpaired: list[str]
    """Files that match a field and are in no sample."""
    notes: list[str]
    """Why each image that was not converted is packed as it is, and what else is odd about the dataset."""
    failed: list[str]
    """Each damaged file, and the cause."""
    unloadable: int = 0
    """The sound images in samples that this version cannot read. `notes` names them."""

    def __repr__(self) -> str:
        counts = ["samples", "files", "shards", "file_bytes", "shard_bytes", "unloadable"]
        parts = [f"{name}={getattr(self, name)}" for name in counts]
        for name in ("unpaired", "notes", "failed"):
            lines = getattr(self, name)
            more = f" and {len(lines) - _NOTES_SHOWN} more" if len(lines) > _NOTES_SHOWN else ""
            parts.append(f"{name}={lines[:_NOTES_SHOWN]}{more}")
        return f"Report({', '.join(parts)})"


def _report(counts: list[int], lines: list[list[str]]) -> Report:
    samples, files, shards, file_bytes, shard_bytes, unloadable = counts
    unpaired, notes, failed = lines
    return Report(
        samples=samples,
        files=files,
        shards=shards,
        file_bytes=file_bytes,
        shard_bytes=shard_bytes,
        unpaired=unpaired,
        notes=notes,
        failed=failed,
        unloadable=unloadable,
    )


def _warn_of(what: str, lines: list[str]) -> None:
    if lines:
        warnings.warn(f"{what} files: {len(lines)}, such as {lines[0]}", stacklevel=3)


def pack(
    source: Path,
    output: Path,
    fields: Mapping[str, str] | None = None,
    *,
    classes: bool = False,
    mode: Mode = "dense",
    shard_bytes: int = 256 << 20,
    force: bool = False,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Packs every file under `source` into tar shards, as `l3 pack` does. After a kill, call it again.

    `fields` and `classes` are as for `Dataset`. `progress` gets the bytes done and all bytes. Unpaired
    and damaged files are packed as they are, with a warning. So are images that cannot be read, or that
    would lose something as L3 files; the report's `notes` give each one's reason.
    """
    patterns = list((fields or {}).items())
    settings = dict(patterns=patterns, classes=classes, mode=mode, shard_bytes=shard_bytes, force=force)
    report = _report(*_native.pack(source, output, {**settings, "limits": limits}, progress))
    _warn_of("unpaired", report.unpaired)
    _warn_of("damaged", report.failed)
    if report.notes:
        unloadable = f"images that will not load: {report.unloadable}; " if report.unloadable else ""
        warnings.warn(f"{unloadable}notes: {len(report.notes)}, such as {report.notes[0]}", stacklevel=2)
    return report


def unpack(
    shards: Path,
    output: Path,
    *,
    force: bool = False,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> Report:
    """Restores the files in shards. If any fails, it raises `DataError` after restoring the others."""
    report = _report(*_native.unpack(shards, output, force, limits, progress))
    if report.failed:
        raise _native.DataError("\n".join([f"{len(report.failed)} failed:", *report.failed[:20]]))
    return report


class Dataset:
    """A folder of shards, or of images. It also serves PyTorch's `DataLoader`, with any kind of worker.

    For a folder of images, `fields` gives each field's path with a `*` for the key that a sample's files
    share, as in `{"image": "images/*.l3", "mask": "masks/*_ids.l3"}`. By default each image is a sample
    with the field "image". With `classes`, the first folder in a key is the sample's class.
    `limits` also holds for a `Loader` of this dataset.

    >>> import pathlib, tempfile, l3codec
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "a.l3").write_bytes(l3codec.encode(np.zeros((4, 6, 3), np.uint8)))
    ...     dataset = l3codec.Dataset(folder)
    ...     [batch] = l3codec.Loader(dataset, 1, tensors="numpy")
    ...     dataset[0]["image"].shape, batch["image"].shape, batch["key"]
    ((4, 6, 3), (1, 3, 4, 6), ['a'])
    """

    def __init__(
        self,
        folder: Path,
        fields: Mapping[str, str] | None = None,
        *,
        classes: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self._limits = limits
        self._arguments = (os.path.abspath(folder), list((fields or {}).items()), classes)
        self._native = _native.Dataset(*self._arguments)
        self.fields: list[str] = self._native.fields()
        self.classes: list[str] = self._native.classes()
        self.unpaired: list[str] = self._native.unpaired()
        _warn_of("unpaired", self.unpaired)
        for warning in self._native.warnings():
            warnings.warn(f"{os.fspath(folder)}: {warning}", stacklevel=2)

    def __len__(self) -> int:
        return len(self._native)

    def key(self, index: int) -> str:
        """The part of their paths that a sample's files share."""
        return self._native.key(range(len(self))[index]) or ""

    def __getitem__(self, index: int) -> dict[str, Any]:
        """A sample's "key", its "class" if any, its images as `decode` gives them, and its other files.

        The field "image" has colours, and other fields have their stored samples. An image that does not
        decode raises `DataError`.
        """
        number = range(len(self))[index]
        sample: dict[str, Any] = {"key": self.key(number)}
        if self.classes:
            sample["class"] = self._native.class_of(number)
        for name in self.fields:
            value = self._native.load(number, name, name == "image", self._limits)
            sample[name] = value if isinstance(value, bytes) else np.from_dlpack(value)
        return sample

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._native = _native.Dataset(*self._arguments)

    def __repr__(self) -> str:
        return f"<l3codec.Dataset of {len(self)} samples with {self.fields} in {self._arguments[0]!r}>"
