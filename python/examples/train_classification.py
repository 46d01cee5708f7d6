"""Classification: random resized crops with balanced classes, and validation on the images' centres.

ls images/train > classes.txt
l3 pack images/train -o train --class-names classes.txt
l3 pack images/val -o val --class-names classes.txt
python train_classification.py train val
"""

import argparse

import torch
from torch.utils.data import WeightedRandomSampler
from torchvision.models import resnet18

from l3codec import Dataset, Field, Loader

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("train")
parser.add_argument("val")
for flag, default in [("--crop", 224), ("--batch", 256), ("--epochs", 10)]:
    parser.add_argument(flag, type=int, default=default)
args = parser.parse_args()

dataset = Dataset(args.train)
targets = torch.tensor(dataset.targets)
balanced = WeightedRandomSampler((1 / targets.bincount()[targets]).tolist(), len(dataset))
fields = {"image": Field("rgb", "float32", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])}
regions = dict(scale=(0.08, 1.0), ratio=(3 / 4, 4 / 3))
train = Loader(dataset, args.batch, fields, crop=args.crop, resized_crop=regions, flip=True, sampler=balanced)
val = Loader(args.val, args.batch, fields, resize=args.crop * 8 // 7, crop=args.crop)

model = resnet18(num_classes=len(dataset.classes)).to(train.device)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(args.epochs):
    model.train()
    for batch in train:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["class"])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    model.eval()
    with torch.no_grad():
        hits = torch.cat([model(batch["image"]).argmax(1) == batch["class"] for batch in val])
    print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {hits.float().mean():.1%}")
