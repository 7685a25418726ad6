"""`eval`: how well models do on labelled images, and how they differ."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vitfit import staging
from vitfit.commands.evidence import Assessment
from vitfit.commands.subjects import open_subjects, other_differences
from vitfit.commands.trials import Ground, read_test_data
from vitfit.contract import Record
from vitfit.images.attributes import check_slice_names
from vitfit.images.duplicates import Leak
from vitfit.measure.compare import Comparison
from vitfit.measure.evaluation import Evaluation
from vitfit.measure.scores import match_classes
from vitfit.report.records import Report
from vitfit.report.write import check_report_folder, publish_report
from vitfit.runtime.backend import Device


class Evaluated(Evaluation):
    leaks: tuple[Leak, ...]
    """Images in the data that the model was trained on."""
    against_first: Comparison | None
    differences: tuple[str, ...]
    """What differs from the first model besides the resolution."""


class EvalResult(Record):
    data: str
    models: tuple[Evaluated, ...]
    warnings: tuple[str, ...]


@staging.one_run()
def eval(
    models: str | Path | Sequence[str | Path],
    data: str | Path,
    *,
    group: str | None = None,
    no_group: bool = False,
    held_out: bool = False,
    slice: str | Iterable[str] = (),
    device: Device = "auto",
    report: str | Path | None = None,
    overwrite: bool = False,
) -> EvalResult:
    """Score each model on `data`, and compare each later one with the first.

    `report` names a folder for report.html, which sets the last model against the first.
    """
    if report:
        check_report_folder(report, overwrite=overwrite)
    listed = [models] if isinstance(models, str | Path) else models
    dataset = read_test_data(data, listed[::-1], group=group, no_group=no_group, held_out=held_out)
    slices = [slice] if isinstance(slice, str) else list(slice)
    check_slice_names(dataset, slices)
    subjects = open_subjects(models, device)
    for subject in subjects:
        match_classes(dataset, subject.backend.contract.labels)
    ground = Ground.of(dataset, slices, subjects)
    first, *later = trials = [ground.trial(subject) for subject in subjects]
    comparisons = [None, *(ground.compare(trial, first) for trial in later)]
    if report:
        assessment = Assessment(ground, trials[-1], first if later else None, comparisons[-1])
        page = Report(
            title=f"{subjects[-1].name} on {Path(ground.name).name}",
            evidence=assessment.illustrated(),
            alternatives=tuple(map(assessment.alternative, later[:-1])),
        )
        publish_report(report, page, overwrite=overwrite)
    return EvalResult(
        data=ground.name,
        models=tuple(
            Evaluated(
                **dict(trial.evaluation),
                leaks=trial.leaks,
                against_first=comparison,
                differences=other_differences(trial.subject, first.subject) if comparison else (),
            )
            for trial, comparison in zip(trials, comparisons, strict=True)
        ),
        warnings=tuple(warning for trial in trials for warning in trial.warnings()),
    )
