"""vitfit removes only what it wrote, one output has one writer, and a failure has its status."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import vitfit
from tests.colours import colour_bundle, write_photos
from tests.marks import draw_marks
from tests.tiny import tiny_bundle
from tests.two_views import write_test
from vitfit.bundle import checksum, open_bundle
from vitfit.runtimes import saving
from vitfit.training import loop, run_state

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "registry-1" / "versions"
QUICK = "--group sheet --steps 2 --size 32x48"
RUNS = {
    "train": f"train model data/train.csv {QUICK} -o out",
    "fit": f"fit model data/train.csv {QUICK} -o out",
    "pretrain": "pretrain model data/images --method mae --steps 2 -o out",
    "optimize": "optimize model --images data/images -o out",
    "transfer": "transfer model --size 16x24 -o out",
    "export": "export model --to timm -o out",
    "segment": "segment model photos --patches 64 -o out",
    "heat maps": "predict colours photos --heatmaps out",
    "copies": "tokens photos --for tiles --budget 2000 -o out",
}
FILES = {
    "out.png": "audit colours --reference data/images --images data/images -o out.png",
    "out.svg": "cost --size 224 448 --plot out.svg",
    "out.pdf": "cost --size 224 448 --plot out.pdf",
    "out.onnx": "export model --to onnx -o out.onnx",
    "out.npz": "embed model photos -o out.npz",
    "out.safetensors": "embed model photos -o out.safetensors",
    "out/report.html": "eval colours --data test/test.csv --group item --report out",
    "out/report.json": "eval colours --data test/test.csv --group item --report out",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    tiny_bundle(folder / "model")
    colour_bundle(folder / "colours")
    draw_marks(folder / "data")
    write_photos(folder / "photos")
    write_test(folder / "test", count=24)
    return folder


@pytest.fixture
def run(cli, inputs, tmp_path, monkeypatch):
    """Run a command line among copies of the inputs."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    return lambda *parts: cli(*" ".join(parts).split())


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_refused(run, command, naming):
    before = contents()
    finished = run(command, "--overwrite")
    assert contents() == before
    assert (finished.status, len(finished.complaints)) == (2, 1)
    assert str(Path(naming)) in finished.err


def on_first_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def hooked(*args, **options):
        monkeypatch.setattr(owner, name, original)
        result = original(*args, **options)
        action()
        return result

    monkeypatch.setattr(owner, name, hooked)


def interrupt():
    raise KeyboardInterrupt


def cut_short(run, monkeypatch, command):
    on_first_call(monkeypatch, run_state, "write_state", interrupt)
    assert run(RUNS[command]).status == 130


def format_1_bundle():
    """All that `fit` and `pretrain` put in a bundle of format 1."""
    shutil.copytree(FORMAT_1 / "2", "out", copy_function=shutil.copyfile)
    for nested in ("baseline", "alternatives/compared"):
        shutil.copytree(FORMAT_1 / "1", Path("out", nested), copy_function=shutil.copyfile)
    for name in ("report.html", "report.json", "reconstructions.png"):
        Path("out", name).write_text("{}")
    lines = [f"{checksum(file)}  {file.name}\n" for file in Path("out").glob("report.*")]
    Path("out/report.sha256").write_text("".join(lines), newline="\n")


def test_the_data_the_notes_and_the_source_survive_an_overwrite(run):
    shutil.copytree("model", "out")
    shutil.copytree("model", "out/baseline")
    shutil.copytree("data", "out/data")
    Path("out/notes.txt").write_text("mine")
    assert_refused(run, f"train out/baseline out/data/train.csv {QUICK} -o out", "out/baseline")


@pytest.mark.parametrize("command", ["train", "fit", "pretrain", "optimize", "transfer"])
@pytest.mark.parametrize("model", ["out", "link", "links"])
def test_a_source_model_is_never_replaced(run, command, model):
    shutil.copytree("model", "out")
    Path("link").symlink_to("out")
    Path("links").mkdir()
    for file in Path("out").iterdir():
        Path("links", file.name).symlink_to(file.resolve())
    assert_refused(run, RUNS[command].replace(" model ", f" {model} "), model)


@pytest.mark.parametrize("photo", ["data/images/0-0-hole.png", "photos/000-red.png"])
def test_a_photo_is_never_replaced_by_a_picture_of_examples(run, photo):
    assert_refused(run, FILES["out.png"].replace("out.png", photo), photo)


def test_an_earlier_picture_of_examples_is_not_replaced_once_it_is_an_input(run):
    command = FILES["out.png"].replace("out.png", "data/images/sheet.png")
    assert run(command).status == 0
    assert_refused(run, command, "sheet.png")


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_replaced_only_as_vitfit_left_it(run, name):
    for _ in range(2):
        finished = run(FILES[name], "--overwrite")
        assert finished.status == 0, finished.err
    edited = bytearray(Path(name).read_bytes())
    edited[len(edited) // 2] ^= 1
    for content in (edited, b"mine", b""):
        Path(name).write_bytes(content)
        assert_refused(run, FILES[name], name)


@pytest.mark.parametrize(
    "command", ["train", "pretrain", "export", "segment", "heat maps", "copies"]
)
def test_a_folder_is_replaced_only_as_vitfit_left_it(run, command):
    Path("out").mkdir()
    for flag in ("", "--overwrite"):
        Path("out/.DS_Store").write_text("clutter")
        assert run(RUNS[command], flag).status == 0
    for mine in (Path("out/notes.txt"), Path("out/more/photo.jpg")):
        mine.parent.mkdir(exist_ok=True)
        mine.write_text("mine")
        assert_refused(run, RUNS[command], mine)
        mine.unlink()
    for file, content in contents("out").items():
        if file.suffix in (".html", ".jpg", ".png") or file.name in ("config.json", "tokens.json"):
            file.write_bytes(content.replace(b"{", b'{"mine": 1,', 1) + b"\n")
            assert_refused(run, RUNS[command], file)
            file.write_bytes(content)


def test_the_demo_keeps_a_file_among_its_receipts(run, monkeypatch):
    def draw_few(folder):
        table = draw_marks(folder, objects=2)
        return SimpleNamespace(train=table, test=table)

    monkeypatch.setattr("vitfit.commands.demo.fit", lambda *_, **__: None)
    monkeypatch.setattr("vitfit.commands.demo.draw_receipts", draw_few)
    for _ in range(2):
        vitfit.demo(model="model")
    Path("vitfit-demo/receipts/train.csv").write_text("relabelled")
    with pytest.raises(vitfit.InputError, match=r"train\.csv"):
        vitfit.demo(model="model")


@pytest.mark.parametrize(
    "mine", ["baseline/notes.txt", "verdicts/notes.json", "alternatives/compared/a.png", "model.pt"]
)
def test_a_format_1_bundle_is_replaced_unless_it_holds_a_file_of_the_users(run, mine):
    format_1_bundle()
    Path("out", mine).write_text("{}")
    assert_refused(run, RUNS["transfer"], mine)
    Path("out", mine).unlink()
    assert run(RUNS["transfer"], "--overwrite").status == 0


@pytest.mark.parametrize("damaged", ["vitfit.json", "model.safetensors", "baseline/vitfit.json"])
def test_a_damaged_bundle_can_be_replaced(run, damaged):
    format_1_bundle()
    Path("out", damaged).write_bytes(b"\0damaged")
    assert run(RUNS["transfer"], "--overwrite").status == 0


def test_all_that_fit_writes_can_be_replaced_even_without_its_manifests(run):
    assert run(RUNS["fit"]).status in (0, 1)
    shutil.copytree("out", "whole")
    for manifest in Path("out").rglob("vitfit.json"):
        manifest.write_bytes(b"")
    for output in ("out", "whole"):
        finished = run(f"transfer model -o {output} --overwrite")
        assert finished.status == 0, finished.err


def test_a_file_that_appears_during_a_run_is_kept_and_so_is_the_work(run, monkeypatch):
    shutil.copytree("model", "out")
    on_first_call(
        monkeypatch, saving, "save_bundle", lambda: Path("out/notes.txt").write_text("mine")
    )
    finished = run(RUNS["transfer"], "--overwrite")
    assert Path("out/notes.txt").read_text() == "mine"
    assert finished.status == 2 and "out.finished-1" in finished.err
    assert open_bundle("out.finished-1").contract.size == (16, 24)


@pytest.mark.parametrize("name", ["notes.txt", "mine.pt"])
def test_a_file_among_unfinished_work_is_kept(run, monkeypatch, name):
    cut_short(run, monkeypatch, "train")
    Path("out.unfinished", name).write_text("mine")
    assert_refused(run, RUNS["train"], name)
    assert run(RUNS["train"], "--resume").status == 0
    assert contents("out.unfinished") == {Path("out.unfinished", name): b"mine"}


@pytest.mark.parametrize("first", ["train", "pretrain", "transfer"])
def test_every_second_run_with_one_output_is_refused(run, monkeypatch, first):
    commands = [f"{command} {flag}" for command in RUNS.values() for flag in ("", "--overwrite")]
    commands += [f"{RUNS[name]} --resume" for name in ("train", "fit", "pretrain")]

    def try_others():
        for command in commands:
            finished = run(command)
            assert finished.status == 2 and "another run" in finished.err, command

    owner, name = (saving, "save_bundle") if first == "transfer" else (loop, "write_state")
    tried = []
    on_first_call(monkeypatch, owner, name, lambda: tried.append(try_others()))
    finished = run(RUNS[first])
    assert (finished.status, len(tried)) == (0, 1), finished.err
    assert open_bundle("out") and not list(Path().glob(".*"))


def test_another_process_is_refused_until_the_first_is_killed(run):
    waiting = (
        "import vitfit\n"
        "vitfit.Predictor.heatmap = lambda *_: (print(flush=True), input())\n"
        "vitfit.predict('colours', 'photos', heatmaps='out')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", waiting], **pipes) as first:
        first.stdout.readline()
        second = run(RUNS["heat maps"])
        first.kill()
    assert second.status == 2 and "another run" in second.err
    assert run(RUNS["heat maps"]).status == 0 and not list(Path().glob(".*"))


@pytest.mark.parametrize("command", ["train", "fit", "pretrain"])
def test_a_run_is_not_resumed_on_changed_images(run, monkeypatch, command):
    cut_short(run, monkeypatch, command)
    for path in Path("data/images").iterdir():
        Image.fromarray(255 - np.array(Image.open(path))).save(path)
    finished = run(RUNS[command], "--resume")
    assert finished.status == 2 and "other data" in finished.err


@pytest.mark.parametrize("command", ["pretrain", "train", "fit"])
def test_a_run_is_not_resumed_from_a_changed_model(run, monkeypatch, command):
    cut_short(run, monkeypatch, command)
    shutil.rmtree("model")
    tiny_bundle(Path("model"), seed=1)
    finished = run(RUNS[command], "--resume")
    assert finished.status == 2 and "another model" in finished.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("command", ["fit", "export", "transfer"])
def test_a_full_disk_is_one_line_and_status_3(run, monkeypatch, command):
    """A limit on file size makes the real writers fail, each in its own way."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        finished = run(RUNS[command])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert finished.status == 3 and not Path("out").exists()
    assert finished.err.splitlines()[-1].startswith("error: the disk is full")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_checkpoint_on_a_full_disk_is_status_3(run, monkeypatch):
    save = torch.save
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr(torch, "save", lambda state, _: save(state, full))
        finished = run(RUNS["train"])
    assert finished.status == 3 and "the disk is full" in finished.err


def allocate_in_onnx_runtime():
    from onnx import TensorProto, helper

    from vitfit.runtimes.onnx.session import inference_session

    graph = helper.make_graph(
        [helper.make_node("ConstantOfShape", ["shape"], ["zeros"])],
        "huge",
        [helper.make_tensor_value_info("shape", TensorProto.INT64, [1])],
        [helper.make_tensor_value_info("zeros", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    inference_session(model.SerializeToString()).run(None, {"shape": np.array([2**55])})


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (lambda: torch.empty(2**55), "not enough memory"),
        (lambda: np.empty(2**55), "not enough memory"),
        (allocate_in_onnx_runtime, "not enough memory"),
        (lambda: fail(OSError(errno.EIO, os.strerror(errno.EIO))), os.strerror(errno.EIO)),
        (lambda: fail(KeyError("two\nlines")), "KeyError"),
        (lambda: fail(EOFError("two\nlines")), "EOFError"),
    ],
)
def test_a_failed_export_is_one_line_and_status_3(run, monkeypatch, failure, said):
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: failure())
    finished = run(FILES["out.onnx"])
    assert (finished.status, len(finished.complaints), said in finished.err) == (3, 1, True)
    monkeypatch.setenv("VITFIT_TRACEBACK", "1")
    assert "Traceback" in run(FILES["out.onnx"]).err


def test_a_lack_of_memory_is_not_taken_for_a_damaged_file(run, monkeypatch):
    Path("weights.safetensors").touch()
    monkeypatch.setattr(safetensors.torch, "load_file", lambda *_: torch.empty(2**55))
    finished = run(
        "transfer weights.safetensors --arch vit_tiny_patch16_224 --mean 0.5 --std 0.5 -o out"
    )
    assert finished.status == 3 and "not enough memory" in finished.err


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_not_taken_for_a_failed_gate(flags):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "vitfit", "cost", "--size", "224", *flags]
    finished = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (141, b"")
