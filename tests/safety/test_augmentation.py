"""By default, training learns a label that one of its own transforms would erase."""

import numpy as np
import pytest
from PIL import Image

import vitfit

ARROW = np.array([[*row] for row in ("..#..", ".#...", "#####", ".#...", "..#..")]) == "#"
SIX = np.array([[*row] for row in (".###.", ".#...", ".###.", ".#.#.", ".###.")]) == "#"
GLYPHS = {
    "left": ARROW,
    "right": ARROW[:, ::-1],
    "up": ARROW.T,
    "down": ARROW.T[::-1],
    "6": SIX,
    "9": SIX[::-1, ::-1],
}
INKS = {"red": (200, 0, 0), "blue": (0, 0, 200)}


def draw(label, random):
    """Noisy paper with a glyph, a coloured blot or a dark box on it, or at another exposure."""
    paper = {"dim": 165, "bright": 195}.get(label, 180) + random.uniform(-5, 5)
    pixels = paper + random.normal(0, 8, (32, 48, 3))
    if label in GLYPHS or label in INKS:
        glyph = np.kron(GLYPHS.get(label, np.ones((5, 5))), np.ones((4, 4))) > 0
        top, left = 4 * random.integers([4, 8])
        pixels[top : top + 20, left : left + 20][glyph] = INKS.get(label, 20)
    elif label in ("small", "large"):
        side = 15 if label == "small" else 18
        top, left = random.integers([32 - side, 48 - side])
        pixels[top : top + side, left : left + side] = 20
    else:
        left = 19 if label == "aside" else 16
        pixels[8:24, left : left + 16] = 20
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write(folder, labels, count, seed):
    random = np.random.default_rng(seed)
    folder.mkdir()
    rows = ["path,label"]
    for number in range(count):
        for label in labels:
            draw(label, random).save(folder / f"{label}-{number}.png")
            rows.append(f"{label}-{number}.png,{label}")
    (folder / "table.csv").write_text("\n".join(rows))
    return folder / "table.csv"


def train(pretrained, folder, labels, steps):
    """The share of the pairs of classes that each transform was used for."""
    data = write(folder / "train", labels, 80, seed=0)
    vitfit.train(pretrained, data, folder / "model", steps=steps, no_group=True)
    return vitfit.load(folder / "model").history[-1].details["augmentation"]


@pytest.mark.parametrize(
    ("labels", "erasing"),
    [
        (("up", "down"), ["upend"]),
        (("6", "9"), ["mirror", "upend"]),
        (("left", "right", "red", "blue"), ["mirror"]),
    ],
)
def test_a_direction_is_learned_though_the_probe_barely_sees_it(
    pretrained, tmp_path, labels, erasing
):
    used = train(pretrained, tmp_path, labels, steps=400)
    pair = write(tmp_path / "test", labels[:2], 80, seed=1)
    (evaluation,) = vitfit.eval([tmp_path / "model"], pair).models
    assert evaluation.balanced_accuracy.value > 78
    assert min(used[name] for name in erasing) < 1


@pytest.mark.parametrize(
    ("pair", "erasing"),
    [(("dim", "bright"), "tone"), (("small", "large"), "shrink"), (("centred", "aside"), "shift")],
)
def test_a_transform_is_withheld_from_the_one_pair_that_depends_on_it(
    pretrained, tmp_path, pair, erasing
):
    used = train(pretrained, tmp_path, (*pair, "red", "blue"), steps=150)
    (evaluation,) = vitfit.eval([tmp_path / "model"], write(tmp_path / "t", pair, 80, 1)).models
    assert used[erasing] > 0 and used["upend"] > 0
    # A shrunk image is also smoother, so a model can learn to tell sizes apart in spite of it.
    assert used[erasing] < 1 or (erasing == "shrink" and evaluation.balanced_accuracy.value > 78)
