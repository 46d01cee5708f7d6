"""Whole checkpoints, as a training loop saves them."""

import os
import warnings
from typing import TYPE_CHECKING, Any

from . import _native
from ._base import Base
from ._files import File, native_file
from ._limits import Limits
from ._reading import opened
from ._safetensors import lay_out
from ._structure import Description
from ._tensors import Backend, Mode, write

if TYPE_CHECKING:
    import torch


def save(
    obj: Any,
    path: str | os.PathLike[str],
    base: Any = None,
    *,
    mode: Mode = "rans",
    backend: Backend = "auto",
) -> None:
    """Compresses a checkpoint to a file, which appears whole or not at all. It replaces an existing file.

    Args:
        obj: Nested dicts, lists and tuples of tensors, NumPy arrays and plain values. Tensors that share
            memory are stored once, and share it again when they are loaded. Any object that cannot be stored
            raises `TypeError`, which says where it is. CUDA tensors are coded on their GPU.
        path: The file to write. The usual extension is `.l3z`.
        base: An earlier checkpoint, of which only the changes are stored. It is an object like `obj`, or the
            path of an archive, a folder, or a `.safetensors` or `torch.save` file. `load` will need it too,
            so keep it. A `state_dict()` follows its model, so copy it first; tensors that share their memory
            with `obj` are stored whole, with a warning.
        mode: How to code integers and other bytes that are not floats, as for `compress`.
        backend: Where learned mode runs, as for `compress`.

    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"step": 7, "weights": [np.ones(3)]}, f"{folder}/7.l3z")
    ...     load(f"{folder}/7.l3z")
    {'step': 7, 'weights': [array([1., 1., 1.])]}
    """
    path, description = os.fsdecode(path), Description(obj)
    # The list keeps a structure that is None from being left out.
    file = lay_out(
        description.storages, {"structure": [description.structure], "aliases": description.aliases() or None}
    )
    new = {name: entry.segment for name, entry in description.storages.items()}
    with native_file(path):
        own_base = None if base is None else Base(base, None, new=new)
        if own_base:
            own_base.check_output(path)
        write(file, None, own_base, mode=mode, backend=backend, path=path)


def load(
    path: "File | torch.Tensor",
    base: Any = None,
    device: "str | torch.device | None" = None,
    *,
    in_place: bool = False,
    limits: Limits | None = None,
    backend: Backend = "auto",
) -> Any:
    """Restores what `save` was given. It never unpickles, and runs no code from the file.

    Any other archive of tensors gives a dict of them by name. Damage raises `DataError`.

    Args:
        path: The archive's path, or its bytes.
        base: What it was saved against, in any of the forms that `save` takes. A missing or wrong one raises
            `DataError`, which names the right one. If the base was itself saved against another, give it
            loaded: `load(step3, base=load(step2, base=step1))`.
        device: Where PyTorch's tensors go; by default to the CPU. To a CUDA device, only the coded bytes
            cross, and the GPU decodes them.
        in_place: Whether to write the tensors over those of `base`, which must be an object that has each of
            them with the same type and shape. Everything is verified before the first tensor is changed.
            NumPy's arrays and plain values are not written over, so take those from the result.
        limits: Bounds on the memory that the archive may ask for.
        backend: Where the bytes that learned mode has coded are decoded, as for `compress`.
    """
    with opened(path, limits, base, device, in_place, backend) as reader:
        source = reader.archive.source()
        if source == "raw":
            raise _native.DataError("it holds no tensors; decompress gives its bytes")
        if source == "torch":
            warnings.warn(
                "this archive holds a torch.save file, of which load gives only the tensors, by name; "
                "decompress gives the whole file, for torch.load",
                stacklevel=2,
            )
        return reader.npy() if source == "npy" else reader.everything()
