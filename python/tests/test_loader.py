import inspect
import json
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import FIELDS, SAMPLES, picture, write_streets
from PIL import Image

import l3codec
from l3codec import Field, Loader

AUGMENTED = dict(crop=(48, 64), random_crop=True, flip=True, shuffle=True)


def shown(key, placement, pad):
    x, y, width, height, flip = placement
    padded = np.pad(picture(int(key)), ((100, 100), (100, 100), (0, 0)), constant_values=pad)
    return torch.tensor(padded[100 + y :, 100 + x :][:height, :width][:, :: -1 if flip else 1].copy())


def same(one, other):
    return all(torch.equal(a["image"], b["image"]) for a, b in zip(one, other, strict=True))


def test_by_default_all_fields_come_whole_and_padded(shards, device):
    loader = Loader(shards, 8, device=device)
    batches = list(loader)
    assert len(batches) == len(loader) == 3 and loader.device.startswith(device)
    for batch in batches:
        assert batch["image"].device.type == device and batch["image"].dtype == torch.uint8
        assert torch.equal(batch["mask"], batch["image"][:, 0])
        for key, image, label in zip(batch["key"], batch["image"].cpu(), batch["label"], strict=True):
            assert torch.equal(image.permute(1, 2, 0), shown(key, (0, 0, *image.shape[:0:-1], 0), 0))
            assert label == f"label {int(key)}".encode()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, np.float32])
@pytest.mark.parametrize("resident", [False, True])
def test_image_and_mask_share_a_crop_and_flip(shards, device, dtype, resident):
    mean, std = torch.tensor([0.4, 0.5, 0.6]), 0.25
    image = Field("rgb", dtype, mean=mean.tolist(), std=std, order="hwc")
    fields = {"image": image, "mask": Field(1, "uint16", pad=300)}
    for batch in Loader(shards, 5, fields, device=device, resident=resident, **AUGMENTED):
        images, masks = batch["image"].cpu(), batch["mask"].cpu().int()
        for key, at, image, mask in zip(
            batch["key"], batch["placement"].tolist(), images, masks, strict=True
        ):
            pixels = shown(key, at, 0)
            is_padding = pixels != shown(key, at, 1)
            assert torch.equal(
                image, ((pixels / 255 - mean) / std).masked_fill(is_padding, 0).to(image.dtype)
            )
            assert torch.equal(mask, pixels.int().masked_fill(is_padding, 300)[..., 0])


def test_epochs_and_resuming(shards, device):
    def loader():
        return Loader(shards, 4, device=device, seed=3, **AUGMENTED)

    first = loader()
    epochs = [list(first), list(first)]
    assert epochs[0][0]["key"] != epochs[1][0]["key"]
    first.set_epoch(1)
    stale = iter(first)
    assert same([next(stale), next(stale)], epochs[1][:2])
    state = json.loads(json.dumps(first.state_dict()))
    first.set_epoch(1)
    assert same(first, epochs[1])
    with pytest.raises(RuntimeError, match="newest iterator"):
        next(stale)

    resumed = loader()
    resumed.load_state_dict(state)
    resumed.set_epoch(1)
    assert same(resumed, epochs[1][2:]) and same(resumed, first)
    with pytest.raises(ValueError, match="seed is 4"):
        Loader(shards, 4, device=device, seed=4, **AUGMENTED).load_state_dict(state)


def keys(batches):
    return [batch["key"] for batch in batches]


def test_taking_all_batches_ends_an_epoch(shards):
    counted, exhausted = (Loader(shards, 4, device="cpu", shuffle=True) for _ in range(2))
    assert [keys(islice(counted, len(counted))) for _ in range(3)] == [keys(exhausted) for _ in range(3)]


def test_an_epoch_that_is_left_early_is_followed_by_the_next(shards):
    short, whole = (Loader(shards, 4, device="cpu", shuffle=True) for _ in range(2))
    epochs = [keys(whole) for _ in range(3)]
    iter(short)
    assert [keys(islice(short, 2)) for _ in range(3)] == [epoch[:2] for epoch in epochs]
    short.set_epoch(1)
    assert keys(islice(short, 2)) == epochs[1][:2]
    short.load_state_dict(short.state_dict())
    assert keys(short) == epochs[1][2:]


def test_a_state_of_the_released_version_goes_on_as_it_did(shards):
    loader = Loader(shards, 3, device="cpu", seed=5, rank=1, world_size=2, **AUGMENTED)
    pinned = json.loads((Path(__file__).parents[2] / "tests/golden/v1/loader-state.json").read_text())
    loader.load_state_dict(pinned["state"])
    batches = [[batch["key"], batch["placement"].tolist()] for _ in range(2) for batch in loader]
    assert batches == pinned["batches"]
    with pytest.raises(ValueError, match="world size 2"):
        Loader(shards, 3, device="cpu", seed=5, **AUGMENTED).load_state_dict(pinned["state"])


def test_a_state_of_version_2_goes_on_as_it_did(shards):
    pinned = json.loads((Path(__file__).parents[2] / "tests/golden/v2/loader-states.json").read_text())
    for case in pinned:
        loader = Loader(shards, device="cpu", **case["arguments"])
        loader.load_state_dict(case["state"])
        assert [[batch["key"], batch["placement"].tolist()] for batch in loader] == case["batches"]


def test_another_thread_can_close_a_loader(shards):
    loader, errors = Loader(shards, 2, device="cpu", crop=2000), []
    is_busy = threading.Event()

    def feed():
        try:
            while True:
                for _ in loader:
                    is_busy.set()
        except ValueError as error:
            errors.append(str(error))

    thread = threading.Thread(target=feed, daemon=True)
    thread.start()
    assert is_busy.wait(60)
    loader.close()
    thread.join(60)
    assert errors == ["the loader is closed"]


def test_a_batch_counts_only_once_it_is_yielded(shards, monkeypatch):
    def interrupt(batch):
        raise KeyboardInterrupt

    loader = Loader(shards, 4, device="cpu")
    expected, batches = keys(loader), iter(loader)
    next(batches)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loader, "_to_dict", interrupt)
        next(batches)
    loader.load_state_dict(loader.state_dict())
    iter(loader)
    assert loader.epoch == 1 and keys(loader) == expected[1:]

    loader.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="in epoch 2"):
        loader.set_epoch(0)


def test_default_fields_give_colours_or_the_cause(tmp_path):
    indexed = Image.fromarray(picture(0)).quantize(16)
    colors = np.array(indexed.convert("RGB"))
    for name in ("0a", "0b", "0c", "1a", "1c"):
        indexed.save(tmp_path / f"{name}.png")
    Image.fromarray(colors).save(tmp_path / "1b.png")
    dataset = l3codec.Dataset(tmp_path, {"image": "*a.png", "right": "*b.png", "mask": "*c.png"})
    batch = next(iter(Loader(dataset, 2, tensors="numpy")))
    for found in (dataset[0]["image"], *(batch[name][0].transpose(1, 2, 0) for name in ("image", "right"))):
        np.testing.assert_array_equal(found, colors)
    for found in (dataset[0]["mask"], batch["mask"][0]):
        np.testing.assert_array_equal(found, indexed)

    for path in tmp_path.glob("?c.png"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(l3codec.DataError, match="0c.png"):
        list(Loader(dataset, 2, tensors="numpy"))


@pytest.mark.parametrize(
    "name, value",
    [
        ("seed", -1),
        ("seed", None),
        ("crop", 8.0),
        ("crop", (1, 2, 3)),
        ("fields", ["image"]),
        ("flip", "vertical"),
        ("flip", 0.2),
        ("shuffle", "false"),
        ("vflip", "horizontal"),
        ("scale", (0.5, 2)),
        ("scale", (1, 2, 3)),
        ("resize", 0),
        ("resize", 1.5),
        ("resized_crop", {"area": (0.5, 1)}),
        ("resized_crop", True),
        ("placement", (0, 0, 8, 8)),
        ("sampler", 3),
        ("sampler", []),
        ("sampler", [0, SAMPLES]),
        ("sampler", [[0, 1], [2, 3]]),
        ("sampler", [True, False]),
    ],
)
def test_a_bad_argument_is_named(shards, name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        Loader(shards, 4, **{name: value})


def test_a_bad_sample_is_named(tmp_path, device):
    folder = write_streets(tmp_path)
    (folder / "masks/02_ids.png").write_bytes(l3codec.encode(picture(2)[..., 0])[:-1] + b"?")
    dataset = l3codec.Dataset(folder, FIELDS)
    with pytest.raises(l3codec.DataError, match="02_ids.png: checksum"):
        list(Loader(dataset, 4, device=device))
    for size in (1, 4):
        with pytest.warns(UserWarning, match="02_ids.png"):
            batches = list(Loader(dataset, size, device=device, on_error="skip"))
        assert sum(len(batch["image"]) for batch in batches) == SAMPLES - 1


@pytest.mark.parametrize("resident", [False, True])
def test_a_missing_file_is_raised_and_never_skipped(tmp_path: Path, device: str, resident: bool) -> None:
    folder = write_streets(tmp_path)
    dataset = l3codec.Dataset(folder, FIELDS)
    (folder / "masks/12_ids.png").unlink()
    loader = Loader(dataset, 4, device=device, on_error="skip", resident=resident)
    with pytest.raises(FileNotFoundError, match="12_ids.png"):
        list(loader)
    # The first samples are read to choose the default fields.
    (folder / "labels/00.txt").unlink()
    with pytest.raises(FileNotFoundError, match="00.txt"):
        Loader(dataset, 4, device=device, on_error="skip")


def test_help_explains_every_argument() -> None:
    for item in (l3codec.Field, Loader, l3codec.Dataset, l3codec.Limits, l3codec.pack, l3codec.decompress):
        for name in inspect.signature(item).parameters:
            assert f" {name}:" in item.__doc__ or f" {name}," in item.__doc__, (item, name)


def test_other_libraries_take_the_tensors(shards):
    expected = next(iter(Loader(shards, 4, device="cpu")))["image"]
    loader = Loader(shards, 4, tensors="numpy")
    assert "CPU" in loader.decodes_on and "NumPy" in loader.decodes_on
    np.testing.assert_array_equal(next(iter(loader))["image"], expected)
    tensor = next(iter(Loader(shards, 4, device="cpu", tensors="dlpack")))["image"]
    tensor.__dlpack__()
    assert torch.equal(torch.from_dlpack(tensor.__dlpack__()), expected)
    with pytest.raises(l3codec.GpuError, match="NumPy"):
        Loader(shards, 4, device="cuda", tensors="numpy")


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads as Linux shows them")
def test_leaving_an_epoch_stops_its_threads(shards, device):
    def threads():
        return [
            name for name in Path("/proc/self/task").glob("*/comm") if name.read_text().startswith("l3 p")
        ]

    loader = Loader(shards, 1, device=device)
    for _ in loader:
        assert threads()
        break
    time.sleep(0.5)
    assert not any("pipeline" in name.read_text() for name in threads())
    if device == "cuda":
        loader.close()
        time.sleep(0.5)
    assert not threads()


def test_a_tensor_that_is_held_is_never_overwritten(shards, device):
    with Loader(shards, 1, device=device, **AUGMENTED) as loader:
        held = [batch["image"][0, 1:] for number, batch in enumerate(loader) if number % 3 == 0]
        copies = [tensor.clone() for tensor in held]
        for _ in range(3):
            assert sum(1 for _ in loader) == SAMPLES
    with pytest.raises(ValueError, match="closed"):
        next(iter(loader))
    assert all(map(torch.equal, held, copies))


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_memory_that_a_queued_kernel_reads_is_never_overwritten(shards, cuda, on_side_stream):
    loader, on_cpu = (Loader(shards, 1, device=device, **AUGMENTED) for device in (cuda, "cpu"))
    expected = torch.cat([batch["image"] for _ in range(3) for batch in on_cpu])
    copies, addresses = torch.zeros_like(expected, device=cuda), []
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.current_stream()
    torch.cuda.synchronize()
    for number, batch in enumerate(batch for _ in range(3) for batch in loader):
        addresses.append(batch["image"].data_ptr())
        with torch.cuda.stream(stream):
            # The copy runs some 20 ms after the tensor is dropped.
            torch.cuda._sleep(40_000_000)
            copies[number : number + 1].copy_(batch["image"])
    loader.close()
    del batch
    torch.cuda.synchronize()
    assert torch.equal(copies.cpu(), expected)
    assert len(set(addresses)) < 20, "memory was not used again, so nothing was shown"


def test_closing_frees_gpu_memory(shards, cuda):
    def free_after_half_an_epoch():
        loader = Loader(shards, 2, device=cuda, crop=4096)
        batches = iter(loader)
        assert next(batches)["image"].numel() > 100e6
        del loader, batches
        return torch.cuda.mem_get_info()[0]

    first = free_after_half_an_epoch()
    assert min(free_after_half_an_epoch() for _ in range(3)) > first - 100e6
