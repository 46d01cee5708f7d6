import _thread
import os
import signal
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import l3codec

FIELDS = {"image": "images/*.png", "mask": "masks/*_ids.png", "label": "labels/*.txt"}
SAMPLES = 21


def picture(sample):
    """RGB of a size of its own. Its mask is its red channel."""
    shape = (40 + sample * 7 % 30, 50 + sample * 11 % 40, 3)
    return np.random.default_rng(sample).integers(0, 256, shape, np.uint8)


def write_streets(folder):
    for name in ("images", "masks", "labels"):
        (folder / name).mkdir(parents=True)
    for sample in range(SAMPLES):
        Image.fromarray(picture(sample)).save(folder / f"images/{sample:02}.png")
        Image.fromarray(picture(sample)[..., 0]).save(folder / f"masks/{sample:02}_ids.png")
        (folder / f"labels/{sample:02}.txt").write_text(f"label {sample}")
    return folder


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streets")
    l3codec.pack(write_streets(folder / "in"), folder / "shards", FIELDS, shard_bytes=100_000)
    return folder / "shards"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "step.l3z"


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C after some seconds. It sets the handler, as a background job ignores that signal."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda after: threading.Timer(after, _thread.interrupt_main).start()
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        assert os.environ.get("L3_REQUIRE_CUDA") != "1", "L3_REQUIRE_CUDA is set, but there is no CUDA"
        pytest.skip("there is no CUDA device")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")
