import pytest

from vitfit import InputError
from vitfit.release.policy import Policy, read_policy


def test_a_file_as_an_editor_saves_it_with_a_flag_over_one_key(tmp_path):
    lines = ["margin = 1", 'max-latency = "0.08s"', 'max_memory = "1GB"', 'slices = ["camera"]']
    lines += ["[min_recall]", "hole = 0.9", "stain = 95"]
    (tmp_path / "gate.toml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_policy(tmp_path / "gate.toml", {"margin": 0, "max_memory": None}) == Policy(
        margin=0,
        max_latency_ms=80,
        max_memory_bytes=10**9,
        slices=("camera",),
        min_recall={"hole": 90, "stain": 95},
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("margn = 2", "unknown key 'margn'"),
        ("[gate]\nmargin = 2", "unknown key 'gate'"),
        ("max_latency = 80", "not a latency"),
        ("max_memory = 1", "not an amount of memory"),
        ("margin = -1", "margin cannot be -1"),
        ("margin = nan", "margin cannot be nan"),
        ("margin = true", "margin cannot be True"),
        ('slices = "camera"', "slices cannot be 'camera'"),
        ("min_recall = {hole = 120}", "min_recall.hole cannot be 120"),
        ("margin: 2", "not TOML"),
        ("", "sets nothing"),
    ],
)
def test_a_fault_in_a_policy_is_named(tmp_path, text, cause):
    (tmp_path / "gate.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_policy(tmp_path / "gate.toml")
