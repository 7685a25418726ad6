"""What `vitfit inspect` prints."""

from collections import Counter
from typing import Annotated

from vitfit.bundle import Manifest, Step
from vitfit.cli.output import print_json, print_line, print_table
from vitfit.commands.inspect import Inspection
from vitfit.options import Option
from vitfit.task import MULTILABEL, TASKS

_LABELS_SHOWN = 8


def show(
    result: Inspection,
    json: bool,
    tensors: Annotated[bool, Option("List every tensor's fate.")] = False,
) -> None:
    if json:
        print_json(result.as_json())
        return
    history = result.manifest.history
    print_table(["", ""], contract_rows(result.manifest), result.model)
    print_line()
    print_table(["step", "what changed", "tensors"], map(_step_row, history))
    if tensors:
        names = dict.fromkeys(name for step in history for name in step.tensors)
        print_line()
        print_table(
            ["tensor", *(step.action for step in history)],
            ([name, *(step.tensors.get(name, "") for step in history)] for name in names),
        )
    if result.digest:
        print_line()
        print_line(f"Files match their checksums: {', '.join(result.manifest.checksums)}")
    for replay in result.replays:
        print_line(
            f"Verified: the fixed image replays with {replay.engine} (off by {replay.error:.1g})"
        )


def contract_rows(manifest: Manifest) -> list[tuple[str, object]]:
    contract, prefix = manifest.contract, manifest.contract.prefix
    rows: list[tuple[str, object]] = [("size", contract.size.spelled())]
    if contract.windows:
        rows.append(("reads", contract.reading))
    if contract.patch and contract.grid:
        rows += [
            ("patch", contract.patch.spelled()),
            ("grid", f"{contract.grid.rows} rows x {contract.grid.columns} columns"),
            (
                "prefix tokens",
                f"{prefix.class_tokens} class, {prefix.distillation_tokens} distillation, "
                f"{prefix.register_tokens} register; {prefix.position_rows} with a position row",
            ),
            (
                "positions",
                contract.positions
                + (f", resized as {contract.convention} does" if contract.convention else ""),
            ),
        ]
    kept = f" {contract.crop_fraction:.3g}" if contract.crop == "center" else ""
    rows += [
        ("channels", f"{contract.channels} ({contract.channel_order})"),
        ("mean", ", ".join(f"{value:.4g}" for value in contract.mean)),
        ("std", ", ".join(f"{value:.4g}" for value in contract.std)),
        ("crop", f"{contract.crop}{kept}, {contract.resample}"),
    ]
    if manifest.head == "none":
        return [*rows, ("head", "none (a backbone)")]
    more = "; ..." if len(contract.labels) > _LABELS_SHOWN else ""
    rows += [
        ("head", f"{manifest.head}, {'trained' if manifest.head_trained else 'not trained'}"),
        (f"{len(contract.labels)} classes", "; ".join(contract.labels[:_LABELS_SHOWN]) + more),
    ]
    thresholds = contract.thresholds
    if contract.task == MULTILABEL:
        rows.append(("labels an image", "several"))
        thresholds = TASKS[MULTILABEL].decision.thresholds(contract)
    rows += [("normal class", contract.normal)] if contract.normal else []
    return rows + [(f"threshold of {name}", f"{x:.3g}") for name, x in thresholds.items()]


def _step_row(step: Step) -> tuple[str, str, str]:
    changes = [f"{step.source} at {step.revision[:10]}" if step.revision else step.source]
    for name, old, new in (
        ("grid", step.old_grid, step.new_grid),
        ("patch", step.old_patch, step.new_patch),
    ):
        if old and new and old != new:
            changes.append(f"{name} {old} to {new}")
    changes += [
        f"{name.replace('_', ' ')} {f'{value:.4g}' if isinstance(value, float) else value}"
        for name, value in step.details.items()
        if isinstance(value, str | int | float)
    ]
    fates = Counter(step.tensors.values()).most_common()
    counts = ", ".join(f"{count} {fate}" for fate, count in fates)
    return step.action, ", ".join(filter(None, changes)), counts
