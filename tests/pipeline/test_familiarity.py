import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from vitfit.familiarity import Familiarity, describe

SHAPE = (96, 160, 3)
SAME = np.ones(48, np.float32)


def as_bytes(pixels):
    return np.broadcast_to(pixels, SHAPE).round().clip(0, 255).astype(np.uint8)


def scene(random):
    """A drawn texture with detail at every scale."""
    layers = (s * gaussian_filter(random.normal(size=SHAPE[:2]), s) for s in (1, 2, 4, 8, 16))
    return 128 + 30 * sum(layers)[..., None]


def paper(random):
    return 240 + random.normal(0, 1, SHAPE)


def flat(random):
    return random.integers(0, 256, 3)


def grain(random):
    return 128 + random.normal(0, 30, SHAPE)


def judge_of_frames(frames):
    """Every embedding is the same, so only the statistics can flag a frame."""
    descriptions = np.array([describe(as_bytes(frame)) for frame in frames])
    names = [str(index) for index in range(len(frames))]
    fitted = Familiarity.fit(np.tile(SAME, (len(frames), 1)), descriptions, names)
    return lambda frame: fitted.is_unfamiliar(SAME, describe(as_bytes(frame)))


def objects(random, count, shots=1):
    """Embeddings that vary mostly in four directions, with near copies of each object."""
    spread = np.where(np.arange(48) < 4, 3, 0.4)
    centres = np.repeat(1 + spread * random.normal(size=(count, 48)), shots, axis=0)
    return (centres + random.normal(0, 0.01, centres.shape)).astype(np.float32)


def fit(embeddings, shots=1):
    groups = [str(index // shots) for index in range(len(embeddings))]
    return Familiarity.fit(embeddings, np.ones((len(embeddings), 5), np.float32), groups)


def flagged(fitted, embeddings):
    return np.mean([fitted.is_unfamiliar(row, np.ones(5, np.float32)) for row in embeddings])


DEAD = {
    "black": lambda random: 0,
    "grey": lambda random: 128,
    "white": lambda random: 255,
    "noise": lambda random: random.integers(0, 256, SHAPE),
    "lens cap": lambda random: random.normal(10, 4, SHAPE),
    "defocused": lambda random: gaussian_filter(scene(random), 6) + random.normal(0, 1, SHAPE),
}


@pytest.mark.parametrize("padding", [0, 30])
@pytest.mark.parametrize("kind", DEAD)
def test_a_dead_frame_is_unfamiliar_whatever_its_embedding(kind, padding):
    random = np.random.default_rng(0)
    is_unfamiliar = judge_of_frames([scene(random) for _ in range(20)])
    frame = as_bytes(DEAD[kind](random))
    frame[:, :padding] = 128
    assert is_unfamiliar(frame)


@pytest.mark.parametrize("draw", [scene, paper, flat, grain])
def test_new_and_mildly_drifted_frames_of_the_same_kind_are_familiar(draw):
    random = np.random.default_rng(0)
    is_unfamiliar = judge_of_frames([draw(random) for _ in range(20)])
    for frame in (as_bytes(draw(random)) for _ in range(20)):
        softer, noisier = gaussian_filter(1.0 * frame, 0.6), frame + random.normal(0, 3, SHAPE)
        assert not any(map(is_unfamiliar, [frame, 0.85 * frame, softer, noisier]))


def test_a_model_of_blank_paper_still_flags_black_and_white():
    random = np.random.default_rng(0)
    is_unfamiliar = judge_of_frames([paper(random) for _ in range(20)])
    assert is_unfamiliar(0)
    assert is_unfamiliar(255)


def test_one_dead_frame_among_the_training_images_does_not_excuse_others():
    random = np.random.default_rng(0)
    assert judge_of_frames([0, *(scene(random) for _ in range(120))])(0)


@pytest.mark.parametrize(("count", "shots"), [(20, 1), (10, 10), (1000, 1)])
def test_new_objects_are_familiar_and_a_step_in_a_new_direction_is_not(count, shots):
    random = np.random.default_rng(0)
    fitted, new = fit(objects(random, count, shots), shots), objects(random, 500)
    assert flagged(fitted, new) == 0
    assert flagged(fitted, new + 12 * np.eye(48, dtype=np.float32)[-1]) == 1


def test_a_very_uniform_set_leaves_room_for_a_small_change():
    fitted = fit(SAME + np.random.default_rng(0).normal(0, 0.001, (50, 48)).astype(np.float32))
    assert flagged(fitted, [1.1 * SAME]) == 0
    assert flagged(fitted, [-SAME, np.nan * SAME]) == 1


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize(("count", "shots"), [(1, 1), (2, 1), (30, 1), (30, 30)])
def test_identical_embeddings_are_familiar(value, count, shots):
    embeddings = np.full((count, 48), value, np.float32)
    assert flagged(fit(embeddings, shots), embeddings) == 0


def test_the_file_keeps_the_answers_and_does_not_grow_with_the_images():
    random = np.random.default_rng(0)
    few, many = fit(objects(random, 50)), fit(objects(random, 2000))
    assert len(few.to_bytes()) == len(many.to_bytes())
    probes = np.linspace(1, 3, 200, dtype=np.float32)[:, None] * objects(random, 200)
    assert 0 < flagged(many, probes) == flagged(Familiarity.from_bytes(many.to_bytes()), probes) < 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 6), st.integers(1, 256))
def test_any_frame_is_familiar_to_a_fit_on_itself(height, width, channels, levels):
    pixels = np.random.default_rng(0).integers(0, levels, (height, width, channels), np.uint8)
    description = describe(pixels)
    assert np.isfinite(description).all()
    fitted = Familiarity.fit(SAME[None], description[None], ["only"])
    assert not fitted.is_unfamiliar(SAME, description)
