"""`vitfit train` against the usual timm fine-tune, on a third of that one's time and on all of it.

    python -m benchmarks.training DATA_FOLDER --size 640x256 --group receipt [--resnet]

The folder holds train.csv and test.csv. It takes three times as long as the usual recipe does, and
more with --resnet. vitfit's times include decoding, its choices on validation data and writing the
bundle; the usual recipe's cover its epochs alone, on images that are already decoded.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional

import vitfit
from vitfit.data.dataset import read_dataset
from vitfit.evaluation.metrics import balanced_accuracy
from vitfit.geometry import parse_size

VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
RESNET = "timm/resnet18.a1_in1k"


def decoded(data, classes, size):
    images = (Image.open(path).convert("RGB") for path in data.paths)
    pixels = np.stack([image.resize(size[::-1], Image.Resampling.BICUBIC) for image in images])
    targets = torch.tensor([classes.index(label) for label in data.labels])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), targets


def usual_recipe(name, rate, train, test, size, epochs=5, batch=8):
    """Every weight, a new linear head, AdamW on one cycle, class weights and mirroring."""
    torch.manual_seed(0)
    classes = train.classes
    shape = {"img_size": size} if name == VIT else {}
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=len(classes), **shape)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    pixels, targets = decoded(train, classes, size)
    weights = 1 / targets.bincount()
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05)
    batches = [part for _ in range(epochs) for part in torch.randperm(len(train)).split(batch)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, len(batches))
    started = time.monotonic()
    for chosen in batches:
        inputs = (pixels[chosen] / 255 - mean) / std
        inputs = torch.where(torch.rand(len(chosen), 1, 1, 1) < 0.5, inputs.flip(3), inputs)
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), targets[chosen], weights).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    seconds = time.monotonic() - started
    pixels, targets = decoded(test, classes, size)
    with torch.inference_mode():
        logits = [model.eval()((part / 255 - mean) / std) for part in pixels.split(batch)]
    return balanced_accuracy(targets, torch.cat(logits).argmax(1)), seconds


def scored(model, folder, group, table="train.csv", **options):
    """Train with vitfit. Gives the balanced accuracy on the test table, and the seconds taken."""
    with tempfile.TemporaryDirectory() as work:
        started = time.monotonic()
        result = vitfit.train(model, folder / table, Path(work) / "model", group=group, **options)
        seconds = time.monotonic() - started
        (evaluation,) = vitfit.eval(result.path, folder / "test.csv", group=group).models
    kept = next(stage for stage in result.report.stages if stage.kept)
    return evaluation.balanced_accuracy.value, seconds, f"{kept.name} of {kept.blocks}"


def row(name, points, seconds, kept=""):
    print(f"| {name} | {points:.1f} | {seconds:.0f} | {kept} |", flush=True)
    return points, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=parse_size, required=True)
    parser.add_argument("--group", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--resnet", action="store_true")
    arguments = parser.parse_args()
    folder, size, group = arguments.folder, arguments.size, arguments.group
    train, test = (read_dataset(folder / f"{part}.csv", group=group) for part in ("train", "test"))

    print("| training | balanced accuracy | seconds | kept |\n| --- | --- | --- | --- |")
    _, usual = row("usual recipe, ViT-Ti", *usual_recipe(VIT, 1e-4, train, test, size))
    if arguments.resnet:
        row("usual recipe, ResNet-18", *usual_recipe(RESNET, 1e-3, train, test, size))
    thirds = [
        row(
            f"a third, seed {seed}",
            *scored(VIT, folder, group, size=size, time=usual / 3, seed=seed),
        )
        for seed in range(arguments.seeds)
    ]
    row("a third, mean", *map(statistics.mean, zip(*thirds, strict=True)))
    row("the same time", *scored(VIT, folder, group, size=size, time=usual))


if __name__ == "__main__":
    main()
