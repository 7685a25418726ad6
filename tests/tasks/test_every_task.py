"""What every row of the table of tasks must do. A new task adds a row of labels here."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.pictures import contract as plain_contract
from vitfit.data.dataset import Dataset
from vitfit.evaluation.accuracy import evaluate
from vitfit.evaluation.metrics import image_weights
from vitfit.task import TASKS, strata, task_name_for, task_of
from vitfit.training.examples import balanced_sample

LABELS = {
    "classify": [("clean", "hole", "stain")],
    "multilabel": [
        ("clean", "hole", "stain", "hole; stain"),
        ("crease", "hole", "stain", "crease; hole", "crease; stain", "hole; stain"),
    ],
}
COUNT = 1800


class Case:
    """Data for a task, and logits for it that are as good as a test wants them."""

    def __init__(self, name, kinds):
        labels = tuple(kinds[index % len(kinds)] for index in range(COUNT))
        names, normal = tuple(map(str, range(COUNT))), "clean" if "clean" in kinds else None
        several = any("; " in kind for kind in kinds)
        self.name = name
        self.dataset = Dataset(
            Path(), [*map(Path, names)], labels, names, {}, None, normal, several
        )
        self.contract = plain_contract(task=name, labels=self.dataset.classes, normal=normal)
        self.task = task_of(self.contract)
        self.targets = self.task.scoring.targets(self.dataset, self.contract.labels)
        classes = len(self.contract.labels)
        self.beliefs = self.task.learning.certain(torch.from_numpy(self.targets), classes)

    def logits(self, strength, seed=0):
        noise = np.random.default_rng(seed).standard_normal(self.beliefs.shape, np.float32)
        logits = strength * (2 * self.beliefs.numpy() - 1) + noise
        if self.contract.normal and not self.task.learning.EXCLUSIVE:
            logits[:, 0] = 0
            logits += noise[:, :1]  # Only the differences from the normal logit have a meaning.
        return logits

    def believed(self, logits):
        return self.task.learning.beliefs(torch.as_tensor(logits), self.contract)

    def evaluation(self, logits, contract=None):
        contract = contract or self.contract
        answers = [self.task.decision.answer(row[None], contract) for row in logits]
        scores = self.task.scoring.scores(self.targets, answers, contract)
        return evaluate("model", scores, self.dataset, {})


@pytest.fixture(
    scope="module", params=[(name, kinds) for name in TASKS for kinds in LABELS[name]], ids=str
)
def case(request):
    return Case(*request.param)


def test_its_data_is_recognised(case):
    assert task_name_for(case.dataset) == case.name


def test_sure_logits_score_100_and_noise_scores_chance(case):
    assert case.evaluation(case.logits(20)).balanced_accuracy.value == 100
    assert (case.task.decision.decide(case.logits(20), case.contract) == case.targets).all()
    guessed = case.evaluation(case.logits(0))
    chance = case.task.scoring.chance(len(guessed.classes))
    assert guessed.balanced_accuracy.value == pytest.approx(chance, abs=4)


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=6, max_size=6))
def test_an_answer_is_a_class_with_its_probability(case, values):
    logits = np.resize(np.float32(values), (2, len(case.contract.labels)))
    answer = case.task.decision.answer(logits, case.contract)
    assert answer.label == case.contract.labels[answer.index]
    assert answer.confidence == answer.probabilities[answer.index]
    assert ((answer.probabilities >= 0) & (answer.probabilities <= 1)).all()


def test_descending_its_loss_learns_the_labels(case):
    logits = torch.from_numpy(case.logits(0)).requires_grad_()
    for _ in range(30):
        loss = case.task.learning.loss(logits, case.beliefs, case.contract)
        (gradient,) = torch.autograd.grad(loss, logits)
        logits = logits - 3 * COUNT * gradient
    assert case.evaluation(logits.detach().numpy()).balanced_accuracy.value == 100
    assert (case.believed(logits) - case.beliefs).abs().max() < 0.1


def test_calibration_undoes_overconfidence(case):
    calibrate, logits = case.task.calibration.calibrate, case.logits(0.7)
    fitted, spoiled = (
        calibrate(each * logits, case.targets, case.targets, case.contract) for each in (1, 4)
    )
    assert spoiled.temperature == pytest.approx(4 * fitted.temperature, rel=0.05)
    honest, loud = (case.evaluation(x) for x in (spoiled.applied(4 * logits), 4 * logits))
    assert honest.calibration.error < loud.calibration.error / 2
    changed = 3 * logits + np.float32([0, -2, 1])
    matched = case.task.calibration.match(changed, logits, case.targets, case.contract).applied(
        changed
    )
    expected, found = map(case.believed, (logits, matched))
    assert (expected - found).abs().max() < 0.03


def test_a_threshold_delivers_its_recall_on_new_images(case):
    fit = case.task.calibration.with_thresholds
    wary = fit(case.contract, case.logits(0.5), case.targets, {"hole": 90})
    before, after = (
        {
            part.value: part.score.value
            for part in case.evaluation(case.logits(0.5, 1), each).classes
        }
        for each in (case.contract, wary)
    )
    assert before["hole"] < 80 < 88 < after["hole"]


def test_a_threshold_carried_to_other_priors_gives_the_same_answers(case):
    calibration, logits = case.task.calibration, case.logits(0.5)
    old = calibration.with_thresholds(case.contract, logits, case.targets, {"hole": 90})
    new = old.changed(priors=(0.45, 0.1, 0.45))
    carried = calibration.with_thresholds_of(new, old, ["hole"])
    before, stale, after = (case.task.decision.decide(logits, c) for c in (old, new, carried))
    uses_priors = bool(calibration.priors(case.targets[:4], 3))
    assert (before == after).all() and (before != stale).any() == uses_priors


def test_hard_beliefs_are_the_decision(case):
    learning, logits = case.task.learning, case.logits(0.5)
    decided = torch.from_numpy(case.task.decision.decide(logits, case.contract))
    hard = learning.hard_beliefs(torch.from_numpy(logits), case.contract)
    assert hard.equal(learning.certain(decided, logits.shape[1]))
    assert not learning.EXCLUSIVE or hard.argmax(dim=1).equal(decided)


def test_labels_are_sampled_evenly_however_many_combinations_they_form():
    rows = np.array([[0, 1], [1, 1], [0, 1], [0, 0], [0, 1], [1, 0]])
    assert strata(rows).tolist() == [1, 0, 1, 2, 1, 0]
    assert sorted(strata(rows)[balanced_sample(rows, 3)]) == [0, 1, 2]
    assert 12 * image_weights(rows) == pytest.approx([1, 3, 1, 4, 1, 2])


def test_the_expected_loss_grows_with_the_change(case):
    logits, noise = case.logits(0.7), case.logits(0, seed=1)
    expected = case.task.decision.expected_losses
    none, small, large = (expected(logits, logits + x * noise, case.contract) for x in (0, 0.2, 1))
    assert none.mean() < small.mean() < large.mean()


def test_log_odds_rise_with_a_class_and_agree_with_its_probability(case):
    logits = case.logits(0.7)
    odds = torch.from_numpy(case.task.decision.log_odds(logits, 1, case.contract)).sigmoid()
    assert torch.allclose(odds, case.believed(logits)[:, 1], atol=1e-5)
