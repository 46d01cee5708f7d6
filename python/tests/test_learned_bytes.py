"""Learned mode of `compress` and `save`."""

import struct
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import l3codec

TEXT = (Path(__file__).parents[2] / "LICENSE-APACHE").read_bytes()


def test_text_shrinks_and_every_backend_writes_the_same_bytes():
    archive = l3codec.compress(TEXT, mode="learned")
    assert len(archive) < 0.6 * len(l3codec.compress(TEXT))
    assert l3codec.compress(TEXT, mode="learned", backend="cpu") == archive
    assert l3codec.decompress(archive) == l3codec.decompress(archive, backend="cpu") == TEXT


def test_arrays_and_checkpoints_keep_their_types(path, device):
    table = np.arange(6000, dtype=np.int32).reshape(-1, 6) // 7
    assert np.array_equal(l3codec.decompress(l3codec.compress(table, mode="learned")), table)
    state = {
        "tokens": torch.from_numpy(table).to(device),
        "weight": torch.randn(500, device=device),
        "step": 3,
    }
    l3codec.save(state, path, mode="learned")
    assert path.stat().st_size < 4000
    loaded = l3codec.load(path, device=device)
    assert (
        all(torch.equal(loaded[name], state[name]) for name in ("tokens", "weight")) and loaded["step"] == 3
    )


def test_it_says_when_there_is_little_to_learn():
    with pytest.warns(UserWarning, match="floats"):
        l3codec.compress(torch.randn(100_000), mode="learned")


def test_it_says_when_a_base_will_be_slow(path):
    """The base is a fake whose directory claims 10 MB. It lacks the tensor, so it is never decoded."""
    directory = b'{"source":"raw","complete":true,"parts":[{"arrays":[[10000001,4096,0,"learned"]]}]}'
    trailer = struct.pack("<QI", len(directory), zlib.crc32(directory))
    path.write_bytes(b"\x89L3Z\2\0\0\0" + bytes(4096) + directory + trailer + b"\x89L3Z")
    with pytest.warns(UserWarning) as caught:
        archive = l3codec.compress({"weight": torch.ones(5)}, base=path)
        l3codec.save({"weight": torch.ones(5)}, path.with_name("new.l3z"), base=path)
        assert l3codec.decompress(archive, base=path)["weight"].sum() == 5
        assert l3codec.load(path.with_name("new.l3z"), base=path)["weight"].sum() == 5
    assert [own.filename for own in caught if "on one core" in str(own.message)] == [__file__] * 4


def test_wrong_arguments_and_limits():
    with pytest.raises(ValueError, match="'rans' or 'learned'"):
        l3codec.compress(TEXT, mode="dense")
    with pytest.raises(ValueError, match="'auto', 'cpu' or 'gpu'"):
        l3codec.compress(TEXT, mode="learned", backend="cuda")
    with pytest.raises(l3codec.DataError, match="with its tables"):
        l3codec.decompress(
            l3codec.compress(TEXT, mode="learned"), limits=l3codec.Limits(max_array_bytes=100_000)
        )


def test_ctrl_c_stops_a_block(ctrl_c):
    started = time.monotonic()
    ctrl_c(0.5)
    with pytest.raises(KeyboardInterrupt):
        l3codec.compress(TEXT * 10_000, mode="learned", backend="cpu")
    # The whole block would take minutes.
    assert time.monotonic() - started < 30
