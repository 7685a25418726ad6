import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vitfit
from tests.colours import colour_files
from tests.two_views import LABELS, middle_view, whole_view, write_test
from vitfit.bundle import open_bundle
from vitfit.compression.config import Candidate, Optimisation
from vitfit.data.dataset import Dataset
from vitfit.data.defects import Defect
from vitfit.evaluation.accuracy import evaluate
from vitfit.evaluation.scores import Scores
from vitfit.geometry import Size
from vitfit.images.decode import Box
from vitfit.report import records
from vitfit.report.findings import cnn_findings, findings
from vitfit.report.pictures import thumbnail
from vitfit.report.plots import Axis
from vitfit.report.sight import sight
from vitfit.report.write import write_report
from vitfit.training.stage import Stage
from vitfit.workflows.loaded_model import load_for_evaluation

MARKUP = '"><script>console.error(1)</script><img src=x>'
SECTIONS = {
    "data": records.DataSummary(
        splits=[records.Split(name="train", images=9, groups=3, classes={MARKUP: 9})], note=MARKUP
    ),
    "size_trials": [records.SizeTrial(size=(64, 48), score=91, chosen=True)],
    "stages": [Stage(name=MARKUP, blocks=None, steps=30, seconds=4, score=88, kept=True)],
    "learning_curves": [records.Curve(name=MARKUP, points=[(10, 50), (40, 80)])],
    "optimisation": Optimisation(
        candidates=[
            Candidate(name=MARKUP, latency_ms=9, loss=0.4, estimated=True, chosen=True),
            Candidate(name="int8", latency_ms=12, loss=None, rejected=MARKUP),
        ],
        max_drop=1,
        max_latency_ms=10,
    ),
    "notes": [MARKUP],
}


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    small = range(0, 96, 4)
    data = write_test(
        folder,
        whole_errs=[1],
        middle_errs=small,
        defect_size=lambda index: "small" if index in small else "large",
        lens=lambda index: MARKUP if index % 2 else "plain",
    )
    new, old = whole_view(folder / "new"), middle_view(folder / "old")
    return vitfit.gate(
        new, old, data, group="item", slice=["lens", "defect_size"], max_latency="1m"
    )


@pytest.fixture(scope="module")
def page(gated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    loaded = load_for_evaluation(open_bundle(gated.verdict.baseline), "cpu", name=MARKUP)
    rival = gated.assessment.timed_alternative(loaded, seconds=5)
    evidence = gated.assessment.illustrated(gated.verdict)
    write_report(
        folder, records.Report(title=MARKUP, evidence=evidence, alternatives=[rival], **SECTIONS)
    )
    return folder / "report.html"


def pictures(page):
    found = re.findall(r"data:image/jpeg;base64,([^\"]+)", page.read_text(encoding="utf-8"))
    return [base64.b64decode(text) for text in found]


def test_the_page_opens_offline_at_any_width_and_keeps_text_as_text(page):
    if not shutil.which("chromium"):
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_context(offline=True).new_page()
        events = []
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", lambda error: events.append(error))
        tab.on("request", lambda request: events.append(request.url))
        tab.goto(page.as_uri())
        assert events == [page.as_uri()]
        assert tab.locator("h2").first.inner_text() == "Pass"
        assert tab.locator("h1").inner_text() == MARKUP
        assert tab.locator("script").count() == 0
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(pictures(page)) > 10 and all(widths)
        for width in (1200, 360):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_a_latency_ratio_is_not_put_down_to_the_size_when_one_model_merges(gated):
    evidence = gated.evidence
    assert "merges" not in " ".join(findings(evidence))
    merging = evidence.changed(candidate=evidence.candidate.changed(merges_tokens=True))
    assert "Only the new model merges tokens, so" in [*findings(merging)][-1]


def test_the_json_holds_the_figures_and_reads_back(page, gated):
    report = records.Report.model_validate_json(page.with_suffix(".json").read_bytes())
    assert report.evidence.verdict == gated.verdict
    assert report.alternatives[0].against_candidate.value == pytest.approx(-100 * 23 / 96)
    fixed, broken, worst, _ = report.evidence.galleries
    assert all(int(each.file.removesuffix(".png")) % 4 == 0 for each in fixed.pictures)
    assert [each.file for each in broken.pictures + worst.pictures] == ["1.png", "1.png"]
    assert "<script" not in page.read_text(encoding="utf-8")


def test_it_says_what_the_resolution_bought(gated):
    text = " ".join(findings(gated.evidence))
    assert "Going from 16x24 to 64x48 raised balanced accuracy from 75.0 to 99.0" in text
    assert "On small defects: 0.0 to 100.0" in text
    assert "crop (center 0.15 to stretch)" in text


def test_it_says_when_the_resolution_bought_nothing(tmp_path):
    data = write_test(tmp_path, whole_errs=[1, 50], middle_errs=[2, 30, 70])
    models = [middle_view(tmp_path / "old"), whole_view(tmp_path / "new")]
    vitfit.eval(models, data, group="item", report=tmp_path / "report")
    assert "bought nothing" in (tmp_path / "report/report.html").read_text()


def test_it_says_when_a_cnn_wins(gated):
    def as_cnn(model):
        return model.changed(contract=model.contract.changed(patch=None, grid=None))

    strong, weak = gated.evidence.candidate, gated.evidence.baseline
    assert next(cnn_findings(weak, [as_cnn(strong)])).startswith("A CNN wins")
    assert not [*cnn_findings(strong, [as_cnn(weak)]), *cnn_findings(weak, [strong])]


@pytest.mark.parametrize("name", SECTIONS)
def test_any_one_section_makes_a_report(tmp_path, name):
    write_report(tmp_path, records.Report(title="alone", **{name: SECTIONS[name]}))
    assert (tmp_path / "report.html").read_text().count("<section") == 1
    assert json.loads((tmp_path / "report.json").read_text())[name]


def test_noisy_photos_make_a_small_page_without_their_metadata(tmp_path):
    exif = Image.Exif()
    exif[315] = "a private name"
    noise = np.random.default_rng(0).integers(0, 256, (700, 900, 3), np.uint8)
    for label in LABELS:
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(4):
            file = tmp_path / "data" / label / f"{number}.jpg"
            Image.fromarray(noise).save(file, exif=exif, comment="a private comment")
    vitfit.eval(whole_view(tmp_path / "model"), tmp_path / "data", report=tmp_path)
    shown = pictures(tmp_path / "report.html")
    assert len(shown) == 6 + 4 + 1
    assert not any(b"private" in jpeg or Image.open(io.BytesIO(jpeg)).getexif() for jpeg in shown)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    with pytest.raises(vitfit.InputError, match="exists"):
        vitfit.eval(tmp_path / "model", tmp_path / "data", report=tmp_path)


def test_the_page_does_not_grow_with_classes_and_slices(tmp_path):
    def page_size(classes):
        labels = tuple(f"class {index}" for index in range(classes))
        truth = np.arange(classes)
        scores = Scores(labels, truth, np.roll(truth, 1), np.ones(classes, np.float32))
        dataset = Dataset(tmp_path, [], labels, labels, {})
        model = records.Measured(
            name="model",
            contract=colour_files()[0].contract.changed(labels=labels),
            evaluation=evaluate("model", scores, dataset, {"batch": labels}),
        )
        evidence = records.Evidence(data="data", candidate=model)
        write_report(tmp_path, records.Report(title="many", evidence=evidence))
        return (tmp_path / "report.html").stat().st_size

    assert page_size(600) < 1.05 * page_size(60)


def test_defects_are_measured_against_a_patch_at_the_models_size(tmp_path):
    Image.new("RGB", (240, 320)).save(tmp_path / "photo.png")
    defects = [Defect(Box(0, 0, side, side), side**2) for side in (20, 50, 90)] + [None]

    def seen(*size, **fields):
        contract = colour_files(size, **fields)[0].contract
        return sight(contract, [tmp_path / "photo.png"] * 4, [Size(320, 240)] * 4, defects)

    assert [seen(32, 24).defects_under_patch, seen(64, 48).defects_under_patch] == [2, 1]
    assert (seen(32, 24).cut_off, seen(24, 24, crop="center").cut_off) == (0, 0.25)


@pytest.mark.parametrize("box", [Box(700, 40, 716, 60), Box(0, 380, 10, 400)])
def test_a_close_up_shows_the_defect(tmp_path, box):
    photo = Image.new("RGB", (900, 400))
    photo.paste((0, 255, 0), box)
    photo.save(tmp_path / "photo.png")
    shown = np.asarray(thumbnail(tmp_path / "photo.png", Defect(box, box.width * box.height)))
    assert (shown[..., 1] > 200).mean() > 10 * box.width * box.height / (900 * 400)


@given(st.lists(st.floats(-1e5, 1e5), max_size=5))
def test_an_axis_takes_in_every_value_with_few_ticks(values):
    ticks = Axis.around(values).ticks
    assert 2 <= len(ticks) <= 8
    assert all(ticks[0] - 1e-6 <= value <= ticks[-1] + 1e-6 for value in values)
