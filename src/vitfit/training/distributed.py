"""The processes that share a run: one, or several under `torchrun`, joined through Accelerate."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from vitfit.errors import InputError
from vitfit.models.devices import torch_device
from vitfit.runtime import Device

T = TypeVar("T")


class Distributed:
    def __init__(self, device: Device = "auto") -> None:
        self.kind = device
        self.device: torch.device = torch_device(device)
        self.size = int(os.environ.get("WORLD_SIZE", "1"))
        self.rank = 0
        if self.size > 1:
            _check_a_gpu_each(self.device)
            from accelerate import Accelerator, DistributedDataParallelKwargs

            # Which tensors a step reaches depends on the objective, as with a mask token.
            options = DistributedDataParallelKwargs(find_unused_parameters=True)
            # The loop sets the precision, whatever a saved Accelerate configuration asks for.
            self._accelerator = Accelerator(
                cpu=self.device.type == "cpu",
                mixed_precision="no",
                dynamo_backend="no",
                kwargs_handlers=[options],
            )
            atexit.unregister(_destroy_group)
            atexit.register(_destroy_group)
            self.rank = self._accelerator.process_index
            self.device = self._accelerator.device

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def synchronised(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        if self.size == 1:
            return module
        self._accelerator.free_memory()
        wrapped: nn.Module = self._accelerator.prepare_model(module)
        return wrapped

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        if self.size == 1:
            return [value]
        from accelerate.utils import gather_object

        values: list[T] = gather_object([value])
        return values

    def agree(self, value: T) -> T:
        """The leader's value. Anything read from a clock must pass through here."""
        return self.gather(value)[0]

    def lead(self, work: Callable[[], T]) -> T:
        """Do `work` in the leader alone, and give every process its result or its refusal."""
        result: Any = None
        if self.leads:
            try:
                result = work()
            except InputError as error:
                result = error
        result = self.agree(result)
        if isinstance(result, InputError):
            raise result
        return result  # type: ignore[no-any-return]


def _check_a_gpu_each(device: torch.device) -> None:
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if device.type == "cuda" and processes > (gpus := torch.cuda.device_count()):
        raise InputError(
            f"{processes} processes cannot share {gpus} GPU(s): start at most {gpus} on this "
            "machine, or use --device cpu"
        )


def _destroy_group() -> None:
    """Left to the interpreter's own exit, gloo's threads can abort the process."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
