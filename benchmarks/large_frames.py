"""Two sets of large frames, assembled from the public photos of commutators and tiles.

    python -m benchmarks.large_frames DATA OUT [--marks]

`strips` are 256 x 4096: commutators at half scale, end to end, at most one of them cracked.
`plates` are 2048 x 2048: one magnetic tile, mirrored, and at most one blowhole under 20 px.
The defects are real and the frames are not. Each part takes its photos from other objects.
"""

import argparse
import csv
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

FRAMES = {"train": 100, "validation": 32, "test": 60}


def photos(folder, group, part, defect):
    """The good and the defective photos of a part, each as its grey levels and its mask."""
    with (folder / ("test.csv" if part == "test" else "train.csv")).open() as file:
        rows = list(csv.DictReader(file))
    good, bad = [], []
    for row in rows:
        held_out = zlib.crc32(row[group].encode()) % 4 == 0
        if part != "test" and held_out != (part == "validation"):
            continue
        image = np.asarray(Image.open(folder / row["path"]).convert("L"))
        if row["label"] == defect:
            mask = Image.open(folder / "masks" / Path(row["path"]).with_suffix(".png").name)
            bad.append(np.dstack([image, np.asarray(mask.convert("L"))]))
        elif row["label"] in ("good", "free"):
            good.append(np.dstack([image, np.zeros_like(image)]))
    return good, bad


def flipped(piece, random):
    return piece[:: random.choice([1, -1]), :: random.choice([1, -1])]


def strip(good, bad, random):
    pieces = [good[index] for index in random.integers(len(good), size=7)]
    if bad:
        pieces[random.integers(6)] = bad[random.integers(len(bad))]
    halved = (Image.fromarray(flipped(piece, random), "LA").split() for piece in pieces)
    stacked = [np.dstack([band.resize((256, 640)) for band in bands]) for bands in halved]
    return np.concatenate(stacked)[:4096].transpose(1, 0, 2)


def plate(good, bad, random):
    surface = good[random.integers(len(good))][24:-24, 24:-24]
    grown = np.pad(surface, [(0, 2048), (0, 2048), (0, 0)], "symmetric")
    frame = grown[:2048, :2048].astype(float)
    frame[..., 0] += random.normal(0, 1.5, frame.shape[:2])
    holes = [hole for hole in map(blowhole, bad) if hole is not None]
    if holes:
        hole, (top, left) = holes[random.integers(len(holes))], random.integers(2048 - 32, size=2)
        place, hole = frame[top : top + 32, left : left + 32], flipped(hole, random)
        place[..., 0] *= hole[..., 0]
        place[..., 1] = hole[..., 1]
    return frame.clip(0, 255).round().astype(np.uint8)


def blowhole(photo):
    """32 x 32: how much a hole under 20 px darkens its surroundings, and its mask."""
    marked = np.argwhere(photo[..., 1] > 127)
    top, left = (marked.min(axis=0) + marked.max(axis=0)) // 2 - 16
    part = photo[max(top, 0) : top + 32, max(left, 0) : left + 32]
    if np.ptp(marked, axis=0).max() >= 19 or part.shape[:2] != (32, 32):
        return None
    weight = np.clip(2 - ndimage.distance_transform_edt(part[..., 1] <= 127) / 2, 0, 1)
    return np.dstack([1 + weight * (part[..., 0] / np.median(part[..., 0]) - 1), part[..., 1]])


def write(folder, source, group, defect, assemble, marks):
    random, rows = np.random.default_rng(0), {"train": [], "test": []}
    (folder / "images").mkdir(parents=True)
    for part, count in FRAMES.items():
        good, bad = photos(source, group, part, defect)
        for number in range(count):
            frame = assemble(good, bad if number % 2 else [], random)
            path = f"images/{part}-{number}.jpg"
            Image.fromarray(frame[..., 0]).save(folder / path, quality=95)
            box = Image.fromarray(frame[..., 1] > 127).getbbox()
            shown = box if box and (marks or part == "test") else [""] * 4
            row = (path, defect if box else "good", part, *shown)
            rows["test" if part == "test" else "train"].append(row)
    for name, table in rows.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "split", "x0", "y0", "x1", "y1"), *table])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--marks", action="store_true", help="Box the defects of train.csv too.")
    given = parser.parse_args()
    write(given.out / "strips", given.data / "commutators", "item", "crack", strip, given.marks)
    write(given.out / "plates", given.data / "tiles", "tile", "blowhole", plate, given.marks)


if __name__ == "__main__":
    main()
