"""Accuracy after a resize: timm's resize against vitfit's repair, and what the repair costs.

    python benchmarks/transfer.py PHOTOS [ROW ...] [--speed] [--no-images]

PHOTOS holds test.csv (paths and ImageNet class indices) and unlabelled/. A row is a model and its
sizes, as in tiny:112,448,288x384; a model is a name below or a Hugging Face id. Models are scored
in bfloat16 where the processor has it. On two such cores the default rows take about 25 minutes.
"""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from scipy import stats

import vitfit
from vitfit.adaptation.agreement import observe
from vitfit.adaptation.resize import resize
from vitfit.adaptation.views import read_all
from vitfit.images.files import find_images
from vitfit.training.speed import reuse_freed_memory, uses_bfloat16
from vitfit.workflows.transfer import adapt

MODELS = {
    "tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "small": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "base": "google/vit-base-patch16-224",
    "swin": "microsoft/swin-tiny-patch4-window7-224",
}
ROWS = [
    "tiny:112,160,320,448,288x352",
    "small:112,160,320,448,288x352",
    "base:160,288",
    "swin:160,288",
]
CPU = torch.device("cpu")


def hits(model, pictures, truth):
    return 100.0 * (observe(model, pictures, CPU)["logits"].argmax(dim=1).numpy() == truth)


def accuracy_rows(name, sizes, files, truth, calibration, no_images):
    source = vitfit.load(MODELS.get(name, name))
    own = hits(source, read_all(files, source.contract), truth)
    for size in sizes:
        began = time.perf_counter()
        ours = adapt(source, size, calibration, device="cpu")
        seconds = time.perf_counter() - began
        pictures = read_all(files, ours.contract)
        # The tests hold this equal to timm's own set_input_size.
        plain = hits(resize(source, size, method="timm"), pictures, truth).mean()
        rule = f"{hits(resize(source, size), pictures, truth).mean():.1f}" if no_images else ""
        found = hits(ours, pictures, truth)
        low, high = stats.ttest_rel(found, own).confidence_interval()
        lost = own.mean() - plain
        kept = f"{(found.mean() - plain) / lost:.0%}" if lost > 0 else ""
        change = f"{np.mean(found - own):+.1f} ({low:+.1f} to {high:+.1f})"
        cells = (name, size, f"{own.mean():.1f}", f"{plain:.1f}", rule, f"{found.mean():.1f}")
        print("|", " | ".join((*cells, change, kept, f"{seconds:.0f}")), "|", flush=True)


def timm_epoch(files, side):
    """Seconds for one ordinary fine-tuning epoch, from the files on."""
    began = time.perf_counter()
    model = timm.create_model(f"hf-hub:{MODELS['tiny']}", pretrained=True, img_size=side).train()
    transform = timm.data.create_transform((3, side, side), is_training=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for first in range(0, len(files), 8):
        batch = torch.stack([transform(Image.open(f).convert("RGB")) for f in files[first:][:8]])
        loss = torch.nn.functional.cross_entropy(model(batch), torch.arange(len(batch)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return time.perf_counter() - began


def speed_rows(calibration, side=448):
    epoch = timm_epoch(calibration, side)
    print(f"\n| ViT-Ti to {side} px, {len(calibration)} images | seconds | epochs |\n|---|---|---|")
    print(f"| timm, one float32 epoch | {epoch:.0f} | 1.00 |")
    for precision in ["bfloat16"] * uses_bfloat16(CPU) + ["float32"]:
        os.environ["VITFIT_PRECISION"] = precision
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            vitfit.transfer(
                MODELS["tiny"], f"{folder}/b", size=side, images=calibration, device="cpu"
            )
            seconds = time.perf_counter() - began
        print(
            f"| vitfit transfer, {precision} | {seconds:.0f} | {seconds / epoch:.2f} |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("rows", nargs="*", help=f"default, without --speed: {' '.join(ROWS)}")
    parser.add_argument("--speed", action="store_true", help="time the repair against an epoch")
    parser.add_argument(
        "--no-images", action="store_true", help="also score the rule without images"
    )
    parser.add_argument("--limit", type=int, help="use only this many images of each kind")
    arguments = parser.parse_args()
    with (arguments.photos / "test.csv").open(newline="") as table:
        tests = list(csv.DictReader(table))[: arguments.limit]
    files = [arguments.photos / row["path"] for row in tests]
    truth = np.array([int(row["label"]) for row in tests])
    calibration = find_images(arguments.photos / "unlabelled")[: arguments.limit]
    reuse_freed_memory()  # For timm's epoch too.
    if rows := arguments.rows or ([] if arguments.speed else ROWS):
        print(f"Top-1 on {len(files)} photos, {'bfloat16' if uses_bfloat16(CPU) else 'float32'}\n")
        print(
            "| model | size | source | timm's resize | no images | vitfit "
            "| against the source (95% paired) | of timm's loss, won back | seconds |"
        )
        print("|---" * 9 + "|")
    for row in rows:
        name, sizes = row.split(":")
        accuracy_rows(name, sizes.split(","), files, truth, calibration, arguments.no_images)
    if arguments.speed:
        speed_rows(calibration)


if __name__ == "__main__":
    main()
