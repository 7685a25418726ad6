"""What `vitfit predict` prints."""

from vitfit.cli.output import print_json, print_line, printable
from vitfit.errors import InputError
from vitfit.workflows.predictor import Prediction, Unreadable


def show(results: list[Prediction | Unreadable], json: bool) -> None:
    if json:
        print_json([result.as_json() for result in results])
    else:
        answers = [result for result in results if isinstance(result, Prediction)]
        # Not a Rich table, which would take longer to lay out than the model takes to answer.
        width = max((len(printable(answer.path)) for answer in answers), default=0)
        for answer in answers:
            print_line(f"{printable(answer.path):{width}}  {_said(answer)}")
    if errors := [result.error for result in results if isinstance(result, Unreadable)]:
        raise InputError("\n".join(errors))


def _said(answer: Prediction) -> str:
    """Each label after its probability, the strongest first."""
    if answer.labels == () and answer.defect_score is None:
        return f"{'':6}  no label (the likeliest is {answer.label}, at {answer.confidence:.1%})"
    chances = dict(zip(answer.classes, answer.probabilities, strict=True))
    others = [(chances[label], label) for label in (answer.labels or ())[1:]]
    said = [(answer.confidence, answer.label), *others]
    return "  ".join(f"{chance:6.1%}  {label}" for chance, label in said)
