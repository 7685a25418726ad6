"""Gate, promote, roll back, retrain, overwrite and damage, in any order.

What deserves to be live is known here from how each model was made, never from a verdict.
"""

import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import vitfit
from tests.colours import colour_files, save_bundle
from tests.two_views import write_test
from vitfit import InputError, release
from vitfit.bundle import MANIFEST, checksum
from vitfit.data.leaks.duplicates import TRAINED_ON
from vitfit.data.survey import survey
from vitfit.evaluation.latency import time_pipelines
from vitfit.release.registry import DATABASE, live_bundle
from vitfit.workflows import loaded_model

IMAGES = 36
OUTPUTS = st.sampled_from(["a", "b"])
KINDS = st.sampled_from(["good", "good", "guessing", "leaked"])
BUDGETS = st.sampled_from([None, None, None, "0.001ms"])
HARMS = st.sampled_from(["log", "version", "event", "row", "folder", "file"])
PICKS = st.integers(0, 11)


@dataclass
class Made:
    kind: str
    too_slow: bool = False
    """It was given a latency budget that no model can meet."""
    tried_against: set = field(default_factory=set)

    def deserves_to_replace(self, live):
        tried = live in self.tried_against if live else self.tried_against
        return self.kind == "good" and not self.too_slow and bool(tried)


def files_below(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def picked(items, pick):
    """One of the items, in a list, or none if there are none."""
    return sorted(items)[pick % len(items) :][:1] if items else []


class Site(RuleBasedStateMachine):
    def __init__(self, folder, data, test_prints):
        super().__init__()
        self.folder, self.data, self.test_prints = folder, data, test_prints
        self.registry, self.serial = folder / "registry", count()
        self.made = {}  # By digest.
        self.live = None  # The digest that the last promotion or rollback made live.
        self.admitted = {}  # The reason, or None for a true pass, by version and digest.
        self.kept = {}  # The bytes of the user's files and of the stored versions, by path.
        self.backups = []

    def digest(self, output):
        return checksum(self.folder / output / MANIFEST)

    @initialize(
        kinds=st.tuples(KINDS, KINDS),
        released=st.sampled_from([2, 3, 1, 0]),
        harm=st.none() | HARMS,
        pick=PICKS,
    )
    def begin(self, kinds, released, harm, pick):
        """Start with some history, which random steps would seldom build up."""
        for _ in range(released):
            self.retrain("a", "good")
            self.promote("a", "in use")
        if harm:
            self.damage(harm, pick)
        for output, kind in zip("ab", kinds, strict=True):
            self.retrain(output, kind)

    @rule(output=OUTPUTS, kind=KINDS)
    def retrain(self, output, kind):
        """The middle of two test images in three has the wrong colour, so that view guesses."""
        view = {"crop": "center", "crop_fraction": 0.15} if kind == "guessing" else {}
        manifest, files = colour_files(
            (32, 24), gain=1.0, weights=b"%d" % next(self.serial), **view
        )
        files |= {TRAINED_ON: self.test_prints} if kind == "leaked" else {}
        with suppress(InputError):
            save_bundle(self.folder / output, manifest, files, overwrite=True)
            self.made[self.digest(output)] = Made(kind)

    @rule(model=OUTPUTS, output=st.sampled_from(["a", "maps", "registry", "registry/versions/1"]))
    def overwrite(self, model, output):
        output = output if self.live else "maps"  # There is no registry yet to aim at.
        photo = self.data.parent / "photos" / "0.png"
        with suppress(InputError):
            vitfit.predict(
                self.folder / model, photo, heatmaps=self.folder / output, overwrite=True
            )

    @rule(output=OUTPUTS, against_live=st.booleans(), budget=BUDGETS)
    def gate(self, output, against_live, budget):
        with suppress(InputError):
            vitfit.gate(
                self.folder / output,
                "live" if against_live else None,
                self.data,
                group="item",
                margin=20,  # So few images cannot rule out a smaller loss.
                max_latency=budget,
                registry=self.registry,
            )
            made = self.made[self.digest(output)]
            made.too_slow |= budget is not None
            made.tried_against.add(self.live if against_live else None)

    @rule(output=OUTPUTS, force=st.sampled_from([None, "urgent"]))
    def promote(self, output, force):
        digest = self.digest(output)
        try:
            live = release.promote(self.folder / output, registry=self.registry, force=force)
        except InputError:
            return
        if digest != self.live or (live.version, digest) not in self.admitted:
            assert force or self.made[digest].deserves_to_replace(self.live), "a false pass"
            self.admitted[live.version, digest] = force
            self.kept = files_below(live.path) | self.kept
        self.went_live(digest)

    @rule(output=OUTPUTS, budget=BUDGETS)
    def gate_and_promote(self, output, budget):
        """As a user would, who tries again without the budget if the gate fails on it."""
        if budget:
            self.gate(output, self.live is not None, budget)
        self.gate(output, self.live is not None, None)
        self.promote(output, None)

    @rule(to=st.none() | st.integers(1, 3))
    def roll_back(self, to):
        with suppress(InputError):
            self.went_live(release.rollback(registry=self.registry, to=to).digest)

    def went_live(self, digest):
        self.live = digest
        self.backups.append((self.registry / DATABASE).read_bytes())

    @rule(
        place=st.sampled_from(["a", "b/verdicts", "b/baseline", "maps"]),
        name=st.sampled_from(["notes.txt", "report.html", "0.jpg"]),
    )
    def add_a_file_of_the_users(self, place, name):
        file = self.folder / place / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"mine {next(self.serial)}")
        self.kept[file] = file.read_bytes()

    @rule(output=OUTPUTS)
    def remove_verdicts(self, output):
        """They are the bundle's only record of its gates, and of the budgets given there."""
        for file in (self.folder / output / "verdicts").glob("*Z.*"):
            file.unlink()
        self.made[self.digest(output)] = Made(self.made[self.digest(output)].kind)

    @rule(harm=HARMS, pick=PICKS)
    def damage(self, harm, pick):
        for version in picked(list(self.registry.glob("versions/[0-9]*")), pick):
            if harm == "file":
                (graph := version / "model.onnx").chmod(0o644)
                graph.write_bytes(b"damaged")
                self.kept[graph] = b"damaged"
            if harm in ("folder", "version"):
                for file in files_below(version):
                    file.chmod(0o644)
                    del self.kept[file]
                shutil.rmtree(version)
            if harm == "log":
                (self.registry / DATABASE).write_bytes(self.backups[pick % len(self.backups)])
            with closing(sqlite3.connect(self.registry / DATABASE)) as log, log:
                if harm in ("version", "row"):
                    log.execute("DELETE FROM versions WHERE version = ?", [version.name])
                if harm == "version":
                    log.execute("DELETE FROM events WHERE version = ?", [version.name])
                if harm == "event":
                    for event in picked(log.execute("SELECT id FROM events").fetchall(), pick):
                        log.execute("DELETE FROM events WHERE id = ?", event)

    @invariant()
    def what_is_live_was_put_there_on_a_true_pass_or_by_force(self):
        for live in (each for each in release.list(registry=self.registry) if each.live):
            assert live.digest == self.live, "the live version changed unasked"
            reason = self.admitted[live.version, live.digest]
            assert reason is None or (live.grounds, live.reason) == ("forced", reason)
        with suppress(InputError):
            served = live_bundle(self.registry)
            assert (served and served.digest) == self.live, "another bundle, or none, is served"

    @invariant()
    def no_stored_version_or_file_of_the_users_has_changed(self):
        for file, content in self.kept.items():
            assert file.is_file() and file.read_bytes() == content, f"{file} was lost"


@pytest.fixture
def new_site(tmp_path, monkeypatch):
    """Measuring memory, and timing more runs than the gate needs, would be most of the time."""
    monkeypatch.setattr(loaded_model, "peak_memory", lambda *_: 100_000_000)
    monkeypatch.setattr(
        "vitfit.workflows.gate.time_pipelines",
        lambda *args, **options: time_pipelines(*args, **options, runs=options["fewest_runs"]),
    )
    wrong = [index for index in range(IMAGES) if index // 3 % 3]
    data = write_test(tmp_path, IMAGES, groups=IMAGES, middle_errs=wrong)
    test_prints = survey(sorted(Path(tmp_path, "photos").iterdir())).fingerprints.to_bytes()
    numbers = count()
    return lambda: Site(tmp_path / str(next(numbers)), data, test_prints)


def test_no_order_of_commands_releases_a_bad_model_or_loses_a_file(new_site):
    quick = settings(
        max_examples=30,
        stateful_step_count=16,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(new_site), settings=quick)


def test_the_machine_does_release_good_models(new_site):
    """A vitfit that refused everything would keep the invariants too."""
    site = new_site()
    for kind, budget, live in [
        ("guessing", None, False),
        ("good", None, True),
        ("leaked", None, False),
        ("good", "0.001ms", False),
        ("good", None, True),
    ]:
        site.retrain("a", kind)
        site.gate_and_promote("a", budget)
        assert (site.live == site.digest("a")) == live
    site.roll_back(None)
    assert [each.live for each in release.list(registry=site.registry)] == [True, False]
