"""Small drawn sets, written as each labelling tool would write them."""

import json

from PIL import Image

from tests.pictures import save_scenes, write_table
from vitfit.data.dataset import read_dataset
from vitfit.data.marks import find_marks

HEIGHT, WIDTH = 48, 80
CLASSES = ["stain", "hole", "no"]


def found(data, **options):
    """By each image's stem, its label and the class and box of each of its marks."""
    dataset = read_dataset(data, **options)
    return {
        path.stem: (label, sorted((m.label, tuple(round(s, 2) for s in m.box)) for m in marks))
        for path, label, marks in zip(
            dataset.paths, dataset.labels, find_marks(dataset), strict=True
        )
    }


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file


def save_mask(file, *patches, mode="L", size=(WIDTH, HEIGHT), background=0, palette=None):
    mask = Image.new(mode, size, background)
    if palette:
        mask.putpalette(palette)
    for value, box in patches:
        mask.paste(value, box)
    file.parent.mkdir(parents=True, exist_ok=True)
    mask.save(file)


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def coco(images, size=(HEIGHT, WIDTH)):
    """`images` gives each file's annotations, as pairs of a class and the other keys."""
    return {
        "categories": [{"id": at, "name": name} for at, name in enumerate(["all", *CLASSES])],
        "images": [
            {"id": at, "file_name": name, "height": size[0], "width": size[1]}
            for at, name in enumerate(images)
        ],
        "annotations": [
            {"image_id": at, "category_id": CLASSES.index(label) + 1, **keys}
            for at, own in enumerate(images.values())
            for label, keys in own
        ],
    }


def voc(marks, size=(HEIGHT, WIDTH)):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{box[0]}</xmin><ymin>{box[1]}</ymin>"
        f"<xmax>{box[2]}</xmax><ymax>{box[3]}</ymax></bndbox></object>"
        for label, box in marks
    )
    stated = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation>{stated}{objects}</annotation>"


def labelme(*shapes):
    keys = ("label", "shape_type", "points")
    listed = [dict(zip(keys, shape, strict=True)) for shape in shapes]
    return {"shapes": listed, "imageHeight": HEIGHT, "imageWidth": WIDTH}


def _yolo(folder, images, numbers):
    write(folder / "classes.txt", "\n".join(CLASSES))
    for stem, marks in images.items():
        lines = [" ".join(map(str, [CLASSES.index(name), *numbers(box)])) for name, box in marks]
        write(folder / f"labels/{stem}.txt", "\n".join(lines))
    return folder


def as_yolo_boxes(folder, images):
    def numbers(box):
        left, top, right, bottom = (s / n for s, n in zip(box, (WIDTH, HEIGHT) * 2, strict=True))
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top

    return _yolo(folder, images, numbers)


def as_yolo_polygons(folder, images):
    return _yolo(
        folder, images, lambda b: [s for x, y in corners(b) for s in (x / WIDTH, y / HEIGHT)]
    )


def _coco(folder, images, keys):
    listed = {f"{s}.png": [(name, keys(box)) for name, box in own] for s, own in images.items()}
    return write(folder / "annotations/instances.json", coco(listed))


def as_coco_boxes(folder, images):
    return _coco(folder, images, lambda b: {"bbox": [b[0], b[1], b[2] - b[0], b[3] - b[1]]})


def as_coco_polygons(folder, images):
    return _coco(folder, images, lambda b: {"segmentation": [[s for xy in corners(b) for s in xy]]})


def as_coco_runs(folder, images):
    def keys(box):
        left, top, right, bottom = box
        runs = [left * HEIGHT + top, *[bottom - top, HEIGHT - bottom + top] * (right - left)][:-1]
        return {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [*runs, 3840 - sum(runs)]}}

    return _coco(folder, images, keys)


def as_voc(folder, images):
    for stem, marks in images.items():
        write(folder / f"Annotations/{stem}.xml", voc(marks))
    return folder


def as_labelme(folder, images):
    for stem, marks in images.items():
        if shapes := [(name, "polygon", corners(box)) for name, box in marks]:
            write(folder / f"images/{stem}.json", labelme(*shapes))
    return folder


def as_table(folder, images):
    rows = [
        {"path": f"images/{stem}.png", "label": name}
        | dict(zip("xywh", [*b[:2], b[2] - b[0], b[3] - b[1]] if b else [""] * 4, strict=True))
        for stem, marks in images.items()
        for name, b in marks or [("", None)]
    ]
    return write_table(folder / "boxes.csv", rows)


WRITERS = [
    as_yolo_boxes,
    as_yolo_polygons,
    as_coco_boxes,
    as_coco_polygons,
    as_coco_runs,
    as_voc,
    as_labelme,
    as_table,
]


def saved(writer, folder, images):
    """`images` gives each stem's marks, as pairs of a class and a box."""
    return writer(save_scenes(folder, [f"images/{stem}.png" for stem in images]), images)
