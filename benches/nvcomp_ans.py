"""nvCOMP's ANS on the data of `cargo bench --bench arrays`.

Needs an NVIDIA GPU, PyTorch, and `pip install nvidia-nvcomp-cu13 nvidia-libnvcomp-cu13`.
"""

import statistics
import time
from collections.abc import Callable

import torch
from nvidia import nvcomp

BYTES = 256 << 20


def gb_per_s(work: Callable[[], object]) -> float:
    """The median by CUDA's events, after a second of warm-up."""
    started = time.perf_counter()
    while time.perf_counter() - started < 1:
        work()
        torch.cuda.synchronize()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(31)]
    for start, end in events:
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return BYTES / float(statistics.median(start.elapsed_time(end) for start, end in events)) / 1e6


def measure(name: str, data: torch.Tensor, data_type: str) -> None:
    stream = torch.cuda.current_stream().cuda_stream
    codec = nvcomp.Codec(algorithm="ANS", data_type=data_type, cuda_stream=stream)
    raw = data.view(torch.uint8)
    source, output = nvcomp.as_array(raw, cuda_stream=stream), torch.zeros_like(raw)
    coded = codec.encode(source)
    size = coded.buffer_size / BYTES
    room = torch.empty(2 * BYTES, dtype=torch.uint8, device="cuda")
    # Prepared once, so that neither call waits for the GPU.
    encoding, decoding = codec.compression_config(BYTES), codec.decompression_config(coded)
    encode = gb_per_s(lambda: codec.encode(source, out=room, compression_config=encoding))
    decode = gb_per_s(lambda: codec.decode(coded, out=output, decompression_config=decoding))
    if not torch.equal(output, raw):
        raise SystemExit(f"{name} came out wrong")
    print(f"{name:6} size {size:.4f}, decode {decode:.0f} GB/s, encode {encode:.0f} GB/s")


def main() -> None:
    print(f"nvCOMP {nvcomp.__version__} on {torch.cuda.get_device_name()}")
    with torch.cuda.stream(torch.cuda.Stream()):
        normal = torch.randn(BYTES, device="cuda")
        measure("bytes", (4 * normal).round().to(torch.int8), "|u1")
        measure("bf16", normal[: BYTES // 2].bfloat16(), "<f2")
        measure("f16", normal[: BYTES // 2].half(), "<f2")


if __name__ == "__main__":
    main()
