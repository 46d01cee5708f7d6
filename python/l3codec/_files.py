"""Arguments that are either a file's bytes or its path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native

File = bytes | bytearray | memoryview | str | os.PathLike[str]


@contextmanager
def native_file(file: File) -> Iterator[bytes | str]:
    """Yields the file as the native module takes it. If it is a path, errors in the block name it."""
    if not isinstance(file, str | os.PathLike):
        yield file if isinstance(file, bytes) else memoryview(file).tobytes()
        return
    try:
        yield os.fspath(file)
    except (_native.DataError, OSError) as error:
        raise type(error)(f"{os.fspath(file)}: {error}") from None
