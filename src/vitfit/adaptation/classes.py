"""Other classes, keeping what the head knows of those that stay."""

from collections import defaultdict
from collections.abc import Sequence

from vitfit.bundle import Fate
from vitfit.errors import InputError
from vitfit.models.model import Model
from vitfit.models.surgery import head_names, with_head
from vitfit.progress import log
from vitfit.task import MULTILABEL, task_of


def with_classes(model: Model, labels: Sequence[str]) -> Model:
    """A head for `labels`, in their order. It counts as trained only if every class was known."""
    if tuple(labels) == model.contract.labels:
        return model
    known = _rows(model.contract.labels) if model.head_trained else {}
    kept = {new: known[label] for new, label in enumerate(labels) if label in known}
    fresh = with_head(model, "plain" if model.head == "none" else model.head, labels)
    if not kept:
        return fresh
    contract = model.contract
    # With several labels, each is measured against the normal class, and still must be without it.
    zero = (
        contract.normal if contract.task == MULTILABEL and contract.normal not in labels else None
    )
    if zero and model.head == "patch":
        raise InputError(f"this model measures each label against {zero!r}: keep that class")
    old_tensors, fresh_tensors = model.tensors(), fresh.tensors()
    tensors = dict(old_tensors)
    fates: dict[str, Fate] = {}
    for name in (f"{layer}.{part}" for layer in head_names(model) for part in ("weight", "bias")):
        tensors[name] = fresh_tensors[name]
        tensors[name][[*kept]] = old_tensors[name][[*kept.values()]]
        if zero:
            tensors[name][[*kept]] -= old_tensors[name][known[zero]]
        fates[name] = "adapted"
    new = [label for index, label in enumerate(labels) if index not in kept]
    log.info("Kept the head's rows for %d of %d classes", len(kept), len(labels))
    old = task_of(contract).decision.thresholds(contract) if zero else contract.thresholds
    thresholds = {} if new else old
    return model.rebuilt(
        "classes",
        tensors,
        fates,
        details={"kept": [labels[index] for index in kept], "new": [*new]},
        architecture=fresh.architecture,
        contract=fresh.contract.changed(
            thresholds={label: value for label, value in thresholds.items() if label in labels},
            normal=contract.normal if contract.normal in labels else None,
        ),
        head_trained=not new,
    )


def _rows(labels: Sequence[str]) -> dict[str, int]:
    """Each class by its name, and by any synonym in it ("tench, Tinca tinca") that is its alone."""
    synonyms = defaultdict(set)
    for row, label in enumerate(labels):
        for synonym in label.split(","):
            synonyms[synonym.strip()].add(row)
    rows = {synonym: min(found) for synonym, found in synonyms.items() if len(found) == 1}
    return rows | {label: row for row, label in enumerate(labels)}
