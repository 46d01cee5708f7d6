import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SAMPLES, picture
from PIL import Image
from torch.nn.functional import interpolate
from torchvision.transforms.v2 import functional as transforms

import l3codec
from l3codec import Field, Loader

FIELDS = {"image": Field("rgb", "float32"), "mask": Field(1, pad=255)}
EXAMPLES = Path(__file__).parents[1] / "examples"


def source(key):
    return torch.tensor(picture(int(key))).permute(2, 0, 1)


def resized(image, size):
    """Returns the image and the mask that PyTorch makes."""
    colors = interpolate(image[None] / 255, size, mode="bilinear", antialias=True)[0]
    return colors, interpolate(image[None, :1], size, mode="nearest-exact")[0, 0]


def assert_equal(batch, at, expected):
    height, width = expected[1].shape
    torch.testing.assert_close(
        batch["image"][at, :, :height, :width].cpu(), expected[0], rtol=0, atol=0.6 / 255
    )
    assert torch.equal(batch["mask"][at, :height, :width].cpu(), expected[1])


def random_box(sample):
    choose = random.Random(sample.seed).randrange
    return choose(9), choose(9), choose(1, sample.width - 8), choose(1, sample.height - 8), choose(2)


@pytest.mark.parametrize("recipe", [{"scale": (0.7, 3)}, {"resized_crop": True}, {"placement": random_box}])
def test_a_region_is_resized_as_pytorch_does_it(shards, device, recipe):
    loader = Loader(shards, 8, FIELDS, crop=24, flip=True, vflip=True, rot90=True, device=device, **recipe)
    choices = set()
    for batch in [*loader, *loader, *loader, *loader, *loader]:
        for at, (x, y, width, height, flip, vflip, turns) in enumerate(batch["placement"].tolist()):
            expected = resized(source(batch["key"][at])[:, y : y + height, x : x + width], (24, 24))
            axes = [-1] * flip + [-2] * vflip
            assert_equal(batch, at, [torch.rot90(part.flip(axes), turns, (-2, -1)) for part in expected])
            choices.add((flip, vflip, turns))
    assert len(choices) == 16


@pytest.mark.parametrize(("resize", "crop"), [(32, None), (32, 27), (90, (64, 75)), ((20, 70), None)])
def test_resizing_and_cropping_the_centre_match_torchvision(shards, device, resize, crop):
    for batch in Loader(shards, 8, FIELDS, resize=resize, crop=crop, device=device):
        for at, key in enumerate(batch["key"]):
            expected = resized(source(key), transforms.resize(source(key), resize).shape[1:])
            if crop:
                expected = [transforms.center_crop(part, crop) for part in expected]
            assert_equal(batch, at, expected)


def test_a_small_scale_pads_the_image_and_the_mask_alike(shards, device):
    fields = {"image": Field("rgb", "float32", pad=-1), "mask": Field(1, "int64", pad=-1)}
    for batch in Loader(shards, 8, fields, crop=48, scale=(0.3, 0.5), device=device):
        padding = batch["mask"] == -1
        assert torch.equal(padding, batch["image"][:, 0] == -1) and 0.3 < padding.float().mean() < 0.95


def test_the_placement_functions_own_error_is_raised_and_never_skipped(shards):
    with pytest.raises(KeyError, match="00") as raised:
        list(Loader(shards, 4, device="cpu", on_error="skip", placement=lambda sample: {}[sample.key]))
    assert "placement" in raised.value.__notes__[0]
    with pytest.raises(ValueError, match="^placement gave"):
        list(Loader(shards, 4, device="cpu", placement=lambda _: (0.5, 0, 4, 4)))


def test_a_field_takes_bands_and_pages(tmp_path, device):
    volume = np.random.default_rng(0).normal(size=(3, 20, 24, 6)).astype(np.float32)
    (tmp_path / "a.l3").write_bytes(l3codec.encode(volume))
    [whole] = Loader(tmp_path, 1, device=device)
    assert torch.equal(whole["image"][0].cpu(), torch.tensor(volume).permute(0, 3, 1, 2))
    field = Field(2, "float32", bands=[5, 0], pages=2, interpolation="bilinear")
    [part] = Loader(tmp_path, 1, {"image": field}, resize=(9, 31), device=device)
    expected = interpolate(whole["image"][:, 2, [5, 0]], (9, 31), mode="bilinear", antialias=True)
    torch.testing.assert_close(part["image"], expected, rtol=0, atol=1e-3)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_memory_stays_level_over_epochs(shards, device):
    loader = Loader(shards, 4, FIELDS, crop=96, scale=(0.5, 2), sampler=range(SAMPLES), device=device)
    levels = []
    for _ in range(2):
        assert sum(len(batch["key"]) for _ in range(100) for batch in loader) == 100 * SAMPLES
        levels.append(resident_bytes())
    assert levels[1] - levels[0] < 16 << 20


def test_a_graph_can_be_captured_while_the_loader_works_ahead(shards, cuda):
    loader = Loader(shards, 2, FIELDS, crop=512, scale=(0.5, 2), prefetch=8, device=cuda)
    fixed = torch.zeros(2, 3, 512, 512, device=cuda)
    for _ in range(5):
        for batch in loader:
            graph = torch.cuda.CUDAGraph()
            # `torch.cuda.graph` first synchronises and collects garbage, which would let the loader catch up.
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                doubled = fixed * 2
                sum(range(100_000))
                graph.capture_end()
            fixed[: len(batch["key"])] = batch["image"]
            graph.replay()
            assert torch.equal(doubled[: len(batch["key"])], batch["image"] * 2)


def test_a_model_that_is_compiled_to_graphs_trains(shards, cuda):
    model = torch.nn.Conv2d(3, 1, 1).to(cuda)
    compiled, optimizer = (
        torch.compile(model, mode="reduce-overhead"),
        torch.optim.SGD(model.parameters(), 0.2),
    )
    loader, losses = Loader(shards, 2, FIELDS, crop=32, drop_last=True, prefetch=8, device=cuda), []
    for _ in range(20):
        for batch in loader:
            loss = (compiled(batch["image"])[:, 0] - batch["mask"] / 255).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[-1] < 1e-3 < losses[0]


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments, "--epochs", "1", "--batch", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "nan" not in result.stdout, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def photos(tmp_path):
    for sample in range(4):
        image = Image.fromarray(picture(sample))
        versions = {
            "image": image,
            "mask": image.getchannel(0).point(lambda red: red % 19),
            "small": image.reduce(4),
        }
        for field, version in versions.items():
            folder = tmp_path / "in" / field / ["cat", "dog"][sample % 2]
            folder.mkdir(parents=True, exist_ok=True)
            version.save(folder / f"{sample}.png")

    def pack(classes=False, **folders):
        patterns = {field: f"{folder}/*.png" for field, folder in folders.items()}
        l3codec.pack(tmp_path / "in", tmp_path / "shards", patterns, classes=classes, only_samples=True)
        return tmp_path / "shards"

    return pack


def test_the_segmentation_example_trains(photos):
    assert "loss" in run_example("train_segmentation.py", photos(image="image", mask="mask"), "--crop", "64")


def test_the_classification_example_trains(photos):
    shards = photos(classes=True, image="image")
    assert "accuracy" in run_example("train_classification.py", shards, shards, "--crop", "32")


def test_the_super_resolution_example_trains(photos):
    assert "loss" in run_example(
        "train_super_resolution.py", photos(high="image", low="small"), "--crop", "32"
    )
