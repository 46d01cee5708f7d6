"""Measures other projects' image libraries for `cargo bench`, which runs this script.

Usage: libraries.py LIBRARY THREADS PNG_FILE...

LIBRARY is libjxl, libwebp, openjph or nvimgcodec. All need `pip install imagecodecs`. The last also needs an
NVIDIA GPU, PyTorch and `pip install nvidia-nvimgcodec-cu13[nvjpeg2k]`.

The first line of the output has the library's version and the coded bytes of all files. Each further line
has an operation, its threads, the number of times that it took each image, and its seconds.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

# Each library has its version, a lossless encoder and a decoder, which both use one thread.
ON_CPU: dict[str, tuple[str, Callable[[Any], bytes], Callable[[bytes], Any]]] = {
    "libjxl": (
        imagecodecs.jpegxl_version(),
        partial(imagecodecs.jpegxl_encode, lossless=True, effort=9, numthreads=1),
        partial(imagecodecs.jpegxl_decode, numthreads=1),
    ),
    "libwebp": (
        imagecodecs.webp_version(),
        partial(imagecodecs.webp_encode, lossless=True, numthreads=1),
        imagecodecs.webp_decode,
    ),
    "openjph": (imagecodecs.htj2k_version(), imagecodecs.htj2k_encode, imagecodecs.htj2k_decode),
}
GPU_BATCH = 64


def median_seconds(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check(decoded: list[Any], images: list[Any]) -> None:
    if not all(np.array_equal(one, other) for one, other in zip(decoded, images, strict=True)):
        sys.exit("it gave back other pixels")


def on_cpu(library: str, threads: int, images: list[Any]) -> None:
    version, encode, decode = ON_CPU[library]

    def timed_encode(image: Any) -> tuple[bytes, float]:
        start = time.thread_time()
        return bytes(encode(image)), time.thread_time() - start

    with ThreadPoolExecutor(threads) as pool:
        files, encoding = zip(*pool.map(timed_encode, images), strict=True)
        check([decode(file) for file in files], images)
        print(version.split()[-1], sum(map(len, files)))
        print("encode", 1, 1, sum(encoding))
        print("decode", 1, 1, median_seconds(lambda: [decode(file) for file in files]))
        print("decode", threads, threads, median_seconds(lambda: list(pool.map(decode, files * threads))))


def on_gpu(threads: int, images: list[Any]) -> None:
    """Times whole calls that decode a batch of OpenJPH's files from host memory to the GPU."""
    import torch
    from nvidia import nvimgcodec

    files = [bytes(imagecodecs.htj2k_encode(image)) for image in images]
    copies = max(GPU_BATCH // len(files), 1)
    # Naming the backends keeps it from falling back to its decoder for the CPU.
    kinds = (nvimgcodec.BackendKind.GPU_ONLY, nvimgcodec.BackendKind.HYBRID_CPU_GPU)
    backends = [nvimgcodec.Backend(kind) for kind in kinds]
    decoder = nvimgcodec.Decoder(max_num_cpu_threads=threads, backends=backends)

    def decode() -> Any:
        decoded = decoder.decode(files * copies)
        torch.cuda.synchronize()
        return decoded

    check([np.asarray(image.cpu()) for image in decode()], images * copies)
    print(nvimgcodec.__version__, sum(map(len, files)))
    print("upload+decode", threads, copies, median_seconds(decode, rounds=41))


def main() -> None:
    library, threads = sys.argv[1], int(sys.argv[2])
    images = [imagecodecs.png_decode(Path(path).read_bytes()) for path in sys.argv[3:]]
    if library == "nvimgcodec":
        on_gpu(threads, images)
    else:
        on_cpu(library, threads, images)


if __name__ == "__main__":
    main()
