"""Labelled photos on which two colour bundles give whatever answers a test asks for.

One bundle sees the whole frame and the other only its middle, so each reads a different colour.
"""

import csv

from PIL import Image

from tests.colours import RGB, colour_files, save_bundle
from vitfit.data.leaks.duplicates import TRAINED_ON
from vitfit.data.survey import survey

LABELS = tuple(RGB)


def whole_view(path, *, trained_on=(), head_trained=True, **fields):
    manifest, files = colour_files((64, 48), gain=1.0, **fields)
    if trained_on:
        files[TRAINED_ON] = survey(trained_on).fingerprints.to_bytes()
    return save_bundle(path, manifest.changed(head_trained=head_trained), files)


def middle_view(path):
    return save_bundle(path, *colour_files((16, 24), crop="center", crop_fraction=0.15))


def write_test(folder, count=96, groups=8, whole_errs=(), middle_errs=(), **columns):
    """Write test.csv. Each view is wrong on the images at its indices; `columns` map an index."""
    (folder / "photos").mkdir(parents=True)
    rows = []
    for index in range(count):
        right, wrong = LABELS[index % 3], LABELS[(index + 1) % 3]
        image = Image.new("RGB", (90, 60), RGB[wrong if index in whole_errs else right])
        image.paste(RGB[wrong if index in middle_errs else right], (33, 20, 57, 40))
        image.putpixel((index % 90, index // 90), (0, 0, 0))
        image.save(folder / f"photos/{index}.png")
        row = {"path": f"photos/{index}.png", "label": right, "item": f"i{index * groups // count}"}
        rows.append(row | {name: value(index) for name, value in columns.items()})
    with (folder / "test.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "test.csv"
