"""What `vitfit eval` prints."""

from pathlib import Path

from vitfit.cli.output import print_line, print_table
from vitfit.commands.eval import EvalResult, Evaluated
from vitfit.report.tables import weakest

_MOST_CLASSES = 20


def show(result: EvalResult, report: Path | None) -> None:
    for model in result.models:
        _print_model(model, first=result.models[0].model)
    print_line("Figures are in points, with 95% intervals that respect groups.")
    for warning in result.warnings:
        print_line(f"Note: {warning}")
    if report:
        print_line(f"Report: {report / 'report.html'}")


def _print_model(model: Evaluated, first: str) -> None:
    comparison = model.against_first
    scores = {"balanced accuracy": model.balanced_accuracy, "plain accuracy": model.accuracy}
    scores |= {part.name: part.score for part in weakest(model.classes, _MOST_CLASSES)}
    scores |= {part.name: part.score for part in model.slices}
    header = ["", "images", "groups", "score"]
    rows = [[name, score.images, score.groups, score.spelled()] for name, score in scores.items()]
    if comparison:
        header.append(f"against {first}")
        changes = {part.name: part.difference for part in comparison.classes + comparison.slices}
        changes["balanced accuracy"] = comparison.difference
        for name, row in zip(scores, rows, strict=True):
            row.append(changes[name].spelled(signed=True) if name in changes else "")
    print_table(header, rows, title=model.model)
    if len(model.classes) > _MOST_CLASSES:
        print_line(f"The weakest {_MOST_CLASSES} of {len(model.classes)} classes; --json has all.")
    print_line(f"Confidence is off by {model.calibration.error:.1f} points on average.")
    if comparison:
        print_line(f"It fixes {comparison.fixed} images and breaks {comparison.broken}.")
    if model.differences:
        print_line(f"More than the resolution differs: {'; '.join(model.differences)}.")
    print_line()
