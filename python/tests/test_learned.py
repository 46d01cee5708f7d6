import time

import numpy as np
import pytest
from PIL import Image

import l3codec


def frame(seed):
    """Smooth content whose odd columns are noisy, which a network predicts better than dense mode does."""
    y, x, channel = np.indices((100, 150, 3))
    noise = np.random.default_rng(seed).integers(0, 20, (100, 150, 1)) * (x % 2)
    return (60 + x // 2 + y // 3 + 10 * channel + noise).astype(np.uint8)


def test_it_is_smaller_than_dense_and_gives_crops():
    file = l3codec.encode(frame(0), "learned", effort=1)
    assert l3codec.info(file).mode == "learned" and len(file) < len(l3codec.encode(frame(0)))
    np.testing.assert_array_equal(l3codec.decode(file, crop=(60, 50, 30, 40)), frame(0)[50:90, 60:90])


def test_the_loader_reads_shards_with_a_reused_fit(tmp_path, device):
    (tmp_path / "in").mkdir()
    for seed in range(3):
        Image.fromarray(frame(seed)).save(tmp_path / f"in/{seed}.png")
    report = l3codec.pack(tmp_path / "in", tmp_path / "shards", mode="learned", effort=1, reuse_fit=True)
    assert report.shard_bytes < l3codec.pack(tmp_path / "in", tmp_path / "dense").shard_bytes
    batch = next(iter(l3codec.Loader(tmp_path / "shards", 3, device=device)))
    for key, image in zip(batch["key"], batch["image"], strict=True):
        np.testing.assert_array_equal(image.cpu().permute(1, 2, 0), frame(int(key)))


def test_ctrl_c_stops_a_fit(ctrl_c):
    image, started = np.tile(frame(0), (8, 8, 1)), time.monotonic()
    ctrl_c(after=0.5)
    with pytest.raises(KeyboardInterrupt):
        l3codec.encode(image, "learned", effort=9)
    # In the unoptimised build that is tested, the whole fit takes many minutes.
    assert time.monotonic() - started < 60


@pytest.mark.parametrize(("mode", "effort"), [("dense", 3), ("learned", 0), ("learned", 300)])
def test_an_effort_that_cannot_apply_is_refused(mode, effort):
    with pytest.raises(ValueError, match="effort"):
        l3codec.encode(frame(0), mode, effort=effort)
