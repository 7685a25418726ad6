"""Bundles that name an image's strongest colour. They need no torch, and have known answers."""

import io

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from vitfit import bundle
from vitfit.contract import Contract
from vitfit.geometry import Size, grid_of
from vitfit.runtime import ONNX, PYTORCH
from vitfit.runtimes import reference_output
from vitfit.runtimes.onnx.session import INPUT, OnnxSession

RGB = {"red": (200, 40, 60), "green": (30, 190, 70), "blue": (50, 60, 210)}
PATCH = Size(8, 8)


def colour_graph(size, *, gain=4.0, heatmap=True):
    """A patch's evidence for class c is `gain` times its mean in channel c."""
    nodes = [
        helper.make_node("AveragePool", [INPUT], ["means"], kernel_shape=PATCH, strides=PATCH),
        helper.make_node("Mul", ["means", "gain"], ["heatmap"]),
        helper.make_node("ReduceLogSumExp", ["heatmap"], ["logits"], axes=[2, 3], keepdims=0),
        helper.make_node("ReduceMean", ["means"], ["embedding"], axes=[2, 3], keepdims=0),
    ]
    names = ["logits", "embedding", "heatmap"][: 2 + heatmap]
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", 3, *size])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names],
        [numpy_helper.from_array(np.array(gain, np.float32), "gain")],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def colour_files(size=(32, 48), *, gain=4.0, heatmap=True, weights=b"unused", **fields):
    """A manifest and its files. `fields` go to the contract."""
    size = Size(*size)
    labels = tuple(RGB)[:: -1 if fields.get("channel_order") == "bgr" else 1]
    settings = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "labels": labels, **fields}
    contract = Contract(size=size, patch=PATCH, grid=grid_of(size, PATCH), **settings)
    graph = colour_graph(size, gain=gain, heatmap=heatmap)
    reading = reference_output.ReferenceOutput.of(OnnxSession(graph, contract, threads=1)).encoded()
    files = {bundle.GRAPH: graph, bundle.WEIGHTS: weights}
    files |= {PYTORCH.reference_file: reading, ONNX.reference_file: reading}
    return bundle.Manifest(contract=contract, head="patch", head_trained=True), files


def save_bundle(path, manifest, files, *, overwrite=False):
    with bundle.staged_bundle(path, overwrite=overwrite) as folder:
        bundle.write_bundle(folder, manifest, files)
    return path


def colour_bundle(path, *args, **kwargs):
    return save_bundle(path, *colour_files(*args, **kwargs))


def two_unlike_bundles(folder):
    """Any part of one, used with the rest of the other, changes the label or the confidence."""
    return (
        colour_bundle(folder / "small", (32, 48), gain=1.0),
        colour_bundle(folder / "large", (64, 40), gain=0.7, channel_order="bgr", std=(0.2,) * 3),
    )


def colour_photo(colour, size=(60, 90), format="PNG"):
    file = io.BytesIO()
    Image.new("RGB", size[::-1], RGB[colour]).save(file, format)
    return file.getvalue()


def write_photos(folder, colours=tuple(RGB)):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number:03}-{colour}.png" for number, colour in enumerate(colours)]
    for path, colour in zip(paths, colours, strict=True):
        path.write_bytes(colour_photo(colour))
    return paths
