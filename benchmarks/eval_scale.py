"""Does `eval` take time in proportion to the images, and hardly more memory?

    python -m benchmarks.eval_scale [--counts 5000 50000]

The images are small and drawn, and the model is a few operators with 1,000 classes. A real model
would only hide vitfit's own cost. Each count runs in a fresh process.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tests.colours import colour_files, save_bundle
from vitfit.bundle import GRAPH
from vitfit.data.leaks.duplicates import TRAINED_ON
from vitfit.data.survey import survey

CLASSES = 1000
EVALUATE = """
import sys, time, vitfit
from vitfit.evaluation.memory import own_peak_memory
evaluate, wall, cpu = vitfit.eval, time.perf_counter(), time.process_time()
evaluate(sys.argv[1], sys.argv[2], group="item", slice="camera")
print(time.perf_counter() - wall, time.process_time() - cpu, own_peak_memory())
"""


def draw(folder, count):
    random = np.random.default_rng(0)
    paths = [folder / f"photo-{index:07}.jpg" for index in range(count)]
    for path in paths:
        blobs = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        blobs.resize((96, 64), Image.Resampling.BILINEAR).save(path)
    return paths


def wide_bundle(path, trained_on):
    manifest, files = colour_files(heatmap=False, labels=tuple(map(str, range(CLASSES))))
    model = onnx.load_from_string(files[GRAPH])
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "colours"
    weights = np.random.default_rng(0).standard_normal((3, CLASSES), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "head"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["colours", "head"], ["logits"]))
    files |= {
        GRAPH: model.SerializeToString(),
        TRAINED_ON: survey(trained_on).fingerprints.to_bytes(),
    }
    return save_bundle(path, manifest, files)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[5000, 50_000])
    counts = sorted(parser.parse_args().counts)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        paths = draw(folder, counts[-1] + 500)
        model = wide_bundle(folder / "model", paths[-500:])
        print("| images | seconds | CPU ms an image | peak MB | memory against the first |")
        print("| --- | --- | --- | --- | --- |")
        peaks = []
        for count in counts:
            rows = [
                f"{path.name},{index % CLASSES},item-{index // 6},camera-{index % 5}\n"
                for index, path in enumerate(paths[:count])
            ]
            (folder / "test.csv").write_text("path,label,item,camera\n" + "".join(rows))
            command = [sys.executable, "-c", EVALUATE, model, folder / "test.csv"]
            wall, cpu, peak = map(float, subprocess.check_output(command).split())
            peaks.append(peak)
            print(
                f"| {count:,} | {wall:.1f} | {1000 * cpu / count:.2f} | {peak / 1e6:.0f} "
                f"| {peak / peaks[0]:.2f} |"
            )


if __name__ == "__main__":
    main()
