"""How often `audit` flags another camera, and how often it flags random halves of one set.

    python benchmarks/drift.py RECEIPTS/train.csv RECEIPTS/test.csv

The tables need `receipt` and `camera` columns. The default run takes about a minute.
"""

import argparse
from pathlib import Path

import numpy as np

from vitfit.data.dataset import Dataset, read_dataset
from vitfit.evaluation.drift import Observed, find_drift
from vitfit.workflows.drift import observe
from vitfit.workflows.opening import open_pipeline


def part(observed, chosen, *, grouped):
    at = np.flatnonzero(chosen)
    return Observed(
        paths=[observed.paths[index] for index in at],
        groups=[observed.groups[index] if grouped else str(index) for index in at],
        embeddings=observed.embeddings[at],
        appearances=observed.appearances[at],
        truth=observed.truth[at],
        predicted=observed.predicted[at],
    )


def cases(groups, cameras, random):
    """Name -> a function that draws the reference and the new images."""

    def half_of_images():
        return random.permutation(len(groups)) % 2 == 0

    def half_of_groups():
        names = np.unique(groups)
        return np.isin(groups, random.choice(names, len(names) // 2, replace=False))

    def halves(draw, reference=True, new=True):
        first = draw()
        return first & reference, ~first & new

    def some(share):
        return random.random(len(groups)) < share

    sharp, soft = cameras == "sharp", cameras == "soft"
    return {
        "no drift: halves by image": lambda: halves(half_of_images),
        "no drift: halves by receipt": lambda: halves(half_of_groups),
        "no drift: halves by image, sharp only": lambda: halves(half_of_images, sharp, sharp),
        "no drift: halves by receipt, sharp only": lambda: halves(half_of_groups, sharp, sharp),
        "no drift: a tenth of each half": lambda: halves(half_of_images, some(0.1), some(0.1)),
        "drift: soft against sharp": lambda: halves(half_of_images, sharp, soft),
        "drift: the same, other receipts": lambda: halves(half_of_groups, sharp, soft),
        "drift: a sixth of new images are soft": lambda: halves(
            half_of_images, ~soft, ~soft | some(0.4)
        ),
    }


def report(observed, cameras, trials):
    print("| case | flagged, receipts known | flagged, receipts unknown |\n| --- | --- | --- |")
    for name, draw in cases(np.array(observed.groups), cameras, np.random.default_rng(0)).items():
        flagged = {True: 0, False: 0}
        for trial in range(trials):
            old, new = draw()
            for grouped in flagged:
                sides = (part(observed, side, grouped=grouped) for side in (old, new))
                flagged[grouped] += find_drift(*sides, {"camera": cameras[new]}, trial).drifted
        print(f"| {name} | {flagged[True]} of {trials} | {flagged[False]} of {trials} |")


def read(tables):
    parts = [read_dataset(table, group="receipt") for table in tables]
    paths = [path for each in parts for path in each.paths]
    groups = tuple(group for each in parts for group in each.groups)
    cameras = np.concatenate([each.column("camera") for each in parts])
    return Dataset(tables[0], paths, ("",) * len(paths), groups, {}), cameras


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--model", default="timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    parser.add_argument("--trials", type=int, default=100)
    arguments = parser.parse_args()
    dataset, cameras = read(arguments.tables)
    report(
        observe(open_pipeline(arguments.model, to_predict=False), dataset),
        cameras,
        arguments.trials,
    )


if __name__ == "__main__":
    main()
