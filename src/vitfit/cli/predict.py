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
            print_line(
                f"{printable(answer.path):{width}}  {answer.confidence:6.1%}  {answer.label}"
            )
    if errors := [result.error for result in results if isinstance(result, Unreadable)]:
        raise InputError("\n".join(errors))
