"""Every command and its Python function, on a small input and on ten times the usual one.

    python -m benchmarks.sweep BUNDLE        (about three minutes; BUNDLE comes from vitfit fit)

The images are drawn here, in several formats and sizes, and nothing was tuned on them. A command
is a whole process. Functions and timm run in this one, with everything imported, and timm's time
for many images is from a sample. The ratio is timm's time over the function's, or over the
command's where only that is run. The learning commands get one second, so that they are timed up to
their refusal: start-up and data checks.
"""

import argparse
import csv
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir, suppress
from functools import partial
from itertools import cycle, islice
from operator import attrgetter
from pathlib import Path
from random import Random

import timm
import torch
from PIL import Image, ImageDraw, ImageOps
from safetensors.torch import save_file
from torch.utils.flop_counter import FlopCounterMode

import vitfit
from benchmarks.load import send_load, vitfit_server
from vitfit.bundle import open_bundle
from vitfit.cores import usable_cores
from vitfit.evaluation.hardware import this_hardware

SOURCE = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
KINDS = [("jpg", 640, 480), ("jpg", 600, 800), ("jpg", 1024, 576), ("png", 400, 300)]
SMALL, PEER_SAMPLE = 40, 16


def draw(name, count, labels):
    """Write NAME/ and NAME.csv. Four images make an object, and one in four has EXIF."""
    random, exif = Random(name), Image.Exif()
    exif[274] = 6
    Path(name).mkdir()
    rows = [("path", "label", "object")]
    for number in range(count):
        suffix, *size = KINDS[number % len(KINDS)]
        image = Image.new("RGB", size, tuple(random.randbytes(3)))
        for _ in range(12):
            x, y = (random.randrange(side) for side in size)
            ImageDraw.Draw(image).ellipse((x, y, x + 90, y + 60), tuple(random.randbytes(3)))
        path = f"{name}/{number:05}.{suffix}"
        image.save(path, compress_level=1, exif=b"" if number % len(KINDS) else exif)
        rows.append((path, labels[(number + number // 4) % len(labels)], f"{name}{number // 4}"))
    with Path(f"{name}.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    return [row[0] for row in rows[1:]]


def timm_model(size):
    return timm.create_model(SOURCE.removeprefix("timm/"), pretrained=True, img_size=size).eval()


@torch.inference_mode()
def timm_answers(model, files):
    size = model.patch_embed.img_size
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, *size)}
    transform = timm.data.create_transform(**config)
    for start in range(0, len(files), 8):
        images = (ImageOps.exif_transpose(Image.open(file)) for file in files[start : start + 8])
        model(torch.stack([transform(image) for image in images]))


def timm_transfer(side):
    save_file(timm_model(side).state_dict(), "peer.safetensors")


def timm_export(side):
    torch.onnx.export(timm_model(side), torch.zeros(1, 3, side, side), io.BytesIO(), dynamo=False)


def timm_flops(sides):
    for side in sides:
        with torch.device("meta"), FlopCounterMode(display=False):
            timm.create_model("vit_tiny_patch16_224", img_size=side)(torch.zeros(1, 3, side, side))


def cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])


class Sweep:
    def __init__(self, clock, only, *, functions=True):
        self._clock, self._only, self._functions = clock, only, functions

    def seconds(self, work):
        started = self._clock()
        work()
        return self._clock() - started

    def row(self, name, given, *arguments, peer=None, repeat=1, refusal=None, undo=None, **options):
        """Time one job. The peer does one `repeat`th of it. Flags are named as the keywords."""
        if not self.wants(name):
            return
        words = [sys.executable, "-m", "vitfit", *name.split(), *arguments]
        for key, value in options.items():
            flag = f"--{key.strip('_')}"
            for each in value if isinstance(value, list) else [value]:
                words += [flag] if each is True else [flag, str(each)]

        def command():
            done = subprocess.run(words, capture_output=True, text=True)
            refused = done.returncode == 2 and refusal and refusal in done.stderr
            if not refused and done.returncode != 0 and "Verdict:" not in done.stdout:
                raise RuntimeError(f"{name} failed: {done.stderr}")

        def function():
            with suppress(*[vitfit.InputError] * bool(refusal)):
                attrgetter(name.replace(" ", "."))(vitfit)(*arguments, **options)

        whole = self.seconds(command)
        if undo:
            undo()
        ours = self._functions and self.seconds(function)
        theirs = peer and self.seconds(peer) * repeat
        times = " | ".join(f"{each:.3f}" if each else "" for each in (whole, ours, theirs))
        ratio = f"{theirs / (ours or whole):.2f}x" if peer else ""
        print(f"| `{name}` | {given} | {times} | {ratio} |", flush=True)

    def wants(self, name):
        return not self._only or name.split()[0] in self._only


def on_images(sweep, folder, files, size):
    given, table, sample = f"{len(files):,} images", f"{folder}.csv", files[:PEER_SAMPLE]
    data, repeat = {"data": table, "group": "object"}, len(files) / len(sample)
    by_timm = {"peer": partial(timm_answers, timm_model(size), sample), "repeat": repeat}

    def row(name, *arguments, **options):
        sweep.row(name, given, *arguments, **options)

    row("predict", "new", folder, **by_timm)
    row("eval", "new", **data, **by_timm)
    row("gate", "new", against="old", **data)
    row("bench", "new", images=folder, runs=60)
    row("audit", "new", reference="small", images=folder)
    by_timm["peer"] = partial(timm_answers, timm_model(224), sample)
    row("embed", SOURCE, folder, output="v.npz", overwrite=True, **by_timm)
    row("tokens", folder)
    copies = {"for_": "claude", "budget": 200, "output": "copies", "overwrite": True}
    sweep.row("tokens", f"{given}, copied smaller", folder, **copies)
    few = files[: max(len(files) // 25, 1)]
    shutil.rmtree("few", ignore_errors=True)
    Path("few").mkdir()
    for file in few:
        shutil.copy(file, "few")
    masks = {"output": "masks", "overwrite": True, "patches": 256}
    sweep.row("segment", f"{len(few)} image(s)", SOURCE, "few", **masks)
    if sweep.wants("serve"):
        uploads = [Path(file).read_bytes() for file in files]
        with vitfit_server("new") as server:
            started = time.perf_counter()
            replies = send_load(server, uploads, clients=2 * usable_cores(), requests=len(files))
            assert {reply.status for reply in replies} == {200}
            print(f"| `POST /predict` | {given} | {time.perf_counter() - started:.2f} | | | |")


def on_models(sweep):
    for side in (256, 704):
        given, written = f"{side} px", {"overwrite": True}
        peer = partial(timm_transfer, side)
        sweep.row("transfer", given, SOURCE, output=f"at{side}", size=side, peer=peer, **written)
        peer = partial(timm_export, side)
        sweep.row("export", given, f"at{side}", output="m.onnx", to="onnx", peer=peer, **written)
    for sides in ([224], list(range(224, 704, 16))):
        peer = partial(timm_flops, sides[:1])
        sweep.row("cost", f"{len(sides)} size(s)", SOURCE, size=sides, peer=peer, repeat=len(sides))
    sweep.row("inspect", "a bundle", "new")
    if not sweep.wants("release"):
        return
    for versions in (4, 100):
        for model in islice(cycle(("old", "new")), versions - len(vitfit.release.list())):
            vitfit.release.promote(model, force="to fill the registry")
        sweep.row("release list", f"{versions} versions")
        sweep.row("release rollback", f"{versions} versions")
        vitfit.release.rollback(to=1)
        back = partial(vitfit.release.rollback, to=1)
        sweep.row("release promote", f"{versions} versions", "new", force="timed", undo=back)


def on_a_table(sweep, rows, labels):
    draw("table", rows, labels)
    given, short = f"{rows:,} rows", {"output": "learnt", "time": "1s", "refusal": "--time"}
    sweep.row("fit", given, SOURCE, "table.csv", group="object", size=224, **short)
    sweep.row("train", given, SOURCE, "table.csv", group="object", **short)
    sweep.row("optimize", given, "new", data="table.csv", group="object", **short)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path, help="with its baseline inside")
    parser.add_argument("--large", type=int, default=1000, help="images; the table has 4x as many")
    parser.add_argument("--only", nargs="+", help="commands to time")
    parser.add_argument("--functions", action="store_true", help="on the large inputs too")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    given = parser.parse_args()
    bundle, contract = given.bundle.resolve(), open_bundle(given.bundle).contract
    clock = cpu_seconds if given.cpu else time.perf_counter
    sweep, large = Sweep(clock, given.only), Sweep(clock, given.only, functions=given.functions)
    logging.disable()
    warnings.simplefilter("ignore")
    print(f"{this_hardware()}\n\n| job | input | command, s | function, s | timm, s | ratio |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(bundle, "new")
        shutil.copytree(bundle / "baseline", "old")
        for each, folder, count in ((sweep, "small", SMALL), (large, "large", given.large)):
            on_images(each, folder, draw(folder, count, contract.labels), contract.size)
        on_models(sweep)
        if any(map(sweep.wants, ("fit", "train", "optimize"))):
            on_a_table(large, 4 * given.large, contract.labels)


if __name__ == "__main__":
    main()
