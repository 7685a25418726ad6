"""`export`: a model that another library loads without vitfit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Unpack

from vitfit import bundle, options, staging
from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.options import Option
from vitfit.progress import task
from vitfit.workflows.described import BareWeights, load_described
from vitfit.workflows.opening import as_bundle

Library = Literal["timm", "transformers", "onnx"]
CONTRACT_FILE = "vitfit-contract.json"


@dataclass(frozen=True)
class Export:
    path: Path
    to: Library
    contract: Contract
    outputs: tuple[str, ...] = ()
    """The names of an ONNX graph's outputs."""


def _block_numbers(text: str) -> list[int]:
    if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*)*", text):
        raise InputError(f"--layers {text} is not a list of block numbers, such as 2,5,11")
    return [int(layer) for layer in text.split(",")]


@options.command
def export(
    model: options.Model,
    output: options.Output,
    *,
    to: Annotated[Library, Option("The library that will load it.")],
    layers: Annotated[
        Sequence[int] | None,
        Option("Give these blocks' feature maps (ONNX only).", "2,5,11", parse=_block_numbers),
    ] = None,
    overwrite: options.Overwrite = False,
    **described: Unpack[BareWeights],
) -> Export:
    """Write a folder or, for an output named *.onnx, one file that carries its contract.

    `layers` makes an ONNX graph of those blocks' feature maps.
    """
    output = Path(output)
    if layers and to != "onnx":
        raise InputError(f"--layers is for --to onnx: {to} gives feature maps by itself")
    marker = None if to == "onnx" and output.suffix == ".onnx" else CONTRACT_FILE
    if bundle.is_bundle(output.parent) and output.name == bundle.GRAPH:
        raise InputError(f"{output} would be part of a bundle: choose another output")
    staging.reserve(output, overwrite=overwrite, marker=marker, inputs=[model])
    source = as_bundle(model)
    loaded = load_described(source or model, described).looking(None)
    served = source.read(bundle.GRAPH) if source and source.graph else None
    from vitfit.workflows.export import note_what_stays_behind, write_for_library, write_graph

    note_what_stays_behind(loaded, optimised=bool(served) and to != "onnx")
    contract, outputs = loaded.contract, tuple[str, ...]()
    with task("Exporting"), staging.staged(output, overwrite=overwrite, marker=marker) as path:
        if to == "onnx":
            outputs = write_graph(loaded, served, layers, path)
        else:
            contract = write_for_library(loaded, to, path)
        if marker:
            (path / marker).write_text(contract.model_dump_json(indent=1), encoding="utf-8")
    return Export(output, to, contract, outputs)
