"""What a model that is trained again takes over from the bundle that it starts from."""

from dataclasses import replace
from typing import TYPE_CHECKING

from vitfit.bundle import Bundle
from vitfit.data.splits import Splits
from vitfit.progress import log
from vitfit.release.policy import POLICY, Policy
from vitfit.release.verdicts import remembered_policy
from vitfit.training.recipe import Recipe

if TYPE_CHECKING:
    from vitfit.models.model import Model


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
