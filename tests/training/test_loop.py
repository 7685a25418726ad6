import math
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vitfit.errors import InputError
from vitfit.training import loop
from vitfit.training.cache import Cache
from vitfit.training.loop import Objective, Plan, run_loop
from vitfit.training.sampling import Sampler


class Line(Objective):
    """Learns y = 3x from noisy examples. `trouble(step)` may spoil a step."""

    def __init__(self, trouble=lambda step: 0.0, scores=()):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.idle = torch.nn.Parameter(torch.ones(()))
        self.trouble, self.scores, self.calls, self.reviewed = trouble, iter(scores), 0, []

    def parameter_groups(self):
        return [{"params": [self.slope], "lr": 0.2}]

    def forward(self, batch):
        self.calls += 1
        x = torch.tensor(
            [
                i + random.normal()
                for i, random in zip(batch.indices, batch.generators, strict=True)
            ],
            device=self.device,
        )
        return (self.idle * self.slope * x - 3 * x).square().mean() + self.trouble(self.calls)

    def review(self):
        self.reviewed.append(self.slope.item())
        return next(self.scores)


def run(objective, checkpoint=None, **plan):
    plan = Plan(**{"examples": 10, "batch_size": 4, "steps": 60, **plan})
    return run_loop(objective, plan, description="test", checkpoint=checkpoint)


def test_only_the_named_parameters_learn():
    line = Line()
    assert run(line).steps == 60
    assert line.slope.item() == pytest.approx(3, abs=0.1)
    assert line.idle.item() == 1 and line.idle.requires_grad


def test_the_best_reviewed_state_is_kept():
    line = Line(scores=[1, 5, 2])
    run(line, reviews=(0.1, 0.2, 1.0))
    assert line.slope.item() == line.reviewed[1] != line.reviewed[2]


@pytest.mark.parametrize(("scores", "kept"), [([1, 1], 1), ([2, 1], 0)])
def test_the_ema_is_kept_unless_it_scores_lower(scores, kept):
    line = Line(scores=scores)
    run(line, reviews=(1.0,), averaged=True, steps=20)
    last, mean = line.reviewed
    assert 0 < mean < last and line.slope.item() == line.reviewed[kept]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best():
    line = Line(lambda step: math.nan if step == 30 else 0.0, scores=[1])
    result = run(line, reviews=(0.1, 1.0))
    assert (result.steps, line.slope.item()) == (29, line.reviewed[0])
    assert "not finite" in result.stopped


def test_the_clock_ends_a_run_whose_steps_would_not():
    result = run(Line(), steps=10**9, seconds=0.05)
    assert 0 < result.steps < 10**9 and result.fraction == 1


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, monkeypatch):
    def interrupt(step):
        if step == 8:
            raise KeyboardInterrupt
        return 0.0

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    whole, resumed = Line(), Line()
    run(whole, steps=12)
    with pytest.raises(KeyboardInterrupt):
        run(Line(interrupt), tmp_path / "state.pt", steps=12)
    assert run(resumed, tmp_path / "state.pt", steps=12).steps == 12
    assert resumed.calls == 5 and resumed.slope.item() == whole.slope.item()


class Prepared(Line):
    """Its batches carry the version of a setting that changes before every fifth step."""

    def __init__(self):
        super().__init__()
        self.version, self.threads, self.seen = 0, set(), []

    def before_step(self, plan, run):
        self.version = run.steps // 5
        return run.steps % 5 == 0

    def prepare(self, batch):
        self.threads.add(threading.current_thread())
        return replace(batch, tensors=(torch.tensor(self.version),))

    def forward(self, batch):
        self.seen.append((batch.tensors[0].item(), batch.fraction))
        return super().forward(batch)


@pytest.mark.parametrize("threads", [None, 4])
def test_a_prepared_batch_is_never_stale_and_a_cpu_starts_no_thread(monkeypatch, threads):
    if threads:
        monkeypatch.setitem(loop._THREADS, "cpu", threads)
    line = Prepared()
    run_loop(line, Plan(examples=10, batch_size=4, steps=20), description="test", device="cpu")
    assert line.seen == [(step // 5, step / 20) for step in range(20)]
    others = line.threads - {threading.current_thread()}
    assert bool(others) == bool(threads) and not any(each.is_alive() for each in others)


def test_an_image_that_cannot_be_read_ahead_stops_the_run(monkeypatch):
    def refuse(self, batch):
        raise InputError("a.png is damaged")

    monkeypatch.setitem(loop._THREADS, "cpu", 4)
    monkeypatch.setattr(Line, "prepare", refuse)
    with pytest.raises(InputError, match="damaged"):
        run(Line())


def test_threads_can_share_a_cache(tmp_path):
    cache = Cache(lambda indices: [np.full(20_000, index) for index in indices], tmp_path)
    with ThreadPoolExecutor(4) as pool:
        right = pool.map(lambda n: (cache.take([n % 50]) == n % 50).all(), range(2000))
    assert all(right)


@given(st.integers(1, 40), st.sampled_from([1, 2, 4]), st.integers(0, 99))
def test_processes_share_each_epoch_with_no_example_twice(examples, processes, seed):
    sampler = Sampler(examples, 4, seed)
    seen = [
        index
        for step in range(examples)
        for rank in range(processes)
        for index in sampler.batch(step, 0, rank, processes).indices
    ]
    assert Counter(seen) == dict.fromkeys(range(examples), 4)


def test_weights_give_a_rare_class_its_share():
    weights = [1 / 90] * 90 + [1 / 10] * 10
    indices = Sampler(100, 100, 0, weights).batch(0, 0).indices
    assert sum(index >= 90 for index in indices) == 50


@pytest.mark.parametrize("room", [0, 10**9])
def test_a_cache_gives_the_same_rows_with_or_without_room_on_disk(tmp_path, room):
    made = []

    def make(indices):
        made.extend(indices)
        return [np.full((2, 3), index, np.uint8) for index in indices]

    cache = Cache(make, tmp_path)
    cache._room = room
    assert cache.take([5, 1, 5])[:, 1, 2].tolist() == [5, 1, 5]
    assert cache.take([1, 7])[:, 0, 0].tolist() == [1, 7]
    assert made == ([5, 1, 7] if room else [5, 1, 1, 7])
