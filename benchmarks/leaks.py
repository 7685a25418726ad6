"""Are planted leaks found, do different objects raise an alarm, and how does the cost grow?

    python -m benchmarks.leaks DATA... [--group COLUMN...] [--planted 20] [--pairs FOLDER]
    python -m benchmarks.leaks --scaling 500 5000

DATA is a folder of images, or a table. A `test.csv` beside a `train.csv` is checked against it. A
planted copy counts as found if it is traced to its source or to the source's group. An alarm is a
link between different groups, or any link where there are no groups; `--pairs` saves these as
pictures to look at. The sets for `--scaling` are drawn. Times are CPU time.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vitfit.data.leaks.duplicates import find_copies, find_leaks
from vitfit.data.survey import survey


def mirrored(image, random):
    return image.transpose(int(random.integers(2)))


def turned(image, random):
    return image.transpose(int(random.integers(2, 7)))


def tilted(image, random):
    return image.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR)


def cropped(image, random):
    """Up to a quarter off each of the width and the height."""
    size = np.array(image.size)
    kept = size * random.uniform(0.75, 0.97)
    corner = (size - kept) * random.random(2)
    return image.crop((*corner, *(corner + kept)))


def toned(image, random):
    gamma = random.uniform(0.7, 1.4)
    image = image.point(lambda level: 255 * (level / 255) ** gamma)
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.75, 1.25))


def resized(image, random):
    share = random.uniform(0.4, 0.9)
    size = (416, 416) if random.integers(2) else [round(side * share) for side in image.size]
    return image.resize(size, Image.Resampling.BILINEAR)


def exported(image, random):
    """In Roboflow's order: stretched to a square, and then each augmentation or not."""
    image = image.resize((416, 416), Image.Resampling.BILINEAR)
    for change in (mirrored, turned, cropped, tilted, toned):
        image = change(image, random) if random.integers(2) else image
    return image


def frame(image, random):
    """Another frame of a burst: jitter, a change of exposure and sensor noise."""
    shift = tuple(random.uniform(-0.01, 0.01, 2) * image.size)
    moved = image.rotate(random.uniform(-0.5, 0.5), Image.Resampling.BILINEAR, translate=shift)
    levels = np.asarray(moved) * np.float32(random.uniform(0.92, 1.08))
    levels += 4 * random.standard_normal((*levels.shape[:2], 1), np.float32)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def recompressed(image, _):
    return image


KINDS = (recompressed, mirrored, turned, toned, resized, tilted, cropped, exported, frame)


def plant(sources, change, folder, random):
    files = [folder / f"{index}.jpg" for index in range(len(sources))]
    for source, file in zip(sources, files, strict=True):
        image = Image.open(source)
        image.draft(None, (200, 200))
        lowest = 40 if change is recompressed else 75
        change(image.convert("RGB"), random).save(file, quality=int(random.integers(lowest, 91)))
    return survey(files).fingerprints


def read(data, columns):
    """The group of each file."""
    if data.is_dir():
        return {path: path for path in sorted(data.glob("*/*")) if path.suffix in (".jpg", ".png")}
    with data.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    column = next((name for name in columns if name in rows[0]), "path")
    return {data.parent / row["path"]: row[column] for row in rows}


def prints_of(paths):
    prints = survey(list(paths)).fingerprints
    return type(prints)([str(path) for path in paths], prints.records)


def save_pairs(pairs, file):
    sheet = Image.new("RGB", (1600, 1200), "white")
    for index, path in enumerate(
        path for pair in pairs[:: (len(pairs) - 1) // 12 + 1] for path in pair
    ):
        sheet.paste(Image.open(path).resize((260, 290)), (index % 6 * 266, index // 6 * 300))
    sheet.save(file)


def measure(data, options, folder):
    groups, random = read(data, options.group), np.random.default_rng(options.seed)
    paths = list(groups)
    seen = prints_of(paths)
    start = time.process_time()
    links = [(paths[first], paths[second]) for first, second in find_copies(seen)]
    each = (time.process_time() - start) * 1000 / len(paths)
    print(f"{data}: {len(paths)} images, {each:.1f} ms each to search without their groups")
    alarms = [pair for pair in links if groups[pair[0]] != groups[pair[1]]]
    print(f"  links within groups {len(links) - len(alarms)}, across groups {len(alarms)}")
    tested = {}
    if data.name == "train.csv" and not options.no_test:
        tested = read(data.with_name("test.csv"), options.group)
        leaks = find_leaks(seen, prints_of(tested))
        alarms += [(Path(leak.tested), Path(leak.seen)) for leak in leaks]
        print(f"  test.csv against it: {len(leaks)} alarms")
    if options.pairs and alarms:
        distinct = {frozenset(map((groups | tested).get, pair)): pair for pair in alarms}
        print(f"  {len(distinct)} distinct pairs of groups")
        save_pairs([*distinct.values()], options.pairs / f"{data.parent.name}-{data.stem}.png")
    related = DisjointSet(paths)
    for pair in links:
        related.merge(*pair)
    print(f"  {related.n_subsets} linked sets, the largest of {max(map(len, related.subsets()))}")
    for change in KINDS:
        sources = [paths[index] for index in random.permutation(len(paths))[: options.planted]]
        found = 0
        for leak in find_leaks(seen, plant(sources, change, folder, random)):
            pair = sources[int(Path(leak.tested).stem)], Path(leak.seen)
            found += groups[pair[0]] == groups[pair[1]] or related.connected(*pair)
        print(f"  {change.__name__} {found}/{len(sources)}", end="", flush=True)
    print(flush=True)
    if not (bursts := options.bursts):
        return
    sources = np.repeat(random.choice(len(paths), len(bursts), replace=False), bursts)
    frames = plant([paths[index] for index in sources], frame, folder, random)
    pairs = np.array([(0, 0), *find_copies(frames + seen)])
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(frames) + len(seen),) * 2)
    joined = np.split(connected_components(graph)[1], np.cumsum(bursts))[:-1]
    print("  bursts together:", *(f"{np.bincount(each).max()}/{len(each)}" for each in joined))


def scaling(count, fixed, folder):
    """Under the fixed camera, all images share a bold scene and differ in a faint texture."""
    random = np.random.default_rng(0)

    def blobs(cells):
        coarse = random.standard_normal((cells, cells), np.float32)
        return np.asarray(Image.fromarray(coarse).resize((128, 96), Image.Resampling.BICUBIC))

    rig, files = blobs(20), [folder / f"{index}.jpg" for index in range(count)]
    for file in files:
        levels = 128 + 35 * (rig if fixed else blobs(20)) + 4 * blobs(40)
        Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(file, quality=90)
    start = time.process_time()
    prints = survey(files).fingerprints
    surveyed = time.process_time()
    links = len(list(find_copies(prints)))
    each = np.diff([start, surveyed, time.process_time()]) * 1000 / count
    print(
        f"{count} {'fixed-camera' if fixed else 'unrelated'} images: {links} links; an image takes "
        f"{each[0]:.1f} ms to survey, {each[1]:.1f} ms to search, "
        f"and {len(prints.to_bytes()) // count} bytes"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--group", nargs="*", default=["item", "position", "tile", "receipt"])
    parser.add_argument("--planted", type=int, default=20, help="copies of each kind")
    parser.add_argument("--bursts", nargs="*", type=int, default=[2, 5, 20, 200])
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--no-test", action="store_true", help="leave test.csv unread")
    parser.add_argument("--scaling", nargs="*", type=int, default=[])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for data in options.data:
            measure(data, options, Path(scratch))
        for fixed in (False, True):
            for count in options.scaling:
                scaling(count, fixed, Path(scratch))
