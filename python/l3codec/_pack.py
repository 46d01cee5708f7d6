"""Packing folders into shards, and unpacking them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._arguments import count, pairing
from ._codec import Mode, checked_effort
from ._dataset import Path, warn_of
from ._limits import Limits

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
        left_out: The number of files that `only_samples` left out.
        awaited: The number of shards that other parts have yet to write. The set has no index until they
            have.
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
    left_out: int = 0
    awaited: int = 0

    def __repr__(self) -> str:
        counts = ["samples", "files", "shards", "file_bytes", "shard_bytes", "unloadable"]
        counts += [name for name in ("left_out", "awaited") if getattr(self, name)]
        parts = [f"{name}={getattr(self, name)}" for name in counts]
        for name in ("unpaired", "notes", "failed"):
            lines = getattr(self, name)
            more = f" and {len(lines) - _NOTES_SHOWN} more" if len(lines) > _NOTES_SHOWN else ""
            parts.append(f"{name}={lines[:_NOTES_SHOWN]}{more}")
        return f"Report({', '.join(parts)})"


def pack(
    source: Path,
    output: Path,
    fields: Mapping[str, str] | None = None,
    *,
    classes: bool = False,
    class_names: Sequence[str] | None = None,
    only_samples: bool = False,
    part: tuple[int, int] | Literal["auto"] | None = None,
    mode: Mode = "dense",
    effort: int | None = None,
    reuse_fit: bool = False,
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
        class_names: The classes in the order of their numbers; see `Dataset`.
        only_samples: Whether to leave out the files that are in no sample, such as those of another split.
        part: (K, N) writes only share K of N of the shards, so that N processes can pack at once. K may count
            from 0 or from 1. "auto" takes both numbers from torchrun or srun. The report then counts only
            that share, and the last process to finish writes the index.
        mode: "dense" is small and quick. "paeth" decodes faster. "learned" is the smallest, but takes about
            a second for each image, because it fits a small network to it.
        effort: How long "learned" fits each network, from 1 to 9, where each level takes about twice as long
            as the one before. The default is 5.
        reuse_fit: Whether "learned" fits one network to some of the images, and uses it for all that it
            suits. That is far faster, and runs on a GPU if there is one.
        shard_bytes: A new shard starts after this many bytes of input.
        force: Whether to replace other shards that `output` holds.
        limits: Bounds on the size of an image. A larger one is stored unchanged.
        progress: A function that is called now and then with the bytes done and the total bytes.
    """
    if not (part is None or part == "auto" or (isinstance(part, tuple | list) and len(part) == 2)):
        raise ValueError(f'part is a number and the number of parts, or "auto", not {part!r}')
    settings = dict(
        pairing=pairing(fields, classes, class_names),
        only_samples=only_samples,
        part=None if part == "auto" else tuple(count("part", number) for number in part or (0, 1)),
        mode=mode,
        effort=checked_effort(mode, effort, reuse_fit),
        reuse_fit=reuse_fit,
        shard_bytes=shard_bytes,
        force=force,
        limits=limits,
    )
    report = Report(**_native.pack(source, output, settings, progress))
    warn_of("unpaired", report.unpaired)
    warn_of("damaged", report.failed)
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
