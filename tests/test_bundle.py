import hashlib
import json

import pytest

from tests.colours import colour_bundle, colour_files, save_bundle
from vitfit import InputError, bundle
from vitfit.bundle import GRAPH, MANIFEST, WEIGHTS, open_bundle


@pytest.fixture
def reported(tmp_path):
    with bundle.staged_bundle(tmp_path / "model", overwrite=False) as folder:
        written = bundle.write_bundle(folder, *colour_files())
        for name in bundle.REPORTS:
            (folder / name).write_text(f"about {written.digest}")
    assert open_bundle(tmp_path / "model").digest == written.digest
    return tmp_path / "model"


def test_a_flipped_byte_anywhere_is_caught(reported):
    for file in sorted(reported.iterdir()):
        with file.open("r+b", buffering=0) as stream:
            for offset, byte in enumerate(file.read_bytes()):
                stream.seek(offset)
                stream.write(bytes([byte ^ 1 << offset % 8]))
                with pytest.raises(InputError, match=r"damaged|newer"):
                    open_bundle(reported)
                stream.seek(offset)
                stream.write(bytes([byte]))
    assert open_bundle(reported)


def test_a_report_may_be_deleted_but_weights_may_not(reported):
    (reported / "report.html").unlink()
    assert open_bundle(reported)
    (reported / WEIGHTS).unlink()
    with pytest.raises(InputError, match=f"{WEIGHTS} is missing"):
        open_bundle(reported)


def test_an_edited_manifest_is_refused(reported):
    manifest = reported / MANIFEST
    manifest.write_bytes(manifest.read_bytes().replace(b'"red"', b'"pink"'))
    with pytest.raises(InputError, match="edited"):
        open_bundle(reported)


@pytest.mark.parametrize(
    "text", ["", "[]", "null", '{"format_version": "1"}', "[" * 5000], ids=range(5)
)
def test_any_other_manifest_is_refused(reported, text):
    (reported / MANIFEST).write_text(text)
    with pytest.raises(InputError, match="damaged"):
        open_bundle(reported)


def test_a_newer_format_is_named(reported):
    (reported / MANIFEST).write_text(json.dumps({"format_version": 3, "something": "new"}))
    with pytest.raises(InputError, match=r"newer bundle format \(3\).*upgrade vitfit"):
        open_bundle(reported)


@pytest.mark.parametrize("name", ["../outside", "{outside}", "..\\outside", "..", "C:outside"])
def test_a_manifest_cannot_name_a_file_outside_the_bundle(tmp_path, reported, name):
    (tmp_path / "outside").write_bytes(b"unused")
    name = json.dumps(name.format(outside=tmp_path / "outside"))
    body = (reported / MANIFEST).read_text().rpartition(',\n "checksum"')[0]

    def sign(text):
        checksum = hashlib.sha256(text.encode()).hexdigest()
        (reported / MANIFEST).write_text(f'{text},\n "checksum": "{checksum}"\n}}\n')

    sign(body)
    assert open_bundle(reported)
    sign(body.replace(f'"{WEIGHTS}"', name))
    with pytest.raises(InputError, match=f"{MANIFEST} is damaged"):
        open_bundle(reported)


def test_a_file_that_the_manifest_does_not_list_is_never_used(tmp_path):
    manifest, files = colour_files()
    graph = files.pop(GRAPH)
    path = save_bundle(tmp_path / "model", manifest, files)
    (path / GRAPH).write_bytes(graph)
    assert open_bundle(path).graph is None
    with pytest.raises(InputError, match=f"written without {GRAPH}"):
        open_bundle(path).read(GRAPH)


def test_a_bundle_replaced_after_opening_is_not_mixed_with_the_old_one(tmp_path):
    opened = open_bundle(colour_bundle(tmp_path / "model"))
    save_bundle(tmp_path / "model", *colour_files(gain=2.0), overwrite=True)
    with pytest.raises(InputError, match=GRAPH):
        opened.read(GRAPH)
    with pytest.raises(InputError, match="changed while"):
        bundle.copy_bundle(opened, tmp_path / "copy")
