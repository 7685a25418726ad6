"""`vitfit cost`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, print_table, showing_progress

if TYPE_CHECKING:
    from vitfit.commands.cost import Cost


def cost(
    model: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            help="A bundle, a Hugging Face id or a local checkpoint. By default, ViT-B/16.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(metavar="HxW...", help="One or more, as in --size 224 384 640x256."),
    ] = None,
    patch: Annotated[
        str | None, Option(metavar="P", help="A patch size other than the model's.")
    ] = None,
    measure: Annotated[
        bool, Option("--measure", help="Also time the model on this machine.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the ratios in a .png, .svg or .pdf file.")
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Count tokens, attention pairs, FLOPs and attention memory at each size."""
    from vitfit.commands.cost import cost as count

    with showing_progress():
        costs = count(
            model,
            size=[each for each in ",".join(size).split(",") if each] if size else None,
            patch=patch,
            measure=measure,
            plot=plot,
            device=device,
            overwrite=overwrite,
        )
    if json:
        print_json(costs)
    else:
        _print_costs(costs, model or "ViT-B")


def _print_costs(costs: "list[Cost]", name: str) -> None:
    first = costs[0]
    columns = [
        ("pixels", "pixels", 1, ",.0f"),
        ("tokens", "tokens", 1, ",.0f"),
        ("attention pairs", "attention_pairs", 1, ",.0f"),
        ("GFLOPs", "flops", 1e9, ",.2f"),
        ("attention MB", "attention_bytes", 1e6, ",.2f"),
        *([("latency ms", "latency_ms", 1, ",.1f")] if first.engine else []),
    ]

    def cell(each: "Cost", field: str, unit: float, form: str) -> str:
        ratio = each.ratios[field]
        against = "" if each is first else f" ({ratio:,.{2 if ratio < 100 else 1}f}x)"
        return f"{getattr(each, field) / unit:{form}}{against}"

    print_table(
        ["height x width", "rows x columns", *(column[0] for column in columns)],
        (
            [each.size, each.grid, *(cell(each, *column[1:]) for column in columns)]
            for each in costs
        ),
        f"{name}: patch {first.patch}, "
        + (
            f"windows of {first.window}"
            if first.window
            else f"{first.prefix_tokens} prefix token(s)"
        ),
    )
    print_line("Pairs are for one head of the first block; memory is one block's float32 scores.")
    if first.engine:
        print_line(f"Latency is the median for one image, model only, with {first.engine}.")
