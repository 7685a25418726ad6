"""The policy and the recipe of a run: what its user gives, over what its source remembers."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from vitfit.bundle import Bundle
from vitfit.data.splits import Splits
from vitfit.options import TRAINING, Option, PolicyOptions, Steps, listed, members
from vitfit.progress import log
from vitfit.release.policy import POLICY, Policy, read_policy
from vitfit.release.verdicts import remembered_policy
from vitfit.training.recipe import Augment, Head, Recipe, Unfreeze

if TYPE_CHECKING:
    from vitfit.models.model import Model


class RecipeOptions(TypedDict, total=False):
    """The choices of a training that `train` and `fit` let their user fix."""

    head: Annotated[
        Head,
        Option("patch gives heat maps; plain exports anywhere.", default="auto", panel=TRAINING),
    ]
    blocks: Annotated[int | None, Option("Keep only the first blocks.", least=1, panel=TRAINING)]
    unfreeze: Annotated[
        Unfreeze, Option("The last stage of unfreezing.", default="all", panel=TRAINING)
    ]
    augment: Annotated[
        Augment,
        Option("heavy is DeiT's, and can hide small defects.", default="auto", panel=TRAINING),
    ]
    steps: Steps


def given_policy(given: PolicyOptions, file: str | Path | None = None) -> Policy:
    flags = members(PolicyOptions, given)
    flags["slices"] = tuple(listed(flags.pop("slice"))) or None
    return read_policy(file, flags)


def inherited_policy(source: Bundle | None, splits: Splits) -> Policy:
    """The source's policy if it does the same job, as its classes show."""
    if source and set(source.contract.labels) == set(splits.train.classes):
        return remembered_policy(source)
    return Policy()


def under_policy(recipe: Recipe, policy: Policy, source: Bundle | None, splits: Splits) -> Recipe:
    """The recipe with the policy's recalls. A threshold of format 1 has none behind it."""
    old = source.contract.thresholds if source and POLICY not in source.manifest.checksums else {}
    kept = tuple(label for label in old if label not in policy.min_recall)
    recipe = replace(recipe, min_recall=policy.min_recall, kept_thresholds=kept)
    recipe.check_against(splits)
    for change in policy.looser_than(inherited_policy(source, splits)) if source else ():
        log.warning("the policy is looser than the source's (%s)", change)
    return recipe


def with_policy(model: "Model", policy: Policy) -> "Model":
    return replace(
        model, attachments={**model.attachments, POLICY: policy.model_dump_json().encode()}
    )
