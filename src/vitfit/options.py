"""How a command declares its options, and those that mean the same on every command.

A public function's signature is the only declaration: the command line is built from it. This
module imports neither Typer nor NumPy, so that it costs a command nothing to start.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec, TypedDict, TypeVar, get_args, get_origin

from vitfit import staging
from vitfit.errors import InputError
from vitfit.geometry import SizeLike

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Option:
    """Makes a parameter a flag of the same name: `Annotated[int, Option("Help.", "N")]`."""

    help: str
    metavar: str | None = None
    _: KW_ONLY
    least: int | None = None
    several: bool = False
    """Whether the command line takes it more than once."""
    required: bool = False
    """On the command line, although the function has a default."""
    typed: type | None = None
    """What the command line reads a word as, where that does not follow from the annotation."""
    parse: Callable[[Any], object] | None = None
    """From the form on the command line to the function's."""
    panel: str | None = None
    default: object = None
    """For a member of a group, since a TypedDict holds no defaults."""


class Argument(Option):
    """A parameter that the command line takes by position."""


def command(function: Callable[P, T]) -> Callable[P, T]:
    """Check each option's choices and minimum, and keep reserved outputs until the function ends.

    A group of options, `**group: Unpack[SomeTypedDict]`, is spelled out in the public signature,
    and reaches the function with its defaults filled in.
    """
    public = _spelled_out(signature(function))

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        given = public.bind(*args, **keywords)
        given.apply_defaults()
        for name, value in given.arguments.items():
            _check(public.parameters[name], value)
        with staging.one_run():
            return function(*given.args, **given.kwargs)

    vars(checked)["__signature__"] = public
    return checked


def declaration(parameter: Parameter) -> tuple[Option, tuple[Any, ...]] | None:
    """A parameter's option and the types that it may have, unless it is for Python alone."""
    if get_origin(parameter.annotation) is not Annotated:
        return None
    kind, option = get_args(parameter.annotation)
    return option, (kind,) if get_origin(kind) in (None, Literal) else get_args(kind)


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def listed(given: object) -> list[Any]:
    """One name, path or number, or any number of them."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def members(group: type, given: Mapping[str, object]) -> dict[str, Any]:
    """Those of the `given` options that belong to `group`."""
    return {name: given[name] for name in group.__annotations__}


def _spelled_out(declared: Signature) -> Signature:
    parameters = list(declared.parameters.values())
    if parameters[-1].kind is Parameter.VAR_KEYWORD:
        (group,) = get_args(parameters.pop().annotation)
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=get_args(at)[1].default, annotation=at)
            for name, at in group.__annotations__.items()
        ]
    return declared.replace(parameters=parameters)


def _check(parameter: Parameter, value: Any) -> None:
    declared = declaration(parameter)
    if declared is None or value is parameter.default is None:
        return
    option, (kind, *_) = declared
    given = f"{flag(parameter.name)} is {value!r}"
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise InputError(f"{given}: use one of {', '.join(get_args(kind))}")
    if option.least is not None and value < option.least:
        raise InputError(f"{given}: give at least {option.least}")


def _recalls(pairs: list[str]) -> dict[str, float]:
    found = {}
    for pair in pairs:
        match = re.fullmatch(r"(.+)=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", pair)
        if not match:
            raise InputError(f"--min-recall {pair!r} is not CLASS=X: write it like hole=0.95")
        found[match[1].strip()] = float(match[2]) / (100 if match[3] else 1)
    return found


Paths = str | Path | Iterable[str | Path]
TRAINING = "Training"

# A model's name stays a string, since "./live" and "live" are the same Path.
MODEL = Argument("A bundle, a Hugging Face id or a local checkpoint.", "MODEL", typed=str)
Model = Annotated[str | Path, MODEL]
Encoder = Annotated[
    str | Path, Argument("A bundle, a Hugging Face id, a checkpoint, or auto.", "MODEL", typed=str)
]
Models = Annotated[
    Paths,
    Argument("Bundles, Hugging Face ids or local checkpoints.", "MODEL", typed=str, several=True),
]
DATA = "A CSV with path and label columns, class folders, or an annotated set."
Data = Annotated[str | Path, Argument(DATA, "DATA")]
Images = Annotated[Paths, Argument("Files or folders.", "IMAGES", several=True)]
Output = Annotated[str | Path, Option("Where to write.", "OUT")]
Report = Annotated[str | Path | None, Option("Write report.html here.", "DIR")]
Registry = Annotated[str | Path, Option("The registry folder.", "DIR")]
Overwrite = Annotated[bool, Option("Replace an earlier output.")]
Resume = Annotated[bool, Option("Go on with a run that was cut short.")]
Json = Annotated[bool, Option("Print the result as one JSON document.")]

Group = Annotated[str | None, Option("The column that names each physical object.", "COL")]
NoGroup = Annotated[bool, Option("Every image shows a different object.")]
Marks = Annotated[
    str | Path | None, Option("Boxes, polygons or masks that lie apart from the data.", "PATH")
]
Normal = Annotated[str | None, Option("The class that means no defect.", "CLASS")]
HeldOut = Annotated[bool, Option("Score only the rows that fit held out of this data.")]
Slices = Annotated[
    str | Iterable[str] | None,
    Option("Score each value of this column. Repeat for more.", "COL", several=True, default=()),
]

Size = Annotated[
    SizeLike | None,
    Option("Height x width, one number for a square, or auto.", "HxW|auto"),
]
Crop = Annotated[
    Literal["stretch", "pad", "center", "locate"] | None,
    Option("How an image is brought to the model's size."),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option("Where the model runs.")]
Seed = Annotated[int, Option("Seeds every random choice.", least=0)]
Time = Annotated[str | float | None, Option("Finish within this time, such as 10m.", "DURATION")]
Steps = Annotated[int | None, Option("Train for this many steps.", least=1, panel=TRAINING)]
BatchSize = Annotated[int | None, Option("Images a step.", least=1, panel=TRAINING)]

MaxDrop = Annotated[
    float | None, Option("The balanced accuracy that speed may cost; 1 if not set.", "POINTS")
]
MaxLatency = Annotated[
    str | float | None, Option("The p95 budget from file to label: 80ms, or none.", "LATENCY")
]
MinRecall = Annotated[
    Mapping[str, float] | None,
    Option(
        "Catch this share of a class, as in hole=0.95. Repeat for more.",
        "CLASS=X",
        several=True,
        parse=_recalls,
    ),
]


class PolicyOptions(TypedDict, total=False):
    """What the gate asks of a model."""

    slice: Slices
    margin: Annotated[
        float | None, Option("The loss against the baseline to tolerate; 2 if not set.", "POINTS")
    ]
    max_latency: MaxLatency
    max_memory: Annotated[
        str | float | None, Option("The budget for peak memory: 1GB, or none.", "MEMORY")
    ]
    min_recall: MinRecall
