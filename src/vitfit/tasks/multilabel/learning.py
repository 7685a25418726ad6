"""Binary cross-entropy on each label's log-odds."""

from torch import Tensor
from torch.nn import functional

from vitfit.contract import Contract
from vitfit.tasks.multilabel.decision import own_columns

EXCLUSIVE = False


def beliefs(logits: Tensor, contract: Contract) -> Tensor:
    odds = _odds(logits, contract)
    if contract.normal is not None:
        strongest = odds[:, own_columns(contract)].amax(dim=1)
        odds[:, contract.labels.index(contract.normal)] = -strongest
    return odds.sigmoid()


def hard_beliefs(logits: Tensor, contract: Contract) -> Tensor:
    return (beliefs(logits, contract) > 0.5).float()


def certain(targets: Tensor, classes: int) -> Tensor:
    return targets.float()


def loss(logits: Tensor, beliefs: Tensor, contract: Contract) -> Tensor:
    """Summed over the labels, so that each gets as large a gradient as under a softmax."""
    losses = functional.binary_cross_entropy_with_logits(
        _odds(logits, contract), beliefs, reduction="none"
    )
    return losses[:, own_columns(contract)].sum(dim=1).mean()


def _odds(logits: Tensor, contract: Contract) -> Tensor:
    logits = logits.float()
    if contract.normal is None:
        return logits
    return logits - logits[:, [contract.labels.index(contract.normal)]]
