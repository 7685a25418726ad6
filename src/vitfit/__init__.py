"""Fit a pretrained vision transformer to your images, resolution and latency budget.

Names load on first use, so that importing vitfit does not import torch.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vitfit import release as release
    from vitfit.commands.audit import audit as audit
    from vitfit.commands.bench import bench as bench
    from vitfit.commands.cost import cost as cost
    from vitfit.commands.demo import demo as demo
    from vitfit.commands.embed import embed as embed
    from vitfit.commands.eval import eval as eval
    from vitfit.commands.export import export as export
    from vitfit.commands.fit import fit as fit
    from vitfit.commands.gate import gate as gate
    from vitfit.commands.inspect import inspect as inspect
    from vitfit.commands.load import load as load
    from vitfit.commands.optimize import optimize as optimize
    from vitfit.commands.predict import predict as predict
    from vitfit.commands.pretrain import pretrain as pretrain
    from vitfit.commands.segment import segment as segment
    from vitfit.commands.serve import serve as serve
    from vitfit.commands.tokens import tokens as tokens
    from vitfit.commands.train import train as train
    from vitfit.commands.transfer import transfer as transfer
    from vitfit.workflows.predictor import Predictor as Predictor

from vitfit.errors import InputError as InputError

_COMMANDS = [module.name for module in iter_modules([f"{__path__[0]}/commands"])]
__all__ = ["InputError", "Predictor", "release", *_COMMANDS]


def __getattr__(name: str) -> Any:
    if name == "release":
        return import_module("vitfit.release")
    if name == "Predictor":
        return import_module("vitfit.workflows.predictor").Predictor
    if name in _COMMANDS:
        return getattr(import_module(f"vitfit.commands.{name}"), name)
    raise AttributeError(f"module 'vitfit' has no attribute {name!r}")
