"""From file to label: an optimised bundle against timm and against plain int8 ONNX Runtime.

    python -m benchmarks.speed SOURCE OPTIMISED TEST.csv [--group COL] [--slice COL]

SOURCE is the pretrained model, which the peers run whole at the bundle's size, behind timm's
transform. The loss is against the bundle's own float weights, which are those that went in.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform

import vitfit
from vitfit.adaptation.resize import resize
from vitfit.data.dataset import read_dataset
from vitfit.evaluation.compare import compare
from vitfit.evaluation.scores import score
from vitfit.pipeline import Pipeline
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.build import export_graph
from vitfit.runtimes.onnx.session import INPUT, OnnxSession, inference_session
from vitfit.workflows.opening import open_pipeline


def plain_int8(model, folder):
    """What a user gets from ONNX Runtime's own quantiser, set up for speed and safety."""
    from onnxruntime.quantization import quantize_dynamic

    (folder / "float.onnx").write_bytes(
        export_graph(model.module, lambda batch: {"logits": model.module(batch)}, model.contract)
    )
    options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", **options)
    return inference_session((folder / "int8.onnx").read_bytes())


def timm_reader(contract):
    """From files to a batch, through timm's transform."""
    transform = create_transform(
        (3, *contract.size),
        interpolation=contract.resample,
        mean=contract.mean,
        std=contract.std,
        crop_pct=contract.crop_fraction,
        crop_mode="center" if contract.crop == "center" else "squash",
    )
    return lambda files: torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


def contenders(source, bundle, contract):
    """Functions that answer a list of files. vitfit's is the one behind `predict`."""
    model = resize(vitfit.load(source), contract.size, method="timm")
    with tempfile.TemporaryDirectory() as folder:
        session = plain_int8(model, Path(folder))
    served, batch = open_pipeline(bundle, to_predict=False), timm_reader(contract)
    return {
        "timm": torch.inference_mode()(lambda files: model.module(batch(files)).argmax(1)),
        "int8": lambda files: session.run(None, {INPUT: batch(files).numpy()})[0].argmax(1),
        "vitfit": lambda files: list(served.stream(files)),
    }


def race(sides, paths, batch, rounds, burst):
    """Each side's median milliseconds an image. Sides take turns, a burst of runs at a time."""
    times = {name: [] for name in sides}
    random = np.random.default_rng(0)
    for _ in range(rounds):
        batches = [[paths[i] for i in random.choice(len(paths), batch)] for _ in range(burst + 1)]
        for name, answer in sides.items():
            time.sleep(0.25)  # The last side's threads spin for a while before they rest.
            answer(batches[0])
            for files in batches[1:]:
                started = time.perf_counter()
                answer(files)
                times[name].append(1000 * (time.perf_counter() - started) / batch)
    return {name: statistics.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--group")
    parser.add_argument("--slice", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "accuracy"])
    arguments = parser.parse_args()
    model, data = vitfit.load(arguments.bundle), read_dataset(arguments.test, group=arguments.group)
    contract, details = model.contract, model.history[-1].details
    print(f"{arguments.source} at {contract.size}: {details['graph']}\n")

    if arguments.only != "accuracy":
        sides = contenders(arguments.source, arguments.bundle, contract)
        print("| batch | timm, ms an image | int8 | vitfit | against timm | against int8 |")
        print("| --- | --- | --- | --- | --- | --- |")
        for batch, rounds, burst in ((1, arguments.rounds, 8), (16, 2, 1)):
            timm, int8, ours = race(sides, data.paths, batch, rounds, burst).values()
            ratios = f"{timm / ours:.1f}x | {int8 / ours:.1f}x"
            print(f"| {batch} | {timm:.1f} | {int8:.1f} | {ours:.1f} | {ratios} |", flush=True)
    if arguments.only != "speed" and contract.labels:
        graphs = ((arguments.bundle / ONNX.file).read_bytes(), ONNX.build(model)[ONNX.file])
        after, before = (score(Pipeline(OnnxSession(graph, contract)), data) for graph in graphs)
        columns = {name: data.column(name) for name in arguments.slice}
        change = compare(after, before, data.groups, columns)
        print(f"\nTop-1: {100 * before.correct.mean():.1f} to {100 * after.correct.mean():.1f}")
        for name, part in {"all": change, **{part.name: part for part in change.slices}}.items():
            low, high = part.difference.low, part.difference.high
            print(
                f"Balanced, {name}: {part.baseline:.1f} to {part.candidate:.1f}, "
                f"{part.difference.value:+.2f} ({low:+.1f} to {high:+.1f})"
            )
    print(f"The loss that optimize estimated without labels: {details['estimated_loss']:.2f}")


if __name__ == "__main__":
    main()
