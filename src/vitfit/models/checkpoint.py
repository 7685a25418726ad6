"""What each checkpoint format is read into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.models.architecture import Architecture, Tensors

# Buffers that are worked out again from the grid, and a token that only pretraining uses.
_NOT_NEEDED = ("relative_position_index", "attn_mask", "position_ids", "mask_token")


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    tensors: Tensors
    """Under timm's names."""
    preprocessing: dict[str, Any]
    """Fields of the contract: at least `size`, `mean` and `std`."""
    labels: Sequence[str] = ()
    """None of them makes a backbone, whose last layer, if it has one, is a projection."""
    left_out: Sequence[str] = ()
    """Tensors of parts that are known not to belong to the image model, such as a decoder."""
    run_at: Size | None = None
    """The size to which its library resizes the position embedding at every pass, if it does."""

    def restated(self, size: Size | None, labels: Sequence[str] | None) -> Self:
        """The checkpoint at the size, and with the names, that its user gives."""
        architecture, preprocessing = self.architecture, self.preprocessing
        if size:
            preprocessing = preprocessing | {"size": size}
            if "img_size" in architecture.args:
                architecture = architecture.with_args(img_size=size)
        if labels:
            architecture = architecture.with_args(num_classes=len(labels))
        return replace(
            self,
            run_at=None if size else self.run_at,
            architecture=architecture,
            preprocessing=preprocessing,
            labels=labels or self.labels,
        )

    def tidied(self) -> Self:
        """Without the tensors that no model needs, and with a name of its own for each class."""
        spare = [name for name in self.tensors if name.endswith(_NOT_NEEDED)]
        tensors = {name: tensor for name, tensor in self.tensors.items() if name not in spare}
        if "reg_token" in tensors and "pos_embed" in tensors and "cls_token" in tensors:
            table, wanted = tensors["pos_embed"], self.architecture.skeleton().pos_embed
            if wanted is not None and table.shape[1] == wanted.shape[1] + 1:
                # DINOv2 with registers has a row for its class token alone, which timm adds in.
                tensors["cls_token"] = tensors["cls_token"].float() + table[:, :1]
                tensors["pos_embed"] = table[:, 1:]
        if self.labels and len(self.labels) != self.architecture.args["num_classes"]:
            classes = self.architecture.args["num_classes"]
            raise InputError(f"the config names {len(self.labels)} classes for a head of {classes}")
        # ImageNet itself calls both a bird and a machine "crane".
        labels: dict[str, None] = {}
        for index, label in enumerate(map(str, self.labels)):
            labels[f"{label} ({index})" if label in labels else label] = None
        return replace(self, tensors=tensors, labels=[*labels], left_out=[*self.left_out, *spare])


def crop_fraction(kept: int, scaled: int) -> float:
    """The fraction from which `scaled` comes back as kept / fraction, rounded down."""
    fraction = min(kept / scaled, 1.0)
    return math.nextafter(fraction, 0) if math.floor(kept / fraction) < scaled else fraction
