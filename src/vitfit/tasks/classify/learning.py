"""Cross-entropy under a softmax."""

from torch import Tensor
from torch.nn import functional

from vitfit.contract import Contract

EXCLUSIVE = True


def beliefs(logits: Tensor, contract: Contract) -> Tensor:
    return logits.float().softmax(dim=1)


def hard_beliefs(logits: Tensor, contract: Contract) -> Tensor:
    return certain(logits.argmax(dim=1), logits.shape[1])


def certain(targets: Tensor, classes: int) -> Tensor:
    return functional.one_hot(targets, classes).float()


def loss(logits: Tensor, beliefs: Tensor, contract: Contract) -> Tensor:
    return functional.cross_entropy(logits.float(), beliefs)
