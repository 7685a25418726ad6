"""`vitfit tokens`."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, print_table, printable, showing_progress

if TYPE_CHECKING:
    from vitfit.costing.bill import Charge, Uncounted

_PLAIN = "For --for tiles"
_MAX_ROWS = 100


def tokens(
    images: Annotated[
        list[Path] | None, Argument(metavar="IMAGES", help="Files or folders.")
    ] = None,
    size: Annotated[
        list[str] | None, Option(metavar="HxW...", help="Sizes to count, in place of IMAGES.")
    ] = None,
    for_: Annotated[
        list[str] | None,
        Option("--for", metavar="NAME", help="A model. Repeat for more; leave out to list all."),
    ] = None,
    detail: Annotated[
        Literal["low", "high", "original"] | None, Option(help="By default, the model's own.")
    ] = None,
    budget: Annotated[
        int | None, Option(metavar="N", help="Find the largest size that costs at most N tokens.")
    ] = None,
    context: Annotated[
        int | None, Option(metavar="N", help="Show the share of a context window of N tokens.")
    ] = None,
    price: Annotated[
        float | None, Option(metavar="MONEY", help="The price of a million input tokens.")
    ] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of rules to add or replace.")
    ] = None,
    tile: Annotated[
        int | None, Option(metavar="PX", help="A tile's side (512).", rich_help_panel=_PLAIN)
    ] = None,
    encoder: Annotated[
        str | None,
        Option(metavar="HxW", help="The size a view is read at (336).", rich_help_panel=_PLAIN),
    ] = None,
    patch: Annotated[
        str | None, Option(metavar="P", help="The encoder's patch (14).", rich_help_panel=_PLAIN)
    ] = None,
    pool: Annotated[
        int | None, Option(metavar="N", help="Merge N x N patches (1).", rich_help_panel=_PLAIN)
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write copies that fit --budget.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Count what images cost multimodal models, without decoding them."""
    from vitfit.commands.tokens import tokens as count
    from vitfit.costing.bill import Charge, Uncounted

    with showing_progress():
        lines = count(
            images or (),
            size=[*size] if size else None,
            for_=for_,
            detail=detail,
            budget=budget,
            context=context,
            price=price,
            rules=rules,
            tile=tile,
            encoder=encoder,
            patch=patch,
            pool=pool,
            output=output,
            overwrite=overwrite,
        )
    charges = [line for line in lines if isinstance(line, Charge)]
    failures = [line for line in lines if isinstance(line, Uncounted)]
    if json:
        print_json(lines)
    elif for_ and len(for_) == 1:
        _print_images(charges, fitted=budget is not None)
    else:
        _print_models(charges, fitted=budget is not None)
    if output and charges and not json:
        print_line(f"Wrote {len(charges):,} image(s) to {output}")
    _print_failures(failures)
    # In the table of all models, that one of them refuses an image is a finding, not a failure.
    if any(for_ or line.model is None for line in failures):
        raise Exit(2)


def _print_images(charges: "list[Charge]", *, fitted: bool) -> None:
    if not charges:
        return
    shown = charges
    if len(charges) > _MAX_ROWS:
        shown = sorted(charges, key=lambda line: -line.total_tokens)[:20]
    rows = [
        {"image": line.path or "", "height x width": line.original_size}
        | ({"fits at": line.size} if fitted else {})
        | _amounts([line])
        for line in shown
    ]
    if len(charges) > 1:
        rows.append({"image": f"all {len(charges):,}"} | _amounts(charges))
    first = charges[0]
    _print_rows(rows, f"{first.model}, {first.detail} detail")
    if len(shown) < len(charges):
        print_line(f"These are the {len(shown)} costliest images; --json lists all.")
    print_line(f"Rule checked on {first.checked} against {first.source}")
    if first.approximate:
        print_line("The vendor calls this count approximate.")
    if first.note:
        print_line(first.note)


def _print_models(charges: "list[Charge]", *, fitted: bool) -> None:
    by_model = defaultdict(list)
    for line in charges:
        by_model[line.model, line.detail].append(line)
    rows = [
        {"model": model, "detail": detail, "images": f"{len(lines):,}"}
        | ({"fits at (height x width)": lines[0].size} if fitted and len(lines) == 1 else {})
        | _amounts(lines)
        | {"rule checked": f"{lines[0].checked}{', approximate' * lines[0].approximate}"}
        for (model, detail), lines in by_model.items()
    ]
    if rows:
        _print_rows(rows)


def _amounts(charges: "list[Charge]") -> dict[str, object]:
    amounts: dict[str, object] = {
        "image tokens": f"{sum(line.image_tokens for line in charges):,}",
        "with markers": f"{sum(line.total_tokens for line in charges):,}",
    }
    if share := sum(line.context_share or 0 for line in charges):
        amounts["of context"] = f"{share:.2%}"
    if cost := sum(line.cost or 0 for line in charges):
        amounts["cost"] = f"{cost:,.2f}" if cost >= 1 else f"{cost:.6f}"
    return amounts


def _print_rows(rows: list[dict[str, object]], title: str | None = None) -> None:
    header = list({name: None for row in rows for name, cell in row.items() if cell})
    print_table(header, ([row.get(name, "") for name in header] for row in rows), title)


def _print_failures(failures: "list[Uncounted]") -> None:
    for line in failures:
        subject = f"{line.path or line.size} for {line.model}, {line.detail} detail: "
        print("error:", printable(subject * bool(line.model) + line.error), file=sys.stderr)
