import numpy as np
import pytest

from tests.colours import colour_bundle, colour_files, write_photos
from vitfit.evaluation import latency
from vitfit.evaluation.memory import own_peak_memory
from vitfit.pipeline import Pipeline


class Scripted:
    """A session that moves a fake clock, and notes when it ran."""

    batch_size = 1

    def __init__(self, name, clock, calls, seconds):
        self.engine, self.contract = name, colour_files()[0].contract
        self.clock, self.calls, self.seconds = clock, calls, iter(seconds)

    def run(self, batch):
        self.calls.append((self.engine, len(batch)))
        self.clock.now += next(self.seconds)
        return dict.fromkeys(("logits", "embedding"), np.zeros((len(batch), 3), np.float32))


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now

    monotonic = perf_counter


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(latency, "time", Clock())
    monkeypatch.setattr("vitfit.pipeline.perf_counter", latency.time.perf_counter)
    return latency.time


def test_models_take_turns_and_warm_up_is_kept_apart(tmp_path, clock):
    calls = []
    steady = Scripted("a", clock, calls, [9.0] * 3 + [0.01] * 200)
    rising = Scripted("b", clock, calls, [9.0] * 3 + [run / 1000 for run in range(1, 201)])
    first, second = latency.time_pipelines(
        [Pipeline(steady), Pipeline(rising)], write_photos(tmp_path), batch=2
    )
    turns = [(calls[at], calls[at + 1]) for at in range(0, len(calls), 2)]
    assert set(turns) == {(("a", 2), ("b", 2)), (("b", 2), ("a", 2))}
    assert (first.first_run_ms, first.p99_ms, first.model_ms) == pytest.approx((9000, 10, 10))
    assert first.images_per_second == pytest.approx(200)
    assert (second.p50_ms, second.p95_ms, second.p99_ms) == pytest.approx((100, 190, 198), abs=1)
    assert second.p95_interval_ms == pytest.approx((185, 196))


@pytest.mark.parametrize(("seconds", "runs", "given"), [(0, 5, 1), (22.5, 20, 1), (62.5, 60, 2)])
def test_a_percentile_is_given_only_with_enough_runs(tmp_path, clock, seconds, runs, given):
    session = Scripted("a", clock, [], [1.0] * 300)
    (timing,) = latency.time_pipelines([Pipeline(session)], write_photos(tmp_path), seconds=seconds)
    assert timing.runs == runs
    assert [timing.p50_ms, timing.p95_ms, timing.p99_ms] == [1000] * given + [None] * (3 - given)


def test_bench_reports_each_model_and_batch_with_memory_from_a_fresh_process(tmp_path, cli):
    small, large = colour_bundle(tmp_path / "small"), colour_bundle(tmp_path / "large", (640, 800))
    write_photos(tmp_path / "photos")
    ballast = np.ones(300_000_000, np.uint8)
    done = cli(
        "bench", small, large, "--images", tmp_path / "photos", "--batch", 1, "--batch", 4,
        "--runs", 5, "--json",
    )  # fmt: skip
    timings = done.json["timings"]
    assert [(each["model"], each["batch"], each["size"]) for each in timings] == [
        (str(small), 1, [32, 48]),
        (str(large), 1, [640, 800]),
        (str(small), 4, [32, 48]),
        (str(large), 4, [640, 800]),
    ]
    memory = [each["peak_memory_bytes"] for each in timings]
    assert memory[0] < ballast.nbytes < own_peak_memory()
    assert memory[3] - memory[2] > 4 * 3 * 640 * 800 * 4
    assert done.json["hardware"]["cores"] >= 1


@pytest.mark.parametrize("flags", [("--batch", 0), ("--runs", 2), ("--time", "soon")])
def test_bench_refuses_settings_that_measure_nothing(tmp_path, cli, flags):
    write_photos(tmp_path / "photos")
    done = cli("bench", colour_bundle(tmp_path / "model"), "--images", tmp_path / "photos", *flags)
    assert done.status == 2 and str(flags[1]) in done.err
