import numpy as np
import pytest
from PIL import Image

from tests.colours import colour_bundle
from vitfit import Predictor

ORIENTATION = 274
MARK = np.array([210, 290])
"""Row and column of the middle of a blue mark on a pale sheet, in a photo of 360 x 480."""


def marked_photo(path, *, sideways=False):
    pixels = np.full((360, 480, 3), 40, np.uint8)
    pixels[100:280, 160:370] = 128
    pixels[MARK[0] - 15 : MARK[0] + 15, MARK[1] - 15 : MARK[1] + 15] = (0, 0, 255)
    image, exif = Image.fromarray(pixels), Image.Exif()
    if sideways:
        image, exif[ORIENTATION] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(path, exif=exif)
    return pixels


def draw(tmp_path, *, sideways=False, **model):
    pixels = marked_photo(tmp_path / "photo.png", sideways=sideways)
    predictor = Predictor(colour_bundle(tmp_path / "model", (192, 128), gain=8.0, **model))
    (prediction,) = predictor.predict(tmp_path / "photo.png")
    assert prediction.label == "blue"
    return pixels.astype(int), predictor.heatmap(prediction)


def middle_of_heat(photo, picture):
    warmth = np.maximum(np.asarray(picture)[..., 0] - photo[..., 0], 0)
    return np.argwhere(warmth > 0.3 * warmth.max()).mean(axis=0)


@pytest.mark.parametrize("crop", ["stretch", "pad", "center", "locate"])
@pytest.mark.parametrize("sideways", [False, True])
def test_the_heat_lies_on_the_mark(tmp_path, crop, sideways):
    photo, picture = draw(tmp_path, crop=crop, sideways=sideways)
    assert np.abs(middle_of_heat(photo, picture) - MARK).max() < 12
    assert not picture.getexif()


def test_a_model_without_a_patch_head_is_probed(tmp_path):
    photo, picture = draw(tmp_path, heatmap=False)
    assert np.abs(middle_of_heat(photo, picture) - MARK).max() < 45


def test_what_the_model_never_saw_is_dimmed(tmp_path):
    _, picture = draw(tmp_path, crop="center")
    assert picture.getpixel((10, 10))[0] < 20
    assert picture.getpixel((240, 10))[0] == 40
