"""Compares the Zarr codec with Blosc's zstd. It needs `pip install ./python zarr tifffile imagecodecs`.

Usage: L3_CORPUS=FOLDER zarr_chunks.py

It stores each TIFF and PNG of the corpus's folders rasters, gray and depth in memory, in chunks of up to
512x512 pixels, and checks that every bit comes back. It prints each stored size as a share of the raw size.
"""

import os
import statistics
import time
from pathlib import Path
from typing import Any

import imagecodecs
import tifffile
import zarr
from zarr.codecs import BloscCodec

CODECS: dict[str, dict[str, Any]] = {
    f"l3 {mode}": {"serializer": {"name": "l3", "configuration": {"mode": mode}}, "compressors": None}
    for mode in ("dense", "paeth")
} | {
    f"zstd {level}, {shuffle}": {"compressors": BloscCodec(cname="zstd", clevel=level, shuffle=shuffle)}
    for level, shuffle in [(5, "shuffle"), (5, "bitshuffle"), (9, "shuffle")]
}


def measure(values: Any, codec: dict[str, Any]) -> tuple[int, float, float]:
    """Returns the bytes of all chunks, and the median seconds to write and to read them."""
    chunks = tuple(min(side, 512) for side in values.shape)
    writes, reads = [], []
    for _ in range(5):
        store: dict[str, Any] = {}
        array = zarr.create_array(store, shape=values.shape, dtype=values.dtype, chunks=chunks, **codec)
        start = time.perf_counter()
        array[...] = values
        written = time.perf_counter()
        found = array[...]
        reads.append(time.perf_counter() - written)
        writes.append(written - start)
        if found.tobytes() != values.tobytes():
            raise SystemExit(f"{codec} changed the samples")
    size = sum(len(chunk) for key, chunk in store.items() if key != "zarr.json")
    return size, statistics.median(writes), statistics.median(reads)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    corpus = Path(os.environ["L3_CORPUS"])
    patterns = ("rasters/*.tif", "gray/*.png", "depth/*.png")
    paths = [path for pattern in patterns for path in sorted(corpus.glob(pattern))]
    if not paths:
        raise SystemExit(f"{corpus} has none of {patterns}")
    row("File", "Array", *CODECS)
    row(*["---"] * (2 + len(CODECS)))
    raw, results = 0, []
    for path in paths:
        values = tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.png_decode(path.read_bytes())
        raw += values.nbytes
        results.append([measure(values, codec) for codec in CODECS.values()])
        shares = (f"{size / values.nbytes:.1%}" for size, _, _ in results[-1])
        row(path.stem, f"{'x'.join(map(str, values.shape))} {values.dtype}", *shares)
    totals = [list(map(sum, zip(*column, strict=True))) for column in zip(*results, strict=True)]
    row("All", f"{raw / 1e6:.1f} MB", *(f"{size / raw:.1%}" for size, _, _ in totals))
    row("Writing", "MB/s", *(f"{raw / 1e6 / seconds:.0f}" for _, seconds, _ in totals))
    row("Reading", "MB/s", *(f"{raw / 1e6 / seconds:.0f}" for _, _, seconds in totals))


if __name__ == "__main__":
    main()
