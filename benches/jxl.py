"""Measures libjxl for `cargo bench`, which runs this script. It needs `pip install imagecodecs`.

Usage: jxl.py EFFORT THREADS PNG_FILE...

It prints libjxl's version, the coded bytes of all files, and the seconds that one core takes to encode and
to decode them. Last come the seconds for THREADS threads to decode them all THREADS times.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def decode(file: bytes) -> Any:
    return imagecodecs.jpegxl_decode(file, numthreads=1)


def main() -> None:
    effort, threads = int(sys.argv[1]), int(sys.argv[2])

    def encode(image: Any) -> tuple[bytes, float]:
        start = time.thread_time()
        file = imagecodecs.jpegxl_encode(image, lossless=True, effort=effort, numthreads=1)
        return bytes(file), time.thread_time() - start

    images = [imagecodecs.png_decode(Path(path).read_bytes()) for path in sys.argv[3:]]
    with ThreadPoolExecutor(threads) as pool:
        files, encoding = zip(*pool.map(encode, images), strict=True)
        if not all(np.array_equal(decode(file), image) for file, image in zip(files, images, strict=True)):
            sys.exit("libjxl gave back other pixels")
        one_core = median_seconds(lambda: [decode(file) for file in files])
        all_cores = median_seconds(lambda: list(pool.map(decode, files * threads)))
    print(imagecodecs.jpegxl_version().split()[-1], sum(map(len, files)), sum(encoding), one_core, all_cores)


if __name__ == "__main__":
    main()
