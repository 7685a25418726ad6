"""`vitfit transfer`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from vitfit.cli import described, options
from vitfit.cli.output import print_json, print_line, print_table, showing_progress

if TYPE_CHECKING:
    from vitfit.adaptation.repair import Findings
    from vitfit.commands.transfer import Transfer
    from vitfit.contract import Contract


def transfer(
    model: options.Model,
    output: options.Output,
    size: Annotated[
        str | None, Option(metavar="HxW", help="The new size, such as 640x256 or 384.")
    ] = None,
    images: Annotated[
        list[Path] | None,
        Option(
            "--images",
            metavar="IMAGES",
            help="Unlabelled images on which to measure and repair: files or folders.",
        ),
    ] = None,
    patch: Annotated[str | None, Option(metavar="P", help="A new patch size.")] = None,
    channels: Annotated[
        int | None, Option(metavar="N", help="1 for grey, 4 or more for bands.")
    ] = None,
    channel_order: Annotated[
        Literal["rgb", "bgr", "grey", "bands"] | None, Option(help="What the channels are.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="A,B|FILE.txt", help="New classes. Known ones keep their rows.")
    ] = None,
    method: Annotated[
        Literal["auto", "timm", "transformers", "torchvision"],
        Option(help="A library's name gives exactly its resize, and no repair."),
    ] = "auto",
    crop: options.Crop = None,
    steps: Annotated[
        int | None, Option(min=0, metavar="N", help="More or less repair than the default.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="DURATION", help="Cut the repair short to fit, such as 2m.")
    ] = None,
    arch: described.Arch = None,
    from_size: described.FromSize = None,
    mean: described.Mean = None,
    std: described.Std = None,
    from_labels: described.FromLabels = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Move a model to another size, patch, channels or classes, and repair what that costs.

    For a model that states its own normalisation, --mean and --std give it a new one.
    """
    from vitfit.commands.transfer import transfer

    with showing_progress():
        result = transfer(
            model,
            output,
            size=size,
            patch=patch,
            channels=channels,
            channel_order=channel_order,
            labels=labels,
            images=images,
            method=method,
            crop=crop,
            steps=steps,
            time=time,
            arch=arch,
            from_size=from_size,
            mean=mean,
            std=std,
            from_labels=from_labels,
            seed=seed,
            device=device,
            overwrite=overwrite,
        )
    if json:
        extras = {"findings": result.findings, "notes": result.notes}
        print_json({"path": output, **dict(result.bundle.contract), **extras})
        return
    _print_changes(result)
    if result.findings:
        print_line()
        _print_findings(result.findings)
    print_line()
    for note in result.notes:
        print_line(note)
    print_line(f"Wrote {output}")


def _print_changes(result: "Transfer") -> None:
    def rows(contract: "Contract") -> dict[str, object]:
        grid = contract.grid
        return {
            "size": contract.size.spelled(),
            "patch": contract.patch,
            "grid": grid and f"{grid.rows} rows x {grid.columns} columns",
            "channels": f"{contract.channels} ({contract.channel_order})",
            "crop": contract.crop,
            "classes": len(contract.labels),
        }

    old, new = rows(result.source), rows(result.bundle.contract)
    print_table(["", "source", "new"], ([key, old[key], new[key]] for key in new if new[key]))


def _print_findings(findings: "Findings") -> None:
    measures = {
        "labels": ("same label", ".1%"),
        "divergence": ("KL divergence", ".3f"),
        "embedding": ("embedding cosine", ".3f"),
        "patches": ("patch cosine", ".3f"),
    }
    shown = [key for key in measures if getattr(findings.after, key) is not None]
    print_table(
        ["", *(measures[key][0] for key in shown), ""],
        (
            [
                name,
                *(format(getattr(found, key), measures[key][1]) for key in shown),
                "chosen" if name == findings.chosen else "",
            ]
            for name, found in findings.candidates.items()
        ),
        f"Agreement with the source on {findings.held_out} held-out images",
    )
