"""Sixteen-bit files whose classes differ only in how bright they are."""

import numpy as np
from PIL import Image

import vitfit
from vitfit.images.preprocess import load_pixels

PEAKS = {"1": 4_000, "2": 16_000, "10": 64_000}


def test_the_scale_of_the_training_set_travels_with_the_bundle(pretrained, tmp_path):
    random = np.random.default_rng(0)
    for label, peak in PEAKS.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        for index in range(15):
            coarse = random.integers(0.8 * peak, peak, (4, 6), np.uint16)
            frame = coarse.repeat(8, axis=0).repeat(8, axis=1)
            Image.fromarray(frame).save(tmp_path / "data" / label / f"{index}.png")
    vitfit.train(pretrained, tmp_path / "data", tmp_path / "out", unfreeze="none", steps=100)
    predictor = vitfit.Predictor(tmp_path / "out")
    files = [tmp_path / "data" / label / "0.png" for label in PEAKS]
    assert load_pixels(files[0], predictor.contract).max() <= 16
    assert [answer.label for answer in predictor.predict(files)] == list(PEAKS)
