"""Options: one declaration for Python and the shell, and several values after one flag."""

import inspect
import subprocess
import sys
from typing import get_args

import pytest
import typer

import vitfit
from vitfit import contract, options, runtime
from vitfit.cli.app import app


def parsed(line):
    name, *words = line.split()
    given = typer.main.get_command(app).get_command(None, name).make_context(name, words).params
    return {key: [*map(str, v)] if isinstance(v, list | tuple) else v for key, v in given.items()}


@pytest.mark.parametrize(
    "command", ["transfer m -o out", "optimize -o out m", "bench m", "audit m --reference r"]
)
@pytest.mark.parametrize(
    "images", ["--images a b c", "--images=a b --images c", "--images a --json --images b c --json"]
)
def test_every_command_takes_several_images_after_one_flag(command, images):
    assert parsed(f"{command} {images}")["images"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("audit m --reference a b --images c", {"reference": ["a", "b"], "images": ["c"]}),
        ("bench m n --images a b", {"models": ["m", "n"], "images": ["a", "b"]}),
        ("bench --runs 5 --images a m n", {"models": ["m", "n"], "images": ["a"]}),
        ("bench m --images a -- -n o", {"models": ["m", "-n", "o"], "images": ["a"]}),
        ("tokens --size 224 64x32 --for tiles", {"size": ["224", "64x32"]}),
    ],
)
def test_each_word_goes_where_it_was_meant(line, expected):
    assert expected.items() <= parsed(line).items()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: vitfit.cost(device="tpu"), "--device is 'tpu': use one of auto, cpu, cuda"),
        (lambda: vitfit.train("m", "d", "o", head=None), "--head is None"),
        (lambda: vitfit.fit("m", "d", "o", blocks=0), "--blocks is 0: give at least 1"),
        (lambda: vitfit.release.rollback(steps=0), "--steps is 0"),
    ],
)
def test_python_checks_the_declared_choices_and_minimums(call, words):
    with pytest.raises(vitfit.InputError, match=words):
        call()


def test_a_group_of_options_is_spelled_out_and_takes_no_other_keyword():
    assert inspect.signature(vitfit.fit).parameters["unfreeze"].default == "all"
    with pytest.raises(TypeError, match="margins"):
        vitfit.gate("m", margins=1)


def test_the_options_offer_every_crop_and_device():
    """They are written twice, since importing their owners would slow `cost` and `tokens`."""
    assert get_args(options.Crop)[0] == contract.Crop | None
    assert get_args(options.Device)[0] == runtime.Device


def test_the_list_of_commands_imports_none_of_them():
    script = (
        "import atexit, sys; from vitfit.cli.app import run;"
        "atexit.register(lambda: print({'vitfit.commands', 'numpy'} & sys.modules.keys()));"
        "run(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Classify images" in done.stdout and done.stdout.endswith("set()\n")
