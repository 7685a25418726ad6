"""A bundle on marked test data: what it finds, where, and whether it needs the defect.

    python -m benchmarks.defects BUNDLE TEST [--group COL] [--megapixels 4 40] [--twice 12]

A box counts as found if a region of its class touches it. With `--megapixels`, one test image is
also tiled into frames of those sizes, each of which is read in a process of its own. With
`--twice`, frames of that size are tiled from good test images, every second one with a defective
image among them, and are read with the first look and without.
"""

import argparse
import io
import math
import tempfile
import time
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from vitfit.data.dataset import read_dataset
from vitfit.data.marks import find_marks
from vitfit.evaluation.localisation import gap, localise
from vitfit.evaluation.memory import peak_memory
from vitfit.evaluation.scores import score_logits
from vitfit.evaluation.slices import number_groups
from vitfit.images.headers import read_size
from vitfit.workflows.opening import open_pipeline


def accuracy(pipeline, dataset):
    contract = pipeline.contract
    results = pipeline.read_all(dataset.paths)
    rows = ((each.logits, each.answer, len(each.views.boxes)) for each in results)
    logits, answers, views = zip(*rows, strict=True)
    print(f"{contract.reading}; the encoder read {np.mean(views):.1f} views an image")
    targets = pipeline.task.scoring.targets(dataset, contract.labels)
    score = score_logits(np.stack(logits), targets, contract).balanced_accuracy(
        number_groups(dataset.groups)
    )
    defective = np.array(dataset.labels) != contract.normal
    flagged = np.array([answer.label != contract.normal for answer in answers])
    print(f"balanced accuracy {score.spelled()}")
    print(f"AUROC {100 * roc_auc_score(defective, [each.defect_score for each in answers]):.1f}")
    caught, rejected = flagged[defective].mean(), flagged[~defective].mean()
    print(f"flagged: {caught:.0%} of defects, {rejected:.0%} of good")
    found, false = [], 0
    for answer, marks in zip(answers, find_marks(dataset), strict=True):
        regions = answer.regions or ()
        hits = [[r.label == m.label and gap(r.box, m.box) < 0 for m in marks] for r in regions]
        found += [any(row[at] for row in hits) for at in range(len(marks))]
        false += sum(not any(row) for row in hits)
    print(f"marks found {np.mean(found):.0%}, false regions an image {false / len(dataset):.2f}")
    where = localise(pipeline, dataset, [*map(read_size, dataset.paths)])
    for name, share in where:
        print(name.replace("_", " "), share and f"{share.value:.0f}% of {share.images}")


def scaling(bundle, pipeline, source, megapixels):
    tile = np.asarray(Image.open(source).convert("RGB"))
    with tempfile.TemporaryDirectory() as folder:
        for count in megapixels:
            side, path = round(math.sqrt(count * 1e6)), Path(folder) / "frame.jpg"
            repeats = (side // tile.shape[0] + 1, side // tile.shape[1] + 1, 1)
            Image.fromarray(np.tile(tile, repeats)[:side, :side]).save(path, quality=92)
            started = time.process_time()
            windows = len(pipeline.read(path).views.boxes)
            seconds = time.process_time() - started
            peak = peak_memory(partial(open_pipeline, bundle), [path], 1) / 1e6
            print(f"{count:g} MP: {windows} windows, {seconds:.1f} s of CPU, {peak:.0f} MB")


def looking_twice(pipeline, dataset, megapixels, frames=40):
    contract, random = pipeline.contract, np.random.default_rng(0)
    session = copy(pipeline.session)
    session.contract = contract.looking(None)
    sides = {"every window": replace(pipeline, session=session), "looking twice": pipeline}
    good = np.array(dataset.labels) == contract.normal
    height, width = read_size(dataset.paths[0])
    columns = round(math.sqrt(megapixels * 1e6 * 4 / 3) / width)
    rows = round(megapixels * 1e6 / (columns * width * height))
    seconds, answers = dict.fromkeys(sides, 0.0), {name: [] for name in sides}
    for number in range(frames):
        chosen = random.choice(np.flatnonzero(good), rows * columns)
        if number % 2:
            chosen[random.integers(len(chosen))] = random.choice(np.flatnonzero(~good))
        frame = Image.new(Image.open(dataset.paths[0]).mode, (columns * width, rows * height))
        for at, index in enumerate(chosen):
            part = Image.open(dataset.paths[index]).resize((width, height))
            frame.paste(part, (at % columns * width, at // columns * height))
        frame.save(file := io.BytesIO(), "JPEG", quality=92)
        for name, side in sides.items():
            started = time.perf_counter()
            answers[name].append(side.read(file.getvalue()).answer)
            seconds[name] += time.perf_counter() - started
    truth = np.arange(frames) % 2
    for name in sides:
        scores = np.array([answer.defect_score for answer in answers[name]])
        print(
            f"{name}: {seconds['every window'] / seconds[name]:.1f}x, "
            f"balanced accuracy {100 * np.mean((scores > 0) == truth):.1f}, "
            f"AUROC {100 * roc_auc_score(truth, scores):.1f}, "
            f"{sum(answer.unfamiliar for answer in answers[name])} unfamiliar"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("test")
    parser.add_argument("--group")
    parser.add_argument("--megapixels", type=float, nargs="*", default=())
    parser.add_argument("--twice", type=float, metavar="MEGAPIXELS")
    given = parser.parse_args()
    pipeline = open_pipeline(given.bundle)
    dataset = read_dataset(given.test, group=given.group, no_group=not given.group)
    if given.twice:
        looking_twice(pipeline, dataset, given.twice)
    elif not given.megapixels:
        accuracy(pipeline, dataset)
    scaling(given.bundle, pipeline, dataset.paths[0], given.megapixels)


if __name__ == "__main__":
    main()
