"""A model that is ready to learn from windows, and what reading a frame will cost it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from vitfit.data.dataset import Dataset
from vitfit.models.assembly import PATCH_HEAD
from vitfit.models.model import Model
from vitfit.models.surgery import with_head
from vitfit.task import task_name_for
from vitfit.training.windows.guesses import Guessed
from vitfit.training.windows.scale import frame_cost

_FIRST_EVIDENCE = -3.0


@dataclass(frozen=True)
class WindowPlan:
    model: Model
    """With the scale in its contract."""
    seconds_each: float
    """The time of one window's forward pass."""
    views: float
    read: float
    """The mean number of windows in a frame, and of those that a first look is likely to pass."""
    frames_read: int
    """How many frames the whole job reads once the model has learned."""
    guesses: Mapping[str, list[Guessed]]
    """By path, for defective images that have no marks."""

    @property
    def seconds_a_frame(self) -> float:
        return self.seconds_each * frame_cost(self.views, self.read)

    def overrun(self, read: float) -> float:
        """The seconds that the job takes beyond the plan, if the encoder reads so many windows."""
        return max(read - self.read, 0) * self.seconds_each * self.frames_read


def with_defect_head(model: Model, dataset: Dataset) -> Model:
    """A new patch head, in which the normal class has no evidence and every defect little."""
    model = with_head(model, "patch", dataset.classes)
    tensors, normal = model.tensors(), dataset.normal if dataset.normal in dataset.classes else None
    tensors[f"{PATCH_HEAD}.bias"].fill_(_FIRST_EVIDENCE)
    for part in ("weight", "bias") if normal else ():
        tensors[f"{PATCH_HEAD}.{part}"][dataset.classes.index(normal or "")] = 0
    contract = model.contract.changed(normal=normal, task=task_name_for(dataset))
    return replace(model, contract=contract)
