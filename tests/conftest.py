import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tests.marks import draw_marks
from vitfit.cli.app import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The real images that lie beside a checkout. Tests that need them skip without."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real images beside this checkout")
    return folder


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def complaints(self):
        """The lines on standard error, less the one that says what the data holds."""
        return [line for line in self.err.splitlines() if not line.startswith("One label an image")]

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run([str(argument) for argument in arguments])
        return Finished(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def marks(tmp_path_factory):
    """A table of drawn marks to train on, with test.csv beside it."""
    folder = tmp_path_factory.mktemp("marks")
    draw_marks(folder, objects=30, seed=1, name="test.csv")
    return draw_marks(folder)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """A tiny bundle, 32x48, whose classes are not those of the marks."""
    from tests.tiny import tiny_bundle

    return tiny_bundle(tmp_path_factory.mktemp("pretrained") / "model", labels=("x", "y"))
