"""Super-resolution: aligned crops of a large and a small image, with flips and quarter turns.

    l3 pack DIV2K -o shards --only-samples --field 'high=DIV2K_train_HR/*.png' \\
                                           --field 'low=DIV2K_train_LR_bicubic/X4/*x4.png'
    python train_super_resolution.py shards
"""

import argparse

import torch
from torch import nn

from l3codec import Dataset, Field, Loader

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
for flag, default in [("--factor", 4), ("--crop", 192), ("--batch", 16), ("--epochs", 10)]:
    parser.add_argument(flag, type=int, default=default)
args = parser.parse_args()

dataset = Dataset(args.shards)
fields = {"high": Field("rgb", "float32"), "low": Field("rgb", "float32", downscale=args.factor)}
# A crop is a small part of its image, so an epoch takes 20 from each.
samples = list(range(len(dataset))) * 20
loader = Loader(
    dataset,
    args.batch,
    fields,
    crop=args.crop,
    random_crop=True,
    flip=True,
    vflip=True,
    rot90=True,
    sampler=samples,
    shuffle=True,
)

model = nn.Sequential(
    nn.Conv2d(3, 64, 5, padding=2),
    nn.ReLU(),
    nn.Conv2d(64, 3 * args.factor**2, 3, padding=1),
    nn.PixelShuffle(args.factor),
).to(loader.device)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(args.epochs):
    for batch in loader:
        loss = nn.functional.l1_loss(model(batch["low"]), batch["high"])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
