"""The L3 paper's experiment: does data loading hold back training on full-resolution frames?

    python segmentation.py photos                  # any PNG photographs; it makes up masks
    python segmentation.py cityscapes --images 'leftImg8bit/train/*_leftImg8bit.png' \\
                                      --masks 'gtFine/train/*_gtFine_labelIds.png'

It needs torchvision and Pillow, and frames of one size when masks are given.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.models import segmentation

import l3codec

CLASSES = 34
MODELS = {"light": segmentation.lraspp_mobilenet_v3_large, "heavy": segmentation.deeplabv3_resnet50}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Batch = tuple[torch.Tensor, torch.Tensor]
"""uint8 frames as [batch, height, width, 3], and their masks, on the device."""


def make_frames(photos: Path, folder: Path, count: int) -> None:
    """Cuts photographs to one size, gives them masks of their brightness, and repeats them."""
    images = [Image.open(path).convert("RGB") for path in sorted(photos.glob("*.[pP][nN][gG]"))]
    if not images:
        raise SystemExit(f"{photos}: it holds no PNG files")
    size = min(image.width for image in images), min(image.height for image in images)
    folder.mkdir(parents=True)
    for number in range(count):
        if number < len(images):
            image = images[number].crop((0, 0, *size))
            image.save(folder / f"{number}-image.png")
            coarse = image.convert("L").reduce(32).resize(size, Image.Resampling.BICUBIC)
            coarse.point(lambda gray: gray // 16).save(folder / f"{number}-mask.png")
        else:
            for field in ("image", "mask"):
                os.link(folder / f"{number % len(images)}-{field}.png", folder / f"{number}-{field}.png")


def find(path: Path) -> Path:
    """Patterns match an extension in either case."""
    if path.exists():
        return path
    return next(other for other in path.parent.iterdir() if other.name.lower() == path.name.lower())


class PngFrames(Dataset[Batch]):
    def __init__(self, folder: Path, fields: dict[str, str], keys: list[str]) -> None:
        self.paths = [
            [find(folder / pattern.replace("*", key)) for pattern in fields.values()] for key in keys
        ]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Batch:
        image, mask = map(Image.open, self.paths[index])
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return torch.from_numpy(np.array(rgb)), torch.from_numpy(np.array(mask))


def png_batches(frames: PngFrames, size: int, workers: int, shuffle: bool = True) -> Iterator[Batch]:
    # One long epoch, so that the workers never pause between two.
    order = torch.utils.data.RandomSampler(frames, num_samples=10**9) if shuffle else None
    loader = DataLoader(frames, size, sampler=order, num_workers=workers, pin_memory=DEVICE == "cuda")
    for images, masks in loader:
        yield images.to(DEVICE, non_blocking=True), masks.to(DEVICE, non_blocking=True)


def l3_loader(shards: Path, size: int, shuffle: bool = True, resident: bool = False) -> l3codec.Loader:
    fields = {"image": l3codec.Field("rgb", order="hwc"), "mask": l3codec.Field(1)}
    return l3codec.Loader(shards, size, fields, shuffle=shuffle, drop_last=True, resident=resident)


def l3_batches(loader: l3codec.Loader) -> Iterator[Batch]:
    while True:
        for batch in loader:
            yield batch["image"].to(DEVICE), batch["mask"].to(DEVICE)


def training_step(name: str) -> Callable[[Batch], None]:
    model = MODELS[name](weights=None, weights_backbone=None, num_classes=CLASSES)
    model = model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(batch: Batch) -> None:
        images, masks = batch
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = model(images.permute(0, 3, 1, 2) / 127.5 - 1)["out"]
            loss = torch.nn.functional.cross_entropy(logits, masks.clamp(max=CLASSES - 1).long())
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def rate(batches: Iterable[Batch], step: Callable[[Batch], None], seconds: float) -> float:
    """Steps a second, after the first and a third of the time to settle."""
    stream = iter(batches)

    def run(seconds: float) -> float:
        start, steps = time.perf_counter(), 0
        while steps == 0 or time.perf_counter() - start < seconds:
            step(next(stream))
            steps += 1
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return steps / (time.perf_counter() - start)

    run(0)
    run(seconds / 3)
    return run(seconds)


def compare(frames: PngFrames, shards: Path, args: argparse.Namespace) -> None:
    count = min(len(frames) // args.batch, 4)
    if count == 0:
        raise SystemExit(f"{len(frames)} frames do not fill a batch of {args.batch}")
    ideal = list(itertools.islice(png_batches(frames, args.batch, 0, shuffle=False), count))
    for resident in {False, "l3-resident" in args.sources}:
        loader = l3_loader(shards, args.batch, shuffle=False, resident=resident)
        for ours, theirs in zip(l3_batches(loader), ideal, strict=False):
            if not all(map(torch.equal, ours, theirs)):
                raise SystemExit("the loaders deliver different pixels")
        loader.close()
    print(f"l3codec decodes on {loader.decodes_on}")
    print(f"both loaders deliver the same pixels in {count} batches of {list(ideal[0][0].shape)}")

    sources: dict[str, Callable[[], Iterable[Batch]]] = {
        "ideal": lambda: itertools.cycle(ideal),
        "l3": lambda: l3_batches(l3_loader(shards, args.batch)),
        "l3-resident": lambda: l3_batches(l3_loader(shards, args.batch, resident=True)),
        "png-4": lambda: png_batches(frames, args.batch, 4),
        "png-16": lambda: png_batches(frames, args.batch, 16),
    }
    for model in args.models:
        step = (lambda _: None) if model == "none" else training_step(model)
        rates = {}
        for name in args.sources:
            if (model, name) != ("none", "ideal"):
                rates[name] = rate(sources[name](), step, args.seconds)
                share = f"{rates[name] / rates['ideal']:6.1%} of the ideal" if "ideal" in rates else ""
                print(f"model {model:6}{name:12}{rates[name]:9.2f} steps/s  {share}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", help="the frames' path, with a *")
    parser.add_argument("--masks", help="the masks' path, with a *")
    parser.add_argument("--frames", type=int, default=512, help="how many to make of the photographs")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=6, help="for each figure")
    for flag, choices in [
        ("--models", ["none", *MODELS]),
        ("--sources", ["ideal", "l3", "l3-resident", "png-4", "png-16"]),
    ]:
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--work", type=Path, help="a folder that keeps the shards for the next run")
    args = parser.parse_args()
    if bool(args.images) != bool(args.masks):
        parser.error("give both --images and --masks, or neither")

    with tempfile.TemporaryDirectory() as temporary:
        work = args.work or Path(temporary)
        folder, fields = args.folder, {"image": args.images, "mask": args.masks}
        if not args.images:
            folder, fields = work / "frames", {"image": "*-image.png", "mask": "*-mask.png"}
            if not folder.exists():
                make_frames(args.folder, folder, args.frames)
        start = time.perf_counter()
        print(l3codec.pack(folder, work / "shards", fields), f"in {time.perf_counter() - start:.1f} s")
        dataset = l3codec.Dataset(work / "shards")
        keys = [dataset.key(sample) for sample in range(len(dataset))]
        compare(PngFrames(folder, fields, keys), work / "shards", args)


if __name__ == "__main__":
    main()
