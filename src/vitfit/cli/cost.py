"""What `vitfit cost` prints."""

from vitfit.cli.output import print_line, print_table
from vitfit.commands.cost import Cost


def show(costs: list[Cost], model: str | None) -> None:
    first = costs[0]
    columns = [
        ("pixels", "pixels", 1, ",.0f"),
        ("tokens", "tokens", 1, ",.0f"),
        ("attention pairs", "attention_pairs", 1, ",.0f"),
        ("GFLOPs", "flops", 1e9, ",.2f"),
        ("attention MB", "attention_bytes", 1e6, ",.2f"),
        *([("latency ms", "latency_ms", 1, ",.1f")] if first.engine else []),
    ]

    def cell(each: Cost, field: str, unit: float, form: str) -> str:
        ratio = each.ratios[field]
        against = "" if each is first else f" ({ratio:,.{2 if ratio < 100 else 1}f}x)"
        return f"{getattr(each, field) / unit:{form}}{against}"

    print_table(
        ["height x width", "rows x columns", *(column[0] for column in columns)],
        (
            [each.size, each.grid, *(cell(each, *column[1:]) for column in columns)]
            for each in costs
        ),
        f"{model or 'ViT-B'}: patch {first.patch}, "
        + (
            f"windows of {first.window}"
            if first.window
            else f"{first.prefix_tokens} prefix token(s)"
        ),
    )
    print_line("Pairs are for one head of the first block; memory is one block's float32 scores.")
    if first.engine:
        print_line(f"Latency is the median for one image, model only, with {first.engine}.")
