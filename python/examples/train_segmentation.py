"""Semantic segmentation: rescale at random, crop, flip, and jitter the colours.

    l3 pack cityscapes -o shards --only-samples --field 'image=leftImg8bit/train/*_leftImg8bit.png' \\
                                                --field 'mask=gtFine/train/*_gtFine_labelIds.png'
    python train_segmentation.py shards
"""

import argparse

import torch
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms import v2

from l3codec import Field, Loader

IGNORED = 255

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
for flag, default in [("--classes", 34), ("--crop", 768), ("--batch", 16), ("--epochs", 10)]:
    parser.add_argument(flag, type=int, default=default)
args = parser.parse_args()

# Colour jitter needs values from 0 to 1, so normalising comes after it, and is not left to the field.
fields = {"image": Field("rgb", "float32"), "mask": Field(1, "int64", pad=IGNORED)}
loader = Loader(
    args.shards, args.batch, fields, crop=args.crop, scale=(0.5, 2), flip=True, shuffle=True, drop_last=True
)
jitter = v2.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4)
normalize = v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])

model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=args.classes).to(loader.device)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(args.epochs):
    for batch in loader:
        # One call would give the whole batch the same jitter.
        images = normalize(torch.stack([jitter(image) for image in batch["image"]]))
        loss = torch.nn.functional.cross_entropy(model(images)["out"], batch["mask"], ignore_index=IGNORED)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
