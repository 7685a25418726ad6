"""Arguments that mean the same on every command that takes them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vitfit.errors import InputError

Model = Annotated[
    str, Argument(metavar="MODEL", help="A bundle, a Hugging Face id or a local checkpoint.")
]
Models = Annotated[
    list[str], Argument(metavar="MODEL", help="Bundles, Hugging Face ids or local checkpoints.")
]
_DATA = "A CSV with path and label columns, or a folder of class folders."
DataArgument = Annotated[Path, Argument(metavar="DATA", help=_DATA)]
Data = Annotated[Path, Option("--data", metavar="DATA", help=_DATA)]
ImagesArgument = Annotated[list[Path], Argument(metavar="IMAGES", help="Files or folders.")]
Images = Annotated[
    list[Path], Option("--images", metavar="IMAGES", help="A file or folder. Repeat for more.")
]
Output = Annotated[Path, Option("--output", "-o", metavar="OUT", help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Group = Annotated[
    str | None, Option(metavar="COL", help="The column that names each physical object.")
]
NoGroup = Annotated[bool, Option("--no-group", help="Every image shows a different object.")]
HeldOut = Annotated[
    bool, Option("--held-out", help="Score only the rows that fit held out of this data.")
]
Slices = Annotated[
    list[str] | None,
    Option("--slice", metavar="COL", help="Score each value of this column. Repeat for more."),
]
Crop = Annotated[
    Literal["stretch", "pad", "center", "locate"] | None,
    Option(help="How an image is brought to the model's size."),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the model runs.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
Time = Annotated[
    str | None, Option(metavar="DURATION", help="Finish within this time, such as 10m.")
]
MaxLatency = Annotated[
    str | None, Option(metavar="LATENCY", help="The p95 budget from file to label: 80ms, or none.")
]
Registry = Annotated[Path, Option(metavar="DIR", help="The registry folder.")]
Size = Annotated[
    str | None,
    Option(metavar="HxW|auto", help="Height x width, one number for a square, or auto for trials."),
]
MaxDrop = Annotated[
    float | None,
    Option(metavar="POINTS", help="The balanced accuracy that speed may cost; 1 if not set."),
]
Margin = Annotated[
    float | None,
    Option(metavar="POINTS", help="The loss against the baseline to tolerate; 2 if not set."),
]
MaxMemory = Annotated[
    str | None, Option(metavar="MEMORY", help="The budget for peak memory: 1GB, or none.")
]
Resume = Annotated[bool, Option("--resume", help="Go on with a run that was cut short.")]

_TRAINING = "Training"
Steps = Annotated[
    int | None, Option(min=1, help="Train for this many steps.", rich_help_panel=_TRAINING)
]
BatchSize = Annotated[int | None, Option(min=1, help="Images a step.", rich_help_panel=_TRAINING)]
Head = Annotated[
    Literal["auto", "plain", "patch"],
    Option(help="patch gives heat maps; plain exports anywhere.", rich_help_panel=_TRAINING),
]
Blocks = Annotated[
    int | None, Option(min=1, help="Keep only the first blocks.", rich_help_panel=_TRAINING)
]
Unfreeze = Annotated[
    Literal["none", "upper", "all"],
    Option(help="The last stage of unfreezing.", rich_help_panel=_TRAINING),
]
Augment = Annotated[
    Literal["auto", "none", "heavy"],
    Option(help="heavy is DeiT's, and can hide small defects.", rich_help_panel=_TRAINING),
]
MinRecall = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=X", help="Catch this share of a class, as in hole=0.95. Repeat for more."
    ),
]


def recalls(pairs: list[str] | None) -> dict[str, float]:
    """Read each CLASS=X of --min-recall."""
    found = {}
    for pair in pairs or ():
        match = re.fullmatch(r"(.+)=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", pair)
        if not match:
            raise InputError(f"--min-recall {pair!r} is not CLASS=X: write it like hole=0.95")
        found[match[1].strip()] = float(match[2]) / (100 if match[3] else 1)
    return found
