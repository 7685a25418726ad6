"""The short way to a JPEG's size must agree with Pillow's."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vitfit.errors import InputError
from vitfit.images import headers
from vitfit.images.headers import open_header, read_size

TURNED_IN_XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def jpeg(height, width, mode="RGB", **options):
    Image.new(mode, (width, height)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@given(
    height=st.integers(1, 700),
    width=st.integers(1, 700),
    mode=st.sampled_from(["L", "RGB", "CMYK"]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "progressive": st.booleans(),
            "comment": st.just(jpeg(3, 5)),
            "icc_profile": st.just(bytes(70_000)),
            "restart_marker_rows": st.just(1),
        },
    ),
)
def test_a_plain_jpeg_is_measured_without_pillow(height, width, mode, options):
    content = jpeg(height, width, mode, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(headers, "open_header", None)
        assert read_size(content) == (height, width)


def test_an_orientation_is_found_wherever_it_is_stated():
    exif = Image.Exif()
    exif[274] = 6
    body = exif.tobytes()
    segment = b"\xff\xe1" + (len(body) + 2).to_bytes(2) + body
    after_the_frame = jpeg(20, 30).replace(b"\xff\xda", segment + b"\xff\xda", 1)
    for content in (jpeg(20, 30, exif=exif), jpeg(20, 30, xmp=TURNED_IN_XMP), after_the_frame):
        with open_header(content) as header:
            assert read_size(content) == header.size == (30, 20)


def test_a_header_that_is_cut_short_gets_pillow_s_answer():
    def pillow_size(content):
        with open_header(content) as header:
            return header.size

    def answer(read, content):
        try:
            return read(content)
        except InputError as error:
            return str(error)

    content = jpeg(20, 30)
    for length in range(content.index(b"\xff\xda") + 2):
        assert answer(read_size, content[:length]) == answer(pillow_size, content[:length])


@pytest.mark.parametrize(("frame", "cause"), [("08ffffffff", "megapixels"), ("0800000010", "")])
def test_a_size_that_cannot_be_used_is_refused(frame, cause):
    content = jpeg(20, 30).replace(bytes.fromhex("080014001e"), bytes.fromhex(frame), 1)
    with pytest.raises(InputError, match=cause or None):
        read_size(content)
