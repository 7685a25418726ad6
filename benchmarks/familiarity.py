"""How often a bundle calls a frame unfamiliar: its own kind, mild drift, dead frames and photos.

    python benchmarks/familiarity.py BUNDLE TEST.csv PHOTOS

The drifted and the dead frames are drawn from a sample of the table's images.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import vitfit


def drifted(image, random):
    """Kind -> a frame that a working camera could give, and its JPEG quality."""
    pixels = np.asarray(image, np.float32)
    return {
        "drift: 15% darker": (0.85 * pixels, 92),
        "drift: softer": (image.filter(ImageFilter.GaussianBlur(1)), 92),
        "drift: noisier": (pixels + random.normal(0, 4, (*pixels.shape[:2], 1)), 92),
        "drift: JPEG quality 60": (pixels, 60),
    }


def dead(image, random):
    """Kind -> a frame that shows nothing, and its JPEG quality."""
    shape = (image.height, image.width, 3)
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(max(image.size) / 25)))
    frames = {
        "black": np.zeros(shape),
        "grey": np.full(shape, random.integers(40, 216)),
        "white": np.full(shape, 255),
        "1x1": np.asarray(image.resize((1, 1))),
        "noise": random.integers(0, 256, shape),
        "lens cap": random.normal(random.uniform(2, 16), random.uniform(1, 6), shape),
        "defocused": blurred + random.normal(0, 1, shape),
    }
    return {f"dead: {kind}": (frame, 92) for kind, frame in frames.items()}


def draw(paths, alter, folder, random):
    """Kind -> files, one for each of `paths`."""
    kinds = {}
    for number, path in enumerate(paths):
        with Image.open(path) as image:
            frames = alter(image.convert("RGB"), random)
        for index, (kind, (frame, quality)) in enumerate(frames.items()):
            file = folder / f"{alter.__name__}-{index}-{number}.jpg"
            pixels = np.asarray(frame).round().clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(file, quality=quality)
            kinds.setdefault(kind, []).append(file)
    return kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("table", type=Path, help="A CSV with path and label columns.")
    parser.add_argument("photos", type=Path, help="A folder of unrelated JPEG photos.")
    parser.add_argument("--sample", type=int, default=20, help="Frames of each drawn kind.")
    args = parser.parse_args()

    kinds = {}
    for row in csv.DictReader(args.table.read_text().splitlines()):
        kinds.setdefault(f"own: {row['label']}", []).append(args.table.parent / row["path"])
    random = np.random.default_rng(0)
    sample = random.permutation([path for paths in kinds.values() for path in paths])[: args.sample]
    kinds["unrelated photos"] = sorted(args.photos.rglob("*.jpg"))
    predictor = vitfit.Predictor(args.bundle)
    with tempfile.TemporaryDirectory() as folder:
        for alter in (drifted, dead):
            kinds |= draw(sample, alter, Path(folder), random)
        for kind, paths in kinds.items():
            flagged = sum(result.unfamiliar for result in predictor.predict(paths))
            print(f"{kind:26}{flagged:5} of {len(paths):<5}{flagged / len(paths):7.1%}")


if __name__ == "__main__":
    main()
