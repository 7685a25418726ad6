"""The localised crop against the whole frame at the same detail, on receipts in large frames.

    python -m benchmarks.locate TRAIN.csv TEST.csv WORK_FOLDER

Each photo is pasted somewhere in a frame of four times its area. Both models are trained and
optimised by vitfit, with the same steps. What is in WORK_FOLDER is reused.
"""

import argparse
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import vitfit
from benchmarks.training import VIT
from vitfit.data.dataset import read_dataset
from vitfit.geometry import Size, parse_size

SCALES = {"stretch": 2, "locate": 1}


def pasted(table, folder):
    """The table's twin in `folder`, whose images are the large frames."""

    def paste(path):
        random = np.random.default_rng(zlib.crc32(path.name.encode()))
        photo = np.asarray(Image.open(path))
        height, width = photo.shape[:2]
        # The desk's own colour, from the photo's margin, under uneven light and grain.
        desk = np.median(photo[:, :4], axis=(0, 1)) * np.linspace(0.9, 1.1, 2 * height)[:, None]
        grain = random.integers(-3, 4, (2 * height, 2 * width, 1), np.int16)
        frame = (desk[:, None].astype(np.int16) + grain).clip(0, 255).astype(np.uint8)
        top, left = random.integers([height, width])
        frame[top : top + height, left : left + width] = photo
        Image.fromarray(frame).save(folder / "images" / path.name, quality=90)

    if not (folder / table.name).exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(paste, read_dataset(table, group="receipt").paths))
        shutil.copy(table, folder)
    return folder / table.name


def train(data, output, size, steps):
    scale = SCALES[output.name]
    shape = {"size": Size(scale * size.height, scale * size.width), "crop": output.name}
    fixed = {"head": "patch", "blocks": 6, "steps": steps, "batch_size": 4}
    vitfit.train(VIT, data, output, group="receipt", **shape, **fixed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("train", "test", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--size", type=parse_size, default="480x192", help="of one receipt")
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    work, bundles = arguments.work, []
    data, test = pasted(arguments.train, work / "train"), pasted(arguments.test, work / "test")
    for crop in SCALES:
        bundles.append(served := work / f"{crop}-served")
        if not (work / crop).exists():
            train(data, work / crop, arguments.size, arguments.steps)
        if not served.exists():
            vitfit.optimize(work / crop, served, data=data, group="receipt", time="2m")

    scores = vitfit.eval(bundles, test, group="receipt").models
    timings = vitfit.bench(bundles, images=test.parent / "images").timings
    print("| crop | serving file | balanced accuracy | median ms |\n| --- | --- | --- | --- |")
    for crop, bundle, scored, timed in zip(SCALES, bundles, scores, timings, strict=True):
        graph = vitfit.load(bundle).history[-1].details["graph"]
        print(f"| {crop} | {graph} | {scored.balanced_accuracy.value:.1f} | {timed.p50_ms:.1f} |")


if __name__ == "__main__":
    main()
