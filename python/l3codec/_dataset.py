"""Datasets: folders of images, and shards on a disk or in object storage."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from . import _native
from ._arguments import count, pairing
from ._limits import Limits
from ._store import Store, is_url

Path = str | os.PathLike[str]


def warn_of(what: str, lines: list[str]) -> None:
    if lines:
        warnings.warn(f"{what} files: {len(lines)}, such as {lines[0]}", stacklevel=3)


def _open(source: Store | tuple[str, dict[str, Any]]) -> _native.Dataset:
    return _native.Dataset.remote(source) if isinstance(source, Store) else _native.Dataset(*source)


class Dataset:
    """A map-style dataset over shards that `pack` wrote, or over a plain folder of images.

    A sample has one file for each *field*, such as "image" and "mask". Its *key* is the part of the path
    that those files share. Pass this to `Loader`, or to PyTorch's `DataLoader` with any kind of worker.

    Args:
        folder: The folder of shards or images, or a URL of shards such as "s3://bucket/train". Shards already
            know their fields and classes. A list of these, or of datasets, gives the samples of one after
            those of another, and so does `first + second`.
        fields: Each field's path within the folder, with a `*` for the key, as in
            `{"image": "images/*.l3", "mask": "masks/*_ids.l3"}`. By default each image is a sample with the
            one field "image".
        classes: Whether the first folder in a key is the sample's class, as in torchvision's `ImageFolder`.
        class_names: The classes in the order of their numbers, so that splits agree on those even if one
            lacks a class. It implies `classes`.
        limits: Bounds on the size of an image. They also apply to a `Loader` of this dataset.
        storage_options: For a URL, the arguments of its fsspec file system, such as `endpoint_url` for S3.
        in_flight: For a URL, the number of requests that a loader has under way at once.
        cache: For a URL, a local folder that keeps what has been read. Ranks and datasets may share it.
        cache_bytes: The most that `cache` may hold.

    Attributes:
        fields: The names of the fields.
        classes: The names of the classes. A sample's class number is an index into this list.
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
        folder: "Path | Sequence[Path | Dataset]",
        fields: Mapping[str, str] | None = None,
        *,
        classes: bool = False,
        class_names: Sequence[str] | None = None,
        limits: Limits | None = None,
        storage_options: Mapping[str, Any] | None = None,
        in_flight: int = 32,
        cache: Path | None = None,
        cache_bytes: int = 16 << 30,
    ) -> None:
        given = folder if isinstance(folder, list | tuple) else [folder]
        paired = pairing(fields, classes, class_names)
        kept = None
        if cache is not None:
            kept = os.path.abspath(os.path.expanduser(cache)), count("cache_bytes", cache_bytes, bits=64)
        if (storage_options or kept) and not any(map(is_url, given)):
            raise ValueError(f"{'cache' if kept else 'storage_options'} is for a URL, and none is given")
        self._limits = limits
        # These say how to open each part again, as a worker process must.
        self._sources: list[Store | tuple[str, dict[str, Any]]] = []
        parts: list[_native.Dataset] = []
        # These notes were shown when a part was opened.
        known: set[str] = set()
        for part in given:
            if any(paired.values()) and (isinstance(part, Dataset) or is_url(part)):
                raise ValueError(
                    "fields, classes and class_names are for folders; a URL or a Dataset has its own"
                )
            if isinstance(part, Dataset):
                self._limits = self._limits or part._limits
                self._sources += part._sources
                parts.append(part._native)
                known.update(part._native.unpaired(), part._native.warnings())
                continue
            if not isinstance(part, str | os.PathLike):
                raise TypeError(
                    f"a dataset is a folder, a URL or an l3codec.Dataset, not {type(part).__name__}"
                )
            if not is_url(part):
                self._sources.append((os.path.abspath(part), paired))
            else:
                self._sources.append(Store(str(part), storage_options, count("in_flight", in_flight), kept))
            parts.append(_open(self._sources[-1]))
        self._native: _native.Dataset = _native.Dataset.concat(parts)
        self.fields: list[str] = self._native.fields()
        self.classes: list[str] = self._native.classes()
        self.unpaired: list[str] = self._native.unpaired()
        warn_of("unpaired", [path for path in self.unpaired if path not in known])
        for warning in self._native.warnings():
            if warning not in known:
                warnings.warn(f"{' and '.join(self._places())}: {warning}", stacklevel=2)

    def _places(self) -> list[str]:
        return [source.address if isinstance(source, Store) else source[0] for source in self._sources]

    @cached_property
    def targets(self) -> list[int]:
        """Each sample's class number, as torchvision's datasets have it. It reads no sample."""
        if not self.classes:
            raise AttributeError("the dataset has no classes, so it has no targets")
        return self._native.targets()

    def __add__(self, other: "Dataset") -> "Dataset":
        return Dataset([self, other]) if isinstance(other, Dataset) else NotImplemented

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
        if "_arguments" in state:
            # Version 0.1 pickled its one folder in this form.
            folder, patterns, classes = vars(self).pop("_arguments")
            self._sources = [(folder, pairing(dict(patterns), classes, None))]
        self._native = _native.Dataset.concat([_open(source) for source in self._sources])

    def __repr__(self) -> str:
        places = " and ".join(map(repr, self._places()))
        return f"<l3codec.Dataset of {len(self)} samples with {self.fields} in {places}>"
