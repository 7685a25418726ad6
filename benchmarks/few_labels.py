"""What a teacher, MAE and DINO add when labels are few. One run each, by steps, so it repeats.

    python -m benchmarks.few_labels DATA_FOLDER --size 448x176 --group receipt

Of train.csv, --labels rows keep their label, and every image is there for pretraining.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import vitfit
from benchmarks.training import RESNET, VIT, row, scored
from vitfit.data.dataset import read_dataset
from vitfit.training.examples import balanced_sample


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", required=True)
    parser.add_argument("--group", required=True)
    parser.add_argument("--labels", type=int, default=96)
    parser.add_argument("--steps", type=int, default=80)
    arguments = parser.parse_args()
    folder, group, steps = arguments.folder.resolve(), arguments.group, arguments.steps
    data = read_dataset(folder / "train.csv", group=group)
    few = data.subset(balanced_sample(data.labels, arguments.labels))

    with tempfile.TemporaryDirectory() as work:
        table = Path(work) / "few.csv"
        with table.open("w", newline="") as file:
            rows = zip(few.paths, few.labels, few.groups, strict=True)
            csv.writer(file).writerows([("path", "label", group), *rows])

        def run(name, model=VIT, **options):
            options |= {"size": arguments.size, "steps": steps}
            row(name, *scored(model, folder, group, table, **options))

        print("| start | balanced accuracy | seconds to train | kept |\n| --- | --- | --- | --- |")
        run("the checkpoint")
        for method, share in (("mae", 2), ("dino", 0.5)):
            output, settings = Path(work) / method, {"size": arguments.size, "method": method}
            result = vitfit.pretrain(VIT, data.paths, output, steps=int(share * steps), **settings)
            run(f"{method}, loss {result.first_loss:.2f} to {result.last_loss:.2f}", output)
        run("the checkpoint, class token", head="plain")
        # A CNN needs more steps than a ViT to find a small defect at all.
        teacher, settings = Path(work) / "teacher", {"size": arguments.size, "steps": 3 * steps}
        vitfit.train(RESNET, table, teacher, group=group, **settings)
        (alone,) = vitfit.eval(teacher, folder / "test.csv", group=group).models
        run(f"a ResNet-18 teacher ({alone.balanced_accuracy.value:.1f})", teacher=teacher)


if __name__ == "__main__":
    main()
