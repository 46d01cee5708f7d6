"""What the tests of CUDA tensors need from a real GPU, and the same from a stand-in for one."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import torch

from l3codec import _devices

# `test_cuda_stand_in.py` sets this variable in the process that has its libcuda.so.1.
STAND_IN_VARIABLE = "L3_CUDA_STAND_IN"
IS_STAND_IN = STAND_IN_VARIABLE in os.environ


class RealCuda:
    device = "cuda"

    def as_host(self):
        return contextlib.nullcontext()

    def bytes_in_use(self):
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    @contextlib.contextmanager
    def busy_stream(self, target, source):
        """Makes a side stream current, on which a copy waits behind half a second of other work."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1_000_000_000)
            target.copy_(source)
            yield

    @contextlib.contextmanager
    def neighbours(self):
        """Gives tensors that each fill an allocation. The driver usually puts those side by side."""
        torch.cuda.empty_cache()
        tensors = [torch.empty(12 << 20, dtype=torch.uint8, device="cuda") for _ in range(4)]
        yield sorted(tensors, key=torch.Tensor.data_ptr)

    @contextlib.contextmanager
    def memory_in_cache(self):
        """Leaves all free memory in PyTorch's cache."""
        tensors = []
        for size in (1 << 30, 32 << 20, 1 << 20):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    tensors.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        tensors.clear()
        yield
        torch.cuda.empty_cache()


class StandIn:
    """All of PyTorch's tensors count as CUDA tensors here. Only arrays and bytes are on the host."""

    device = "cpu"

    def __init__(self, monkeypatch):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self._monkeypatch, self._stream, self._is_host = monkeypatch, 0, False
        helpers = {
            "is_on_host": lambda device: self._is_host,
            "cuda_ordinal": lambda device: None if self._is_host else 0,
            "current_stream": lambda device: self._stream,
            "synchronize": lambda device: self._call("cuStreamSynchronize", self._stream),
        }
        for name, helper in helpers.items():
            original = getattr(_devices, name)
            for module in [module for path, module in sys.modules.items() if path.startswith("l3codec.")]:
                if vars(module).get(name) is original:
                    monkeypatch.setattr(module, name, helper)

    def _call(self, function, *arguments):
        return getattr(self.driver, function)(*map(ctypes.c_size_t, arguments))

    @contextlib.contextmanager
    def as_host(self):
        """Lets the tensors count as what they are."""
        self._is_host = True
        yield
        self._is_host = False

    def bytes_in_use(self):
        """Both lavapipe and the stand-in map each shared allocation."""
        lines = Path("/proc/self/maps").read_text().splitlines()
        spans = (line.split()[0].split("-") for line in lines if "memfd:" in line)
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    @contextlib.contextmanager
    def busy_stream(self, target, source):
        self._stream = 7
        self._call("cuCtxPushCurrent_v2", 0)
        assert self._call("cuMemcpyAsync", target.data_ptr(), source.data_ptr(), source.nbytes, 7) == 0
        self._call("cuCtxPopCurrent_v2", 0)
        try:
            yield
        finally:
            self._call("cuStreamSynchronize", 7)
            self._stream = 0

    @contextlib.contextmanager
    def neighbours(self):
        tensors = torch.empty(4, 4096, dtype=torch.uint8).unbind()
        for tensor in tensors:
            self._call("stand_in_note", tensor.data_ptr(), tensor.nbytes)
        try:
            yield tensors
        finally:
            for tensor in tensors:
                self._call("stand_in_note", tensor.data_ptr(), 0)

    @contextlib.contextmanager
    def memory_in_cache(self):
        is_full = ctypes.c_int.in_dll(self.driver, "stand_in_is_full")
        self._monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(is_full, "value", 0))
        is_full.value = 1
        try:
            yield
        finally:
            is_full.value = 0
