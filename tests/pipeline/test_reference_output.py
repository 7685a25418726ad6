"""The replay of a graph that makes discrete choices: rounding passes, and a fault does not."""

import numpy as np
import pytest
import torch

from tests.tiny import tiny_model
from vitfit.bundle import Step, write_bundle
from vitfit.compression.guide import fit_guides
from vitfit.compression.reduced import Reduced
from vitfit.runtime import ONNX, PYTORCH
from vitfit.runtimes import reference_output
from vitfit.runtimes.onnx.build import export_graph
from vitfit.runtimes.onnx.quantise import Quantiser
from vitfit.runtimes.onnx.session import OnnxSession
from vitfit.runtimes.saving import save_bundle


@pytest.fixture(scope="module", params=["with its shaken mean", "without"])
def bundle(request, tmp_path_factory):
    # Merging this hard moves the output by several times what rounding does, which leaves room
    # for a fault between the two, however this machine rounds.
    model, plan = tiny_model(size=(64, 96), depth=3), {0: 3, 1: 2}
    batch = torch.randn(8, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    reduced = Reduced(model, plan, fit_guides(model, plan, [batch.clone()]))
    graph = export_graph(reduced, reduced.forward, model.contract)
    model = model.recorded(Step(action="optimize", details={"share": 0.3}))
    saved = save_bundle(
        model, tmp_path_factory.mktemp("b"), {ONNX.file: Quantiser(graph, [batch.numpy()]).graph(1)}
    )
    reading = reference_output.stored(saved, ONNX.reference_file)
    assert reading.shaken and saved.compression["share"] < 1
    files = {name: saved.read(name) for name in saved.manifest.checksums}
    if request.param == "without":
        files[ONNX.reference_file] = reading.model_dump_json(exclude={"shaken"}).encode()
    return write_bundle(saved.path, saved.manifest, files)


def replayed(bundle, change):
    class Elsewhere(OnnxSession):
        def run(self, batch):
            return super().run(change(batch))

    return reference_output.replay(bundle, Elsewhere(bundle.read(ONNX.file), bundle.contract))


def test_other_rounding_passes(bundle):
    random = np.random.default_rng(1)
    replays = [
        replayed(bundle, lambda batch: batch + 1e-3 * random.standard_normal(batch.shape, "f"))
        for _ in range(10)
    ]
    assert any(replay.tolerance > reference_output.FLOAT_TOLERANCE for replay in replays)
    assert all(replay.intact for replay in replays)


def test_a_fault_smaller_than_what_merging_itself_changes_fails(bundle):
    weights, graph = (
        reference_output.stored(bundle, n) for n in (PYTORCH.reference_file, ONNX.reference_file)
    )
    replay = replayed(bundle, lambda batch: batch + 0.08)
    assert not replay.intact
    assert replay.error < weights.error(graph)
