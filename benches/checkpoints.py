"""Checkpoints beside ZipNN: sizes against a base, and the speed and memory of `save` and `load`.

    python benches/checkpoints.py FOLDER [sizes] [speed] [memory] [cuda]

The files are written in FOLDER, where distilgpt2's weights before and after five training steps are kept for
the next run. It needs Linux. `sizes` and `speed` also need `pip install safetensors transformers zipnn`, and
`cuda` an NVIDIA GPU. Every result is compared with its input.
"""

import argparse
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import l3codec

State = dict[str, torch.Tensor]
ROUNDS = 7


def trained(folder: Path, rate: float) -> State:
    """Gives the weights after five AdamW steps at this learning rate, on the text of the Apache licence."""
    from safetensors.torch import load_file, save_file

    path = folder / f"distilgpt2-{rate:g}.safetensors"
    if not path.exists():
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        text = " ".join((Path(__file__).parent.parent / "LICENSE-APACHE").read_text().split())
        tokens = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(text, return_tensors="pt").input_ids
        optimizer = torch.optim.AdamW(model.parameters(), rate)
        for batch in tokens[0, : 5 * 256].view(5, 2, 128) if rate else []:
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        save_file({name: weight.detach() for name, weight in model.named_parameters()}, path)
    return load_file(path)


def as_type(state: State, dtype: torch.dtype) -> State:
    return {name: tensor.to(dtype, copy=True) for name, tensor in state.items()}


def nudged(tensor: torch.Tensor) -> torch.Tensor:
    """Moves 2% of the bf16 values up or down by one unit."""
    chance = torch.rand(tensor.shape, device=tensor.device)
    return (tensor.view(torch.int16) + (chance < 0.01).short() - (chance > 0.99).short()).view(torch.bfloat16)


def bytes_in(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())


def flat(state: State) -> bytearray:
    return bytearray().join(tensor.view(torch.uint8).numpy().data for tensor in state.values())


def check(found: State, expected: State) -> None:
    pairs = ((found[name].view(torch.uint8), tensor.view(torch.uint8)) for name, tensor in expected.items())
    if list(found) != list(expected) or not all(torch.equal(*pair) for pair in pairs):
        raise SystemExit("a checkpoint came out wrong")


def zipnn_for(state: State, has_base: bool) -> Any:
    from zipnn import ZipNN

    dtype = str(next(iter(state.values())).dtype).removeprefix("torch.")
    threads = len(os.sched_getaffinity(0))
    return ZipNN(bytearray_dtype=dtype, threads=threads, delta_compressed_type="byte" if has_base else 0)


def compare_sizes(name: str, new: State, base: State) -> None:
    ours = l3codec.compress(new, base=base)
    check(l3codec.decompress(ours, base=base), new)
    theirs = zipnn_for(new, True).compress(flat(new), delta_second_data=flat(base))
    if zipnn_for(new, True).decompress(theirs, delta_second_data=flat(base)) != flat(new):
        raise SystemExit("ZipNN's delta came out wrong")
    ours, theirs, alone = (len(own) / bytes_in(new) for own in (ours, theirs, l3codec.compress(new)))
    print(f"{name:24} l3 {ours:.4f}, ZipNN {theirs:.4f}, ratio {ours / theirs:.2f}; l3 alone {alone:.4f}")


def sizes(folder: Path) -> None:
    for dtype in (torch.bfloat16, torch.float32):
        base = as_type(trained(folder, 0), dtype)
        for rate in (1e-5, 5e-5):
            compare_sizes(f"{dtype}, {rate:g}", as_type(trained(folder, rate), dtype), base)
    base = as_type(trained(folder, 0), torch.bfloat16)
    compare_sizes("2% moved by one unit", {name: nudged(tensor) for name, tensor in base.items()}, base)


def resident_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Meter:
    """Keeps each call's times, and the most memory that it has added to the process."""

    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = {}
        self.memory: dict[str, int] = {}

    def run(self, name: str, work: Callable[..., Any], *arguments: Any, result_bytes: int = 0) -> Any:
        # This resets the peak of resident memory.
        Path("/proc/self/clear_refs").write_text("5")
        before, started = resident_bytes("VmRSS"), time.perf_counter()
        result = work(*arguments)
        self.seconds.setdefault(name, []).append(time.perf_counter() - started)
        self.memory[name] = max(self.memory.get(name, 0), resident_bytes("VmHWM") - before - result_bytes)
        return result


def compare_speeds(name: str, path: Path, new: State, base: State | None) -> None:
    """ZipNN gets all tensors as one buffer, which is made before its clock starts."""
    meter, zipnn, size = Meter(), zipnn_for(new, base is not None), bytes_in(new)
    extra = {} if base is None else {"delta_second_data": flat(base)}

    def zipnn_save(data: bytearray, is_durable: bool) -> None:
        with path.open("wb") as file:
            file.write(zipnn.compress(data, **extra))
            file.flush()
            if is_durable:
                os.fsync(file.fileno())

    def zipnn_load() -> Any:
        return zipnn.decompress(path.read_bytes(), **extra)

    for _ in range(ROUNDS):
        meter.run("l3 save", l3codec.save, new, path, base)
        check(meter.run("l3 load", l3codec.load, path, base, result_bytes=size), new)
        for row, is_durable in (("ZipNN save", True), ("ZipNN save, no fsync", False)):
            path.unlink()
            # ZipNN overwrites its input, so each call gets its own.
            meter.run(row, zipnn_save, flat(new), is_durable)
        if meter.run("ZipNN load", zipnn_load, result_bytes=size) != flat(new):
            raise SystemExit("ZipNN's checkpoint came out wrong")
        path.unlink()
    print(f"{name}, {size / 1e6:.0f} MB")
    for row, seconds in meter.seconds.items():
        speed, memory = size / statistics.median(seconds) / 1e9, meter.memory[row] / 1e6
        print(f"  {row:22} {speed:5.2f} GB/s, {memory:4.0f} MB beyond the tensors")


def speed(folder: Path) -> None:
    for dtype in (torch.bfloat16, torch.float32):
        base, new = (as_type(trained(folder, rate), dtype) for rate in (0, 1e-5))
        compare_speeds(f"{dtype} alone", folder / "timed", new, None)
        compare_speeds(f"{dtype} against a base", folder / "timed", new, base)


def memory(folder: Path) -> None:
    """Takes 8 GB. One tensor has half of the checkpoint's 4 GB, and a hundred share the rest."""
    piece = torch.randn(10_000_000).bfloat16()
    old, new, meter = folder / "old", folder / "new", Meter()

    def checkpoint(piece: torch.Tensor) -> State:
        return {"large": piece.repeat(100)} | {str(at): piece.roll(at) for at in range(100)}

    state = checkpoint(piece)
    meter.run("save", l3codec.save, state, old)
    check(meter.run("load", l3codec.load, old, result_bytes=bytes_in(state)), state)
    state = checkpoint(nudged(piece))
    meter.run("save against a base", l3codec.save, state, new, old)
    check(meter.run("load against a base", l3codec.load, new, old, result_bytes=bytes_in(state)), state)
    base = l3codec.load(old)
    meter.run("update in place", lambda: l3codec.load(new, base, in_place=True))
    check(base, state)
    old.unlink()
    new.unlink()
    for row, added in meter.memory.items():
        print(f"{row:22} {added / 1e6:4.0f} MB beyond the tensors")


def time_on_gpu(name: str, size: int, work: Callable[[], Any]) -> Any:
    seconds = []
    for _ in range(3 * ROUNDS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    print(f"  {name:28} {size / statistics.median(seconds) / 1e9:6.1f} GB/s")
    return result


def cuda(folder: Path) -> None:
    processor = l3codec.codes_on("cuda")
    if processor.startswith("the CPU"):
        raise SystemExit(f"CUDA tensors would be coded on {processor}")
    base = torch.randn(500_000_000, dtype=torch.bfloat16, device="cuda")
    new, path = nudged(base), folder / "timed"
    print(f"1 GB of bf16 on {processor}")

    def measure(suffix: str, base: torch.Tensor | None) -> None:
        size = new.nbytes
        coded = time_on_gpu(
            f"compress{suffix}", size, lambda: l3codec.compress(new, base=base, device="cuda")
        )
        decoded = time_on_gpu(f"decompress{suffix}", size, lambda: l3codec.decompress(coded, base=base))
        time_on_gpu(f"save{suffix}", size, lambda: l3codec.save(new, path, base))
        loaded = time_on_gpu(f"load{suffix}", size, lambda: l3codec.load(path, base, "cuda"))
        check({"decoded": decoded, "loaded": loaded}, {"decoded": new, "loaded": new})
        path.unlink()

    measure("", None)
    measure(" against a base", base)


def main() -> None:
    parts = {part.__name__: part for part in (sizes, speed, memory, cuda)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for part in arguments.parts:
        parts[part](arguments.folder)


if __name__ == "__main__":
    main()
