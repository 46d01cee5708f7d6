"""Shards at a URL, which are read through fsspec."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit


def is_url(folder: object) -> bool:
    return isinstance(folder, str) and re.match(r"[a-z][a-z0-9+.:-]+://", folder) is not None


class Store:
    """The native dataset calls `size` and `read` from many threads, and repeats a call that fails."""

    def __init__(
        self, url: str, options: Mapping[str, Any] | None, in_flight: int, cache: tuple[str, int] | None
    ) -> None:
        self._url, self._options = url.rstrip("/"), dict(options or {})
        self.in_flight, self.cache = in_flight, cache
        # Messages show this, so it leaves out a user's name and password.
        self.address = re.sub(r"://[^/]*:[^/]*@", "://", self._url)
        if urlsplit(url).scheme in ("s3", "s3a"):
            # botocore would otherwise keep only ten connections.
            given = self._options.get("config_kwargs") or {}
            self._options["config_kwargs"] = {"max_pool_connections": in_flight, **given}
        self._opened: tuple[int, Any, str] | None = None
        # fsspec remembers the sizes of files, and shards may have been replaced since.
        self._open()[0].invalidate_cache()

    def _open(self) -> tuple[Any, str]:
        """Returns the file system and the folder's path in it. A forked process gets its own connections."""
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                from fsspec.core import url_to_fs
            except ImportError as error:
                raise ImportError(f"{self.address}: reading a URL needs the package fsspec") from error
            files, folder = url_to_fs(self._url, **self._options)
            self._opened = os.getpid(), files, folder
        return self._opened[1:]

    def size(self, name: str) -> int:
        files, folder = self._open()
        return int(files.size(f"{folder}/{name}"))

    def read(self, name: str, start: int, end: int) -> bytes:
        files, folder = self._open()
        return bytes(files.cat_file(f"{folder}/{name}", start=start, end=end))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}
