"""`eval`: how well models do on labelled images, and how they differ."""

from pathlib import Path
from typing import Annotated

from vitfit import options
from vitfit.contract import Record
from vitfit.data.attributes import check_slice_names
from vitfit.data.leaks.duplicates import Leak
from vitfit.evaluation.accuracy import Evaluation
from vitfit.evaluation.compare import Comparison
from vitfit.options import Option, listed
from vitfit.report.records import Report
from vitfit.report.write import check_report_folder, publish_report
from vitfit.workflows.assessment import Assessment
from vitfit.workflows.evaluation_set import EvaluationSet, read_test_data
from vitfit.workflows.loaded_model import (
    load_for_evaluation,
    other_differences,
    resolved_all,
)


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


@options.command
def eval(
    models: options.Models,
    data: Annotated[str | Path, Option(options.DATA, "DATA")],
    *,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    marks: options.Marks = None,
    held_out: options.HeldOut = False,
    slice: options.Slices = (),
    device: options.Device = "auto",
    report: options.Report = None,
    overwrite: options.Overwrite = False,
) -> EvalResult:
    """Score each model on `data`, and compare each later one with the first.

    `report` names a folder for report.html, which sets the last model against the first.
    """
    if report:
        check_report_folder(report, overwrite=overwrite)
    named, slices = resolved_all(models), listed(slice)
    last_first = [model for _, model in reversed(named)]
    dataset = read_test_data(
        data, last_first, group=group, no_group=no_group, marks=marks, held_out=held_out
    )
    check_slice_names(dataset, slices)
    loaded_models = [load_for_evaluation(model, device, name=name) for name, model in named]
    for loaded in loaded_models:
        loaded.pipeline.task.scoring.targets(dataset, loaded.contract.labels)
    test_set = EvaluationSet.of(dataset, slices, loaded_models)
    first, *later = all_scored = [test_set.score(loaded) for loaded in loaded_models]
    comparisons = [None, *(test_set.compare(scored, first) for scored in later)]
    if report:
        assessment = Assessment(test_set, all_scored[-1], first if later else None, comparisons[-1])
        page = Report(
            title=f"{loaded_models[-1].name} on {Path(test_set.name).name}",
            evidence=assessment.illustrated(),
            alternatives=tuple(map(assessment.alternative, later[:-1])),
        )
        publish_report(report, page, overwrite=overwrite)
    return EvalResult(
        data=test_set.name,
        models=tuple(
            Evaluated(
                **dict(scored.evaluation),
                leaks=scored.leaks,
                against_first=comparison,
                differences=other_differences(scored.loaded, first.loaded) if comparison else (),
            )
            for scored, comparison in zip(all_scored, comparisons, strict=True)
        ),
        warnings=tuple(warning for scored in all_scored for warning in scored.warnings()),
    )
