"""Every format gives the picture that a person sees."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from tests.pictures import CORNERS, contract, corners, encoded, scene
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import open_picture
from vitfit.images.headers import camera_name, open_header, read_size
from vitfit.images.preprocess import load_pixels, normalise

UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
"""EXIF orientation -> the Pillow transposition that a camera's stored picture has undergone."""


def seen(source):
    return np.asarray(open_picture(source)).astype(int)


def assert_corners(pixels):
    height, width, _ = pixels.shape
    found = pixels[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)
    assert np.abs(found - CORNERS).max() <= 8


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [scene(0)]}),
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "GIF", {"save_all": True, "append_images": [scene(0)]}),
        ("RGB", "BMP", {}),
        ("RGB", "WEBP", {}),
        ("RGB", "AVIF", {"speed": 10}),
        ("RGB", "JPEG2000", {}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("RGB", "TIFF", {"save_all": True, "append_images": [scene(0)]}),
        ("CMYK", "TIFF", {}),
        ("LAB", "TIFF", {}),
    ],
)
def test_formats_agree(mode, format, options):
    content = encoded(corners().convert(mode), format, **options)
    assert read_size(content) == Size(48, 80)
    assert_corners(load_pixels(content, contract()))


def test_heic_is_turned_once():
    file = Path(__file__).with_name("corners_turned.heic")
    with open_header(file) as header:
        assert (header.size, header.camera) == (Size(96, 160), "Drawn Phone 1")
    assert_corners(load_pixels(file, contract()))


@pytest.mark.parametrize("orientation", UNDO)
@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGB", "JPEG"), ("RGB", "PNG"), ("RGB", "WEBP"), ("RGB", "TIFF"), ("CMYK", "TIFF")],
)
def test_exif_orientation_is_upright_everywhere(orientation, mode, format):
    exif = Image.Exif()
    exif[274] = orientation
    stored = corners(140, 204).convert(mode).transpose(UNDO[orientation])
    content = encoded(stored, format, exif=exif)
    assert read_size(content) == Size(140, 204)
    assert_corners(load_pixels(content, contract()))
    picture = open_picture(content)
    assert_corners(np.asarray(picture))
    assert not picture.getexif()


def test_sixteen_bit_png_keeps_its_values_apart():
    content = encoded(Image.fromarray(np.array([[0, 256, 32768, 65535]], np.uint16)), "PNG")
    assert seen(content)[0, :, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_sensor_data_in_a_sixteen_bit_file_fills_the_range(bits, encode, mode):
    picture = corners().convert(mode)
    values = (np.asarray(picture) / 255 * (2**bits - 1)).round().astype(np.uint16)
    assert (seen(encode(values)) == np.asarray(picture.convert("RGB"))).all()


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff])
@pytest.mark.parametrize("order", ["grey", "bands"])
def test_a_dark_frame_stays_dark_on_the_scale_of_its_kind(encode, order):
    def brightest(peak, sample_range):
        wanted = contract(channels=1, channel_order=order, sample_range=sample_range)
        return load_pixels(encode(np.full((32, 48), peak, np.uint16)), wanted).max()

    assert [brightest(peak, (0, 61000)) for peak in (250, 4000, 65000)] == [1, 16, 253]
    assert [brightest(peak, (0, 3900)) for peak in (250, 4000, 65000)] == [16, 249, 253]


def test_a_dark_picture_saved_at_sixteen_bits_is_the_same_picture():
    dark = np.asarray(scene(0)) // 20
    assert (seen(imagecodecs.png_encode(dark.astype(np.uint16) * 257)) == dark).all()
    assert (seen(tiff(dark.astype(np.float32), photometric="rgb")) == dark).all()


def test_no_data_does_not_set_the_scale():
    content = tiff(np.int16([[-9999, 0, 4095]]), extratags=[(42113, "s", 0, "-9999", True)])
    assert seen(content)[0, :, 0].tolist() == [0, 0, 255]


def test_a_tiff_never_brings_in_the_files_that_it_names(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{at}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{at}.ome.tif">urn:uuid:{at}</UUID></TiffData>'
        for at in range(3)
    )
    for at in range(3):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{at}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint8" SizeX="48" SizeY="32" SizeC="3" SizeZ="1" '
            f'SizeT="1">{planes}</Pixels></Image></OME>'
        )
        plane = np.full((32, 48), 50 + 90 * at, np.uint8)
        tifffile.imwrite(tmp_path / f"{at}.ome.tif", plane, description=description, metadata=None)
    assert tifffile.imread(tmp_path / "1.ome.tif").shape == (3, 32, 48)
    assert (seen(tmp_path / "1.ome.tif") == 140).all()
    assert (seen((tmp_path / "1.ome.tif").read_bytes()) == 140).all()


def test_float_signed_and_negative_tiff():
    negative = tiff(np.uint16([[0, 4095]]), photometric="miniswhite")
    assert seen(negative)[0, :, 0].tolist() == [255, 0]
    assert seen(tiff(np.float32([[0, 0.2, 1, np.nan]])))[0, :, 0].tolist() == [0, 51, 255, 0]
    assert seen(tiff(np.int16([[-1024, 0, 3071]])))[0, :, 0].tolist() == [0, 64, 255]


def test_grey_png_agrees_with_every_channel_order():
    grey = scene(0, 32, 48).convert("L")
    content = encoded(grey, "PNG")
    for order, channels in ("rgb", 3), ("bgr", 3), ("grey", 1), ("bands", 1):
        wanted = contract(channels=channels, channel_order=order)
        batch = normalise(load_pixels(content, wanted)[None], wanted)
        assert batch.shape == (1, channels, 32, 48)
        assert np.allclose(batch, (np.asarray(grey) / 255 - 0.4) / 0.25, atol=1e-5)


@pytest.mark.parametrize(
    ("bands", "first", "options"),
    [
        (4, False, {}),
        (4, False, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (4, True, {"photometric": "minisblack", "planarconfig": "separate"}),
        (6, False, {"photometric": "minisblack", "planarconfig": "contig"}),
        (6, False, {}),
        (6, True, {}),
        (6, True, {"imagej": True}),
    ],
)
def test_bands_are_data_and_never_alpha(bands, first, options):
    values = np.random.default_rng(0).integers(0, 256, (32, 48, bands), np.uint8)
    stored = np.moveaxis(values, 2, 0) if first else values
    content = tiff(stored.astype(np.uint16) * 257, **options)
    assert (load_pixels(content, contract(channels=bands, channel_order="bands")) == values).all()
    if options or bands > 4:
        assert (load_pixels(content, contract()) == values[..., :3]).all()


def test_the_wrong_number_of_bands_is_refused():
    with pytest.raises(InputError, match=r"3 band\(s\) and the model reads 4"):
        load_pixels(encoded(corners(), "PNG"), contract(channels=4, channel_order="bands"))


@pytest.mark.parametrize(
    "content",
    [
        encoded(Image.frombytes("RGBA", (2, 1), bytes([9, 9, 9, 0, 0, 0, 0, 255])), "PNG"),
        encoded(Image.frombytes("LA", (2, 1), bytes([9, 0, 0, 255])), "PNG"),
        encoded(Image.frombytes("L", (2, 1), bytes([9, 0])), "PNG", transparency=9),
        encoded(Image.frombytes("L", (2, 1), bytes([9, 0])).convert("P"), "GIF", transparency=9),
        imagecodecs.png_encode(np.uint16([[[9, 0], [0, 65535]]])),
        tiff(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]), extrasamples=["assocalpha"]),
    ],
    ids=["rgba", "grey alpha", "colour key", "gif", "16-bit", "premultiplied"],
)
def test_transparency_shows_white(content):
    assert seen(content).tolist() == [[[255] * 3, [0] * 3]]


def test_colour_profiles_are_applied_and_broken_ones_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    stored = Image.fromarray(np.asarray(corners())[..., ::-1])
    assert_corners(load_pixels(encoded(stored, "PNG", icc_profile=swapped), contract()))
    assert_corners(seen(encoded(stored, "JPEG", icc_profile=swapped)))
    for profile in srgb, b"no profile":
        assert (seen(encoded(scene(0), "PNG", icc_profile=profile)) == scene(0)).all()


def test_broken_exif_does_not_hide_the_picture(recwarn):
    for exif in b"Exif\0\0rubbish!", b"Exif\0\0II*\0" + struct.pack("<IH", 8, 500):
        for format in "JPEG", "PNG", "WEBP":
            assert_corners(seen(encoded(corners(), format, exif=exif)))


def test_camera_names():
    assert camera_name("NIKON CORPORATION", "NIKON D750\0") == "NIKON D750"
    assert camera_name("Apple", "iPhone 15") == "Apple iPhone 15"
    assert camera_name(None, None) == ""


def test_real_files_match_pillow_where_pillow_is_right(shared_data):
    compared = 0
    for file in sorted((shared_data / "formats").rglob("*.*")):
        ours = seen(file)
        assert ours.shape[:2] == read_size(file)
        with Image.open(file) as image:
            plain = not image.has_transparency_data and "icc_profile" not in image.info
            if plain and not image.mode.startswith("I"):
                theirs = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
                assert np.abs(ours - theirs).max() <= 1, file
                compared += 1
    assert compared > 100
