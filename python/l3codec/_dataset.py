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
    """The result of `pack` or `unpack`.

    Attributes:
        samples: The number of samples in the shards.
        files: The number of files in the shards, whether or not they belong to a sample.
        shards: The number of shards.
        file_bytes: The size of the files when they are not packed.
        shard_bytes: The size of the shards.
        unpaired: The files that match a field's pattern but belong to no sample, such as an image
            without its mask.
        notes: Why each unconverted image was packed unchanged, and other remarks about the dataset.
        failed: One line for each damaged file, with the cause.
        unloadable: The number of images that seem valid but that this version cannot read. `notes`
            names them.
    """

    samples: int
    files: int
    shards: int
    file_bytes: int
    shard_bytes: int
    unpaired: list[str]
    notes: list[str]
    failed: list[str]
    unloadable: int = 0

    def __repr__(self) -> str:
        counts = ["samples", "files", "shards", "file_bytes", "shard_bytes", "unloadable"]
        parts = [f"{name}={getattr(self, name)}" for name in counts]
        for name in ("unpaired", "notes", "failed"):
            lines = getattr(self, name)
            more = f" and {len(lines) - _NOTES_SHOWN} more" if len(lines) > _NOTES_SHOWN else ""
            parts.append(f"{name}={lines[:_NOTES_SHOWN]}{more}")
        return f"Report({', '.join(parts)})"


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
    """Packs a folder into tar files, called shards, for `Dataset` and `Loader` to read.

    Lossless images are converted to the L3 format, and all other files are stored unchanged. So are images
    that are unpaired, damaged or unreadable, or that would lose something by conversion. Those cause a
    warning, and the report gives each one's reason. If the process is killed, call this again to continue.
    The command `l3 pack` does the same.

    Args:
        source: The folder to pack, with all its subfolders.
        output: The folder to write the shards and their index to.
        fields: How files pair up into samples; see `Dataset`.
        classes: Whether samples lie in one folder for each class; see `Dataset`.
        mode: "dense" gives smaller files, and "paeth" decodes faster.
        shard_bytes: A new shard starts after this many bytes of input.
        force: Whether to replace other shards that `output` holds.
        limits: Bounds on the size of an image. A larger one is stored unchanged.
        progress: A function that is called now and then with the bytes done and the total bytes.
    """
    patterns = list((fields or {}).items())
    settings = dict(patterns=patterns, classes=classes, mode=mode, shard_bytes=shard_bytes, force=force)
    report = Report(**_native.pack(source, output, {**settings, "limits": limits}, progress))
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
    """Restores the files that `pack` put into shards, under their original names and in their formats.

    If any file fails, this restores the others and then raises `DataError`.

    Args:
        shards: The folder that holds the shards.
        output: The folder to write the files to.
        force: Whether to replace files that exist.
        limits: Bounds on the size of an image.
        progress: A function that is called now and then with the bytes done and the total bytes.
    """
    report = Report(**_native.unpack(shards, output, force, limits, progress))
    if report.failed:
        raise _native.DataError("\n".join([f"{len(report.failed)} failed:", *report.failed[:20]]))
    return report


class Dataset:
    """A map-style dataset over shards that `pack` wrote, or over a plain folder of images.

    A sample has one file for each *field*, such as "image" and "mask". Its *key* is the part of the path
    that those files share. Pass this to `Loader`, or to PyTorch's `DataLoader` with any kind of worker.

    Args:
        folder: The folder of shards or images. Shards already know their fields and classes.
        fields: Each field's path within the folder, with a `*` for the key, as in
            `{"image": "images/*.l3", "mask": "masks/*_ids.l3"}`. By default each image is a sample with the
            one field "image".
        classes: Whether the first folder in a key is the sample's class, as in torchvision's `ImageFolder`.
        limits: Bounds on the size of an image. They also apply to a `Loader` of this dataset.

    Attributes:
        fields: The names of the fields.
        classes: The names of the classes, sorted. A sample's class number is an index into this list.
        unpaired: The files that match a field's pattern but belong to no sample.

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
        """Returns a sample's key: the part of the path that its files share."""
        return self._native.key(range(len(self))[index]) or ""

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Returns a dict with the sample's "key", its "class" if there are classes, and each field.

        An image is a NumPy array as `decode` returns it, and any other file is `bytes`. The field "image" is
        decoded with `colors=True`. Other fields keep their stored values, so a palette mask gives its class
        indices. An image that does not decode raises `DataError`.
        """
        number = range(len(self))[index]
        sample: dict[str, Any] = {"key": self.key(number)}
        if self.classes:
            sample["class"] = self._native.class_of(number)
        values = self._native.load(number, self.fields, "image", self._limits)
        for name, value in zip(self.fields, values, strict=True):
            sample[name] = value if isinstance(value, bytes) else np.from_dlpack(value)
        return sample

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._native = _native.Dataset(*self._arguments)

    def __repr__(self) -> str:
        return f"<l3codec.Dataset of {len(self)} samples with {self.fields} in {self._arguments[0]!r}>"
