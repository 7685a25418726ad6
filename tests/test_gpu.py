"""What only a GPU can show. On a machine with one, the other tests use it too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import vitfit
from tests.checkpoints import TIMM, batch_of, save_timm
from tests.tiny import tiny_model
from vitfit.adaptation.resize import resize
from vitfit.models.surgery import with_head
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.training.distributed import Distributed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", TIMM)
@pytest.mark.parametrize("head", ["plain", "patch"])
def test_every_family_answers_as_on_the_processor(name, head, tmp_path):
    save_timm(name, tmp_path)
    model = resize(vitfit.load(tmp_path), (64, 32))
    model = with_head(model, head, "ab") if head == "patch" else model
    exact, fast = TorchSession(model, "cpu"), TorchSession(model, "cuda")
    # Each size is run, then recorded, then replayed, with the other sizes in between.
    for seed, count in enumerate([2, 1, 2, 1, 2, 1]):
        batch = batch_of((64, 32), seed=seed).numpy()[:count]
        assert error(fast.run(batch)["embedding"], exact.run(batch)["embedding"]) < 0.05


def test_threads_and_models_share_the_gpu_without_mixing_answers():
    models = [tiny_model(seed=seed) for seed in range(2)]
    sessions = [[TorchSession(model, device) for device in ("cuda", "cpu")] for model in models]

    def check(turn):
        batch = np.random.default_rng(turn).normal(size=(1 + turn % 5, 3, 32, 48))
        fast, exact = (each.run(batch.astype(np.float32)) for each in sessions[turn % 2])
        return error(fast.embedding, exact.embedding)

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(check, range(200))) < 0.05


def test_more_processes_than_gpus_are_refused(monkeypatch):
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, str(torch.cuda.device_count() + 1))
    with pytest.raises(vitfit.InputError, match="--device cpu"):
        Distributed()


def test_a_model_trained_on_the_gpu_serves_on_either_device(pretrained, marks, tmp_path):
    options = {"group": "sheet"}
    vitfit.train(pretrained, marks, tmp_path / "model", steps=60, device="cuda", **options)
    for device in ("cuda", "cpu"):
        test = marks.with_name("test.csv")
        (scored,) = vitfit.eval(tmp_path / "model", test, device=device, **options).models
        assert scored.balanced_accuracy.value > 70
