"""What every row of the table of runtimes must do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.pictures import encoded, scene
from tests.tiny import tiny_model
from vitfit import pipeline as pipeline_module
from vitfit.errors import InputError
from vitfit.images.views import Views
from vitfit.pipeline import Pipeline, Prepared
from vitfit.runtime import RUNTIMES, runtime_for
from vitfit.runtimes.reference_output import replay
from vitfit.runtimes.saving import save_bundle

BATCH = np.random.default_rng(0).standard_normal((3, 3, 32, 48), np.float32)


@pytest.fixture(scope="module", params=RUNTIMES, ids=lambda runtime: runtime.file)
def runtime(request):
    return request.param


@pytest.fixture(scope="module", params=["plain", "patch", "none"])
def model(request):
    return tiny_model(head=request.param)


@pytest.fixture(scope="module")
def session(runtime, model):
    return runtime.open(runtime.build(model).__getitem__, model.manifest, "cpu")


def test_it_gives_the_models_outputs_under_their_names(session, model):
    outputs = session.run(BATCH)
    for name, expected in model.read(torch.from_numpy(BATCH)).items():
        assert outputs[name].dtype == np.float32
        assert np.allclose(outputs[name], expected.detach(), atol=1e-4)


def test_an_answer_depends_on_neither_its_batch_nor_its_thread(session):
    together = session.run(BATCH)["embedding"]
    with ThreadPoolExecutor(3) as pool:
        alone = [*pool.map(session.single_threaded().run, BATCH[:, None].repeat(4, axis=0))]
    assert np.allclose([each["embedding"][0] for each in alone[::4]], together, atol=1e-4)


def test_a_bundle_keeps_its_file_and_replays_it(runtime, model, tmp_path):
    bundle = save_bundle(model, tmp_path, runtime.build(model))
    assert runtime_for(bundle) is runtime
    session = runtime.open(bundle.read, bundle.manifest, "cpu")
    assert session.runtime is runtime and replay(bundle, session).intact
    (tmp_path / runtime.file).write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        runtime.open(bundle.read, bundle.manifest, "cpu")


def test_an_image_may_be_many_rows_of_a_batch(session, monkeypatch):
    pipeline, real = Pipeline(session), pipeline_module.views_of

    def a_row_for_each_16_pixels(decoded, contract):
        one = real(decoded, contract)
        rows = [np.roll(one.pixels[0], 5 * row, 1) for row in range(decoded.size.height // 16)]
        return Views(rows)

    monkeypatch.setattr(pipeline_module, "views_of", a_row_for_each_16_pixels)
    files = [encoded(scene(rows, 16 * rows), "PNG") for rows in (3, 1, 4)]
    results = pipeline.run([pipeline.prepare(file) for file in files])
    assert [len(result.outputs["embedding"]) for result in results] == [3, 1, 4]
    for result in results:
        (alone,) = pipeline.run([Prepared(result.views)])
        assert np.allclose(alone.embedding, result.embedding, atol=1e-4)
        assert (alone.answer and alone.answer.label) == (result.answer and result.answer.label)
