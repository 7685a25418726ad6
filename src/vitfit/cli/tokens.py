"""What `vitfit tokens` prints."""

from collections import defaultdict
from pathlib import Path

from typer import Exit

from vitfit.cli.output import (
    print_error,
    print_json,
    print_line,
    print_table,
)
from vitfit.costing.bill import Charge, Uncounted

_MAX_ROWS = 100


def show(
    lines: list[Charge | Uncounted],
    for_: list[str] | None,
    budget: int | None,
    output: Path | None,
    json: bool,
) -> None:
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
    for line in failures:
        subject = f"{line.path or line.size} for {line.model}, {line.detail} detail: "
        print_error(subject * bool(line.model) + line.error)
    # In the table of all models, that one of them refuses an image is a finding, not a failure.
    if any(for_ or line.model is None for line in failures):
        raise Exit(2)


def _print_images(charges: list[Charge], *, fitted: bool) -> None:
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


def _print_models(charges: list[Charge], *, fitted: bool) -> None:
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


def _amounts(charges: list[Charge]) -> dict[str, object]:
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
