import shutil
import subprocess
import sys

import pytest

import vitfit
from tests.colours import colour_files, colour_graph, save_bundle
from tests.pictures import save_scenes, write_table
from tests.two_views import LABELS, middle_view, whole_view, write_test
from vitfit.bundle import GRAPH, open_bundle
from vitfit.data.leaks.duplicates import TRAINED_ON
from vitfit.data.splits import prepare_splits
from vitfit.release.verdicts import read_verdicts
from vitfit.workflows import loaded_model

QUARTER = range(0, 96, 4)


@pytest.fixture(autouse=True)
def fixed_memory(monkeypatch):
    """Starting a process for each model would be most of these tests' time."""
    monkeypatch.setattr(loaded_model, "peak_memory", lambda *_: 100_000_000)


@pytest.fixture
def old(tmp_path):
    return middle_view(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return whole_view(tmp_path / "new")


@pytest.fixture(scope="module")
def better(tmp_path_factory):
    """Data on which the whole view is 25 points better."""
    return write_test(tmp_path_factory.mktemp("better"), middle_errs=QUARTER)


def unmet(result):
    return {
        rule.name: rule.outcome
        for rule in result.verdict.rules
        if rule.outcome not in ("pass", "unjudged")
    }


@pytest.mark.parametrize(
    ("errors", "status", "said"),
    [
        ({"middle_errs": QUARTER}, 0, "Verdict: PASS"),
        ({"whole_errs": QUARTER}, 1, "Verdict: FAIL"),
        ({"whole_errs": range(0, 96, 13), "middle_errs": range(1, 96, 13)}, 1, "more groups"),
    ],
)
def test_the_three_outcomes(tmp_path, cli, new, old, errors, status, said):
    data = write_test(tmp_path, **errors)
    done = cli("gate", new, "--against", old, "--data", data, "--group", "item")
    assert done.status == status and said in done.out


def test_a_great_gain_on_three_objects_is_not_enough_evidence(tmp_path, new, old):
    data = write_test(tmp_path, groups=3, middle_errs=range(96))
    verdict = vitfit.gate(new, old, data, group="item").verdict
    assert (verdict.outcome, verdict.more_groups) == ("not enough evidence", 2)


def test_a_ruined_slice_fails_a_model_that_is_better_overall(tmp_path, new, old):
    night = range(0, 96, 5)
    data = write_test(
        tmp_path,
        whole_errs=night,
        middle_errs=[index for index in range(96) if index % 5 > 1],
        shift=lambda index: "night" if index in night else "day",
    )
    result = vitfit.gate(new, old, data, group="item", slice=["shift"])
    assert unmet(result) == {"classes and slices": "fail"}
    assert "shift = night" in result.verdict.rules[1].detail


def test_a_copy_of_the_baseline_passes(tmp_path, new, better):
    copy = shutil.copytree(new, tmp_path / "copy")
    assert vitfit.gate(copy, new, better, group="item").passed


def test_budgets_from_a_policy_and_from_flags(tmp_path, new, old, better):
    policy = tmp_path / "gate.toml"
    policy.write_text('max_latency = "0.001ms"\nmax_memory = "99MB"\nmin_recall = {red = 60}')
    tight = vitfit.gate(new, old, better, group="item", policy=policy)
    assert unmet(tight) == {"p95 latency": "fail", "peak memory": "fail"}
    loose = {"max_latency": "1m", "max_memory": "101MB"}
    assert vitfit.gate(new, old, better, group="item", policy=policy, **loose).passed
    backward = vitfit.gate(old, new, better, group="item", min_recall={"red": 99})
    assert unmet(backward)["recall of red"] == "fail"


def test_faults_in_the_bundle_fail_whatever_its_accuracy(tmp_path, old, better):
    manifest, files = colour_files((64, 48), gain=1.0)
    drifted = files | {GRAPH: colour_graph((64, 48), gain=2.0)}
    candidates = {
        "contract": whole_view(tmp_path / "reordered", channel_order="bgr"),
        "head": whole_view(tmp_path / "untrained", head_trained=False),
        "fixed image": save_bundle(tmp_path / "drifted", manifest, drifted),
        "leaks": whole_view(tmp_path / "leaky", trained_on=[better.parent / "photos/5.png"]),
    }
    for rule, candidate in candidates.items():
        assert unmet(vitfit.gate(candidate, old, better, group="item")) == {rule: "fail"}


def test_other_classes_fail_on_the_contract(tmp_path, cli, old, better):
    other = whole_view(tmp_path / "other", labels=("x", "y", "z"))
    done = cli("gate", other, "--against", old, "--data", better, "--group", "item")
    assert done.status == 1 and "The classes changed" in done.out


def test_a_verdict_is_bound_to_the_models_and_the_data(tmp_path, new, old):
    data = write_test(tmp_path / "data", middle_errs=QUARTER)
    moved = shutil.copytree(data.parent, tmp_path / "moved") / data.name
    vitfit.gate(new, old, data, group="item")
    vitfit.gate(new, old, moved, group="item")
    shutil.copyfile(data.parent / "photos/3.png", data.parent / "photos/6.png")
    vitfit.gate(new, old, data, group="item")
    first, same, edited = read_verdicts(open_bundle(new))
    assert first.candidate_digest == open_bundle(new).digest
    assert first.baseline_digest == open_bundle(old).digest
    assert first.data_checksum == same.data_checksum != edited.data_checksum


def test_a_pass_against_live_lets_a_bundle_be_promoted(tmp_path, new, old, better):
    settings = {"group": "item", "registry": tmp_path / "registry"}
    first = vitfit.gate(old, data=better, **settings).verdict
    assert first.passed and first.baseline_digest is None
    vitfit.release.promote(old, registry=settings["registry"])
    assert vitfit.gate(new, "live", better, **settings).passed
    assert vitfit.release.promote(new, registry=settings["registry"]).version == 2


def test_markdown_keeps_a_label_as_text(tmp_path, cli):
    label = "a|<b>*@c"
    data = write_test(tmp_path, label=lambda index: (label, *LABELS[1:])[index % 3])
    new = whole_view(tmp_path / "new", labels=(label, *LABELS[1:]))
    arguments = ("--against", whole_view(tmp_path / "old"), "--data", data, "--group", "item")
    summary = cli("gate", new, *arguments, "--markdown").out
    assert summary.startswith("### vitfit gate: fail")
    assert r"a\|\<b\>\*@&#8203;c" in summary
    assert summary == next((new / "verdicts").glob("*.md")).read_text()


def test_a_bundle_with_a_graph_is_judged_without_torch(tmp_path, new, old, better):
    script = (
        "import sys, vitfit; new, old, data, report = sys.argv[1:]\n"
        "result = vitfit.gate(new, old, data, group='item', max_memory='500MB', report=report)\n"
        "vitfit.eval, vitfit.bench\n"
        "print(result.outcome, sorted({'torch', 'timm', 'sklearn'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, new, old, better, tmp_path / "report"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "pass []\n"


def test_another_photo_of_a_training_object_is_a_leak(tmp_path, old, better):
    rows = [{"path": f"{n}.png", "label": "ab"[n % 2], "item": f"I{7 + n}"} for n in range(6)]
    table = write_table(save_scenes(tmp_path, [row["path"] for row in rows]) / "train.csv", rows)
    seen = prepare_splits(table, group="item", hold_out_test=False).seen
    manifest, files = colour_files((64, 48), gain=1.0)
    new = save_bundle(tmp_path / "new", manifest, files | {TRAINED_ON: seen.to_bytes()})
    result = vitfit.gate(new, old, better, group="item")
    assert unmet(result) == {"leaks": "fail"}
    assert {leak.seen for leak in result.assessment.candidate.leaks} == {"0.png"}
    assert len(result.assessment.candidate.leaks) == 12
    assert unmet(vitfit.gate(new, old, better, no_group=True))["leaks"] == "fail"
