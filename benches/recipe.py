"""Measures the segmentation recipe: scale 0.5 to 2, crop 768, flip, normalised f16 with masks, batches of 16.

    python benches/recipe.py PHOTOS speed    # beside PNG files with torchvision's transforms
    python benches/recipe.py PHOTOS model    # a light model's share of its ideal speed
    python benches/recipe.py PHOTOS s3       # the CPU loader from MinIO, beside local files

PHOTOS is a folder of PNG photographs. `s3` needs s3fs, and `minio` on the PATH.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
from PIL import Image
from torch.nn.functional import cross_entropy, interpolate
from torchvision.transforms import v2

import l3codec

sys.path += [str(Path(__file__).parents[1] / "python" / folder) for folder in ("examples", "tests")]
from segmentation import CLASSES, DEVICE, MODELS, Batch, make_frames, rate

CROP, BATCH, IGNORED = 768, 16, 255
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
ROUNDS, WORKERS = 3, 16
# A long epoch keeps both loaders from pausing between two.
EPOCH = 100_000


class PngRecipe(torch.utils.data.Dataset[Batch]):
    """Follows torchvision's own recipe, which resizes with Pillow and normalises after cropping."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __getitem__(self, index: int) -> Batch:
        transform = v2.functional
        image, mask = (Image.open(self.folder / f"{index}-{field}.png") for field in ("image", "mask"))
        factor = random.uniform(0.5, 2)
        size = [round(side * factor) for side in (image.height, image.width)]
        parts = transform.resize(image, size), transform.resize(mask, size, v2.InterpolationMode.NEAREST)
        padding = [0, 0, max(CROP - size[1], 0), max(CROP - size[0], 0)]
        if any(padding):
            parts = [
                transform.pad(part, padding, fill) for part, fill in zip(parts, (0, IGNORED), strict=True)
            ]
        top, left = (random.randint(0, max(side - CROP, 0)) for side in size)
        parts = [transform.pil_to_tensor(transform.crop(part, top, left, CROP, CROP)) for part in parts]
        image, mask = map(transform.hflip, parts) if random.random() < 0.5 else parts
        return transform.normalize(transform.to_dtype(image, scale=True), MEAN, STD).half(), mask[0]


def png_batches(folder: Path, frames: int, workers: int) -> Iterator[Batch]:
    order = random.choices(range(frames), k=EPOCH)
    loader = torch.utils.data.DataLoader(
        PngRecipe(folder), BATCH, sampler=order, num_workers=workers, pin_memory=DEVICE == "cuda"
    )
    for images, masks in loader:
        yield images.to(DEVICE, non_blocking=True), masks.to(DEVICE, non_blocking=True)


def png_rate(folder: Path, frames: int) -> float:
    """Times whole rounds of the workers, because they tend to deliver their batches all at once."""
    batches = png_batches(folder, frames, WORKERS)
    times = [time.perf_counter() for _ in itertools.islice(batches, 6 * WORKERS)]
    return 4 * WORKERS * BATCH / (times[-1] - times[2 * WORKERS - 1])


def open_loader(dataset: l3codec.Dataset, **options: Any) -> l3codec.Loader:
    fields = {
        "image": l3codec.Field("rgb", "float16", mean=MEAN, std=STD),
        "mask": l3codec.Field(1, pad=IGNORED),
    }
    order = random.Random(0).choices(range(len(dataset)), k=EPOCH)
    return l3codec.Loader(
        dataset, BATCH, fields, crop=CROP, scale=(0.5, 2), flip=True, sampler=order, **options
    )


def l3_batches(dataset: l3codec.Dataset, **options: Any) -> Iterator[Batch]:
    with open_loader(dataset, **options) as loader:
        while True:
            yield from ((batch["image"], batch["mask"]) for batch in loader)


def verify(dataset: l3codec.Dataset, folder: Path, **options: Any) -> None:
    """Compares a batch with what PyTorch makes of the PNG files, for the samples that have no padding."""
    with open_loader(dataset, **options) as loader:
        batch, checked = next(iter(loader)), 0
    for at, (x, y, width, height, flip) in enumerate(batch["placement"].tolist()):
        files = (Image.open(folder / f"{batch['key'][at]}-{field}.png") for field in ("image", "mask"))
        image, mask = (
            v2.functional.pil_to_tensor(file)[None, :, y : y + height, x : x + width] for file in files
        )
        if min(x, y) >= 0 and image.shape[2:] == (height, width):
            image = interpolate(image / 255, CROP, mode="bilinear", antialias=True)[0].flip([-1] * flip)
            mask = interpolate(mask, CROP, mode="nearest-exact")[0, 0].flip([-1] * flip)
            ours = (
                batch["image"][at].cpu() * torch.tensor(STD)[:, None, None]
                + torch.tensor(MEAN)[:, None, None]
            )
            if (ours - image).abs().max() > 1 / 255 or not torch.equal(batch["mask"][at].cpu(), mask):
                raise SystemExit(f"the sample {batch['key'][at]} came out wrong")
            checked += 1
    print(f"{checked} samples from {loader.decodes_on} equal PyTorch's")


def compare(sources: dict[str, Any], step: Any, seconds: float) -> None:
    """Runs the sources in turns, and prints the median of each one's rates beside that of the first."""
    rounds = [[BATCH * rate(source(), step, seconds) for source in sources.values()] for _ in range(ROUNDS)]
    medians = [median(rates) for rates in zip(*rounds, strict=True)]
    for name, samples in zip(sources, medians, strict=True):
        print(f"{name:24}{samples:9.1f} samples/s {samples / medians[0]:8.3f} times", flush=True)


def measure_model(dataset: l3codec.Dataset, seconds: float) -> None:
    model = MODELS["light"](weights_backbone=None, num_classes=CLASSES).to(
        DEVICE, memory_format=torch.channels_last
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(batch: Batch) -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = model(batch[0].contiguous(memory_format=torch.channels_last))["out"]
            loss = cross_entropy(logits, batch[1].long(), ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    ideal = [tuple(part.clone() for part in batch) for batch in itertools.islice(l3_batches(dataset), 4)]
    sources = {"ideal": lambda: itertools.cycle(ideal), "l3codec": lambda: l3_batches(dataset)}
    compare({**sources, "l3codec, resident": lambda: l3_batches(dataset, resident=True)}, step, seconds)


def serve(work: Path, cores: set[int], pipe: Any) -> None:
    """Runs MinIO behind a delay of 20 ms, until anything comes through the pipe."""
    import s3

    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder, s3.serve(work / "shards", folder) as port:
        pipe.send(s3.options_for(s3.Proxy(port, delay=0.02).port))
        pipe.recv()


def measure_s3(dataset: l3codec.Dataset, work: Path, server_cores: set[int], seconds: float) -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(work, server_cores, theirs)).start()
    theirs.close()
    try:
        remote = l3codec.Dataset("s3://data/shards", storage_options=ours.recv())
        verify(remote, work / "frames", device="cpu")
        sources = {
            "local": lambda: l3_batches(dataset, device="cpu"),
            "S3": lambda: l3_batches(remote, device="cpu"),
        }
        compare(sources, lambda _: None, seconds)
    finally:
        ours.send("stop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("section", choices=["speed", "model", "s3"])
    parser.add_argument("--frames", type=int, default=256, help="how many to make of the photographs")
    parser.add_argument(
        "--cores", type=int, help="limits the loader to this many, and leaves the rest to MinIO"
    )
    parser.add_argument("--seconds", type=float, default=4, help="for each figure in each round")
    parser.add_argument("--work", type=Path, help="a folder that keeps the shards for the next run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        work = args.work or Path(temporary)
        if not (work / "frames").exists():
            make_frames(args.photos, work / "frames", args.frames)
        l3codec.pack(work / "frames", work / "shards", {"image": "*-image.png", "mask": "*-mask.png"})
        cores = sorted(os.sched_getaffinity(0))
        own = set(cores[: args.cores])
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), own)
        torch.set_num_threads(len(own))
        dataset = l3codec.Dataset(work / "shards")
        if args.section == "s3":
            return measure_s3(dataset, work, set(cores) - own or own, args.seconds)
        verify(dataset, work / "frames")
        if args.section == "model":
            return measure_model(dataset, args.seconds)
        png = png_rate(work / "frames", len(dataset))
        print(f"PNG, {WORKERS} workers: {png:.1f} samples/s")
        for name, options in {
            "l3codec": {},
            "l3codec, resident": {"resident": True},
            "l3codec, CPU": {"device": "cpu"},
        }.items():
            rates = [
                BATCH * rate(l3_batches(dataset, **options), lambda _: None, args.seconds)
                for _ in range(ROUNDS)
            ]
            print(
                f"{name}: {median(rates):.1f} samples/s, {median(rates) / png:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
