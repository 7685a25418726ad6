import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import vitfit
from vitfit.training import heavy_augment, labels, loop, vetting
from vitfit.training.augment import Augmentation, Transform, random_crop
from vitfit.training.invariance import PASSES_EACH, kept_apart, separation, told_apart
from vitfit.training.sampling import Sampler

SEEDS = st.integers(0, 2**32)


@given(
    st.sampled_from([0, 1, 30, 61]), st.sampled_from([0, 10, 21]), st.sampled_from([1, 3, 5]), SEEDS
)
def test_a_small_mark_survives_anywhere_in_the_frame(top, left, channels, seed):
    pixels = np.full((64, 24, channels), 220, np.uint8)
    pixels[top : top + 3, left : left + 3] = 40
    changed = Augmentation()(pixels, np.random.default_rng(seed))
    assert changed.shape == pixels.shape
    assert np.median(changed) - changed.min() > 90


@given(SEEDS)
def test_a_mixed_label_says_how_much_of_each_image_is_there(seed):
    pair = np.stack([np.full((20, 30, 4), shade, np.uint8) for shade in (255, 0)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heavy_augment, "_ERASE_CHANCE", 0)
        pixels, shares = heavy_augment.mixed(pair, torch.eye(2), np.random.default_rng(seed))
    white = pixels.mean() / 255
    assert shares.tolist() == pytest.approx([white, 1 - white], abs=0.005)


@given(SEEDS)
def test_a_random_crop_has_an_area_in_its_range(seed):
    crop = random_crop(np.zeros((200, 300, 3), np.uint8), np.random.default_rng(seed), (0.1, 0.3))
    assert 0.095 < crop.size / (200 * 300 * 3) < 0.305


@given(SEEDS)
def test_separation_is_the_auroc_of_a_pairs_logit_difference(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 30, 4))
    truth = np.arange(30) % 3
    scores = np.r_[first[truth == 2], second[truth == 0]] @ [-1, 0, 1, 0]
    found = separation(first, second, truth)
    assert found[2, 0] == pytest.approx(2 * roc_auc_score(np.arange(20) < 10, scores) - 1, abs=1e-5)
    assert not found[3].any()


@pytest.mark.parametrize("each", [1, 2, 20])
def test_among_many_classes_only_the_pairs_that_the_model_knows_are_told_apart(each):
    truth = np.arange(100).repeat(each)
    twins = truth[:, None] // 2 == np.arange(100) // 2
    logits = 6 * twins + np.random.default_rng(0).normal(0, 0.5, twins.shape)
    known, alike = told_apart(logits, truth), twins[::each]
    assert known[~alike].all() and known[alike].mean() < 0.05


def test_a_transform_that_turns_one_class_into_another_fails_for_that_pair_alone():
    truth = np.arange(4).repeat(10)
    plain, changed = np.random.default_rng(0).normal(size=(2, 40, 4))
    plain += 6 * np.eye(4)[truth]
    changed += 6 * np.eye(4)[np.where(truth == 0, 1, truth)]
    failed = np.argwhere(np.triu(~kept_apart(plain, changed, truth), 1)).tolist()
    assert [0, 1] in failed and all(0 in pair for pair in failed)


class Corners:
    """Images whose first pixel shows whether they were mirrored."""

    truth = np.arange(3)

    def __getitem__(self, index):
        return np.uint8([[[0], [255]]])


def test_a_mirrored_image_is_never_set_against_its_twin_and_is_no_clue_to_its_class():
    policy = vetting.AugmentationPolicy("auto", 3)
    policy.harmless[2, :2] = policy.harmless[:2, 2] = int(Transform.MIRROR)
    policy.rivalry[:] = torch.tensor([[0.2, 0.6, 0.2], [0.6, 0.2, 0.2], [0.4, 0.4, 0.2]])
    batch = Sampler(3, 6000, seed=0).batch(0, 0.0)
    pixels, offsets = map(np.stack, zip(*policy.views(Corners(), batch), strict=True))
    mirrored, truth = pixels[:, 0, 0, 0] > 0, np.array(batch.indices)
    chances = torch.tensor(offsets).softmax(dim=1).numpy()
    assert not chances[mirrored & (truth == 0), 1].any() and chances[~mirrored].all()
    odds = np.sum(mirrored & (truth == 2)) / np.sum(mirrored & (truth == 0))
    assert np.exp(offsets[mirrored & (truth == 0)] @ [-1, 0, 1]) == pytest.approx(odds, rel=0.2)
    # The offsets alone account for how often each class is left unchanged.
    assert chances[~mirrored].mean(axis=0) == pytest.approx(
        np.bincount(truth[~mirrored]) / np.sum(~mirrored), abs=0.02
    )


def test_vetting_keeps_to_its_share_and_survives_an_interruption(
    pretrained, marks, tmp_path, monkeypatch
):
    rounds, vet = [], vetting.vet

    def counted(network, validation, count, distributed):
        found = vet(network, validation, count, distributed)
        rounds.append(found[2])
        assert found[2] <= PASSES_EACH * count
        return found

    def interrupt(self, fraction):
        if self.augmentation.harmless.any() and fraction > 0.2:
            raise KeyboardInterrupt

    def train(name, **options):
        vitfit.train(pretrained, marks, tmp_path / name, group="sheet", steps=70, **options)
        return vitfit.load(tmp_path / name)

    monkeypatch.setattr(vetting, "vet", counted)
    model = train("whole")
    whole = model.tensors()
    assert model.history[-1].details["stages"][-1]["kept"]
    assert len(rounds) > 1 and sum(rounds) < 0.5 * 70 * 8
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(labels.LabelObjective, "after_step", interrupt)
        train("cut")
    resumed = train("cut", resume=True).tensors()
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
