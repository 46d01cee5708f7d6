"""Runs the tests of CUDA tensors without CUDA: on lavapipe, with a stand-in for NVIDIA's driver.

This proves the rounds, the copies and the shaders together. It proves nothing about NVIDIA's driver, or about
PyTorch's streams and allocator.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cuda_machines import STAND_IN_VARIABLE

HERE = Path(__file__).parent


def test_cuda_tensors_on_lavapipe_with_a_stand_in_for_cuda(tmp_path):
    lavapipe = ":".join(map(str, Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")))
    if not lavapipe:
        assert os.environ.get("L3_REQUIRE_GPU") != "1", "L3_REQUIRE_GPU is set, but there is no lavapipe"
        pytest.skip("there is no lavapipe")
    library = ["-shared", "-fPIC", "-pthread", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["cc", *library, HERE / "cuda_stand_in.c", "-l:libvulkan.so.1"], check=True)
    environment = os.environ | {
        STAND_IN_VARIABLE: "1",
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")])),
        "VK_DRIVER_FILES": lavapipe,
        "VK_ICD_FILENAMES": lavapipe,
        "WGPU_ADAPTER_NAME": "",
        "WGPU_BACKEND": "vulkan",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "test_cuda_tensors.py"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout, run.stdout
