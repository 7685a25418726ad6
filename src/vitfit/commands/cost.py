"""What a vision transformer's work comes to at each size."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from vitfit import options
from vitfit.costing.arithmetic import VIT_BASE, work
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size, SizeLike, grid_of, parse_size
from vitfit.options import Argument, Option
from vitfit.workflows.model_shape import read_shape


@dataclass(frozen=True, kw_only=True)
class Cost:
    """One size. `vitfit.costing.arithmetic.Work` says what each count covers."""

    size: Size
    patch: Size
    grid: Grid
    prefix_tokens: int
    window: Size | None
    """Of Swin's first stage."""
    pixels: int
    tokens: int
    attention_pairs: int
    flops: int
    attention_flops: int
    attention_bytes: int
    latency_ms: float | None = None
    engine: str | None
    """What the latency was measured on."""
    ratios: dict[str, float]
    """Each count, and the latency, over that of the first size."""


def _split(words: list[str]) -> list[str]:
    return [size for word in words for size in word.split(",") if size]


@options.command
def cost(
    model: Annotated[
        str | Path | None,
        Argument(f"{options.MODEL.help} By default, ViT-B/16.", "MODEL", typed=str),
    ] = None,
    *,
    size: Annotated[
        SizeLike | list[SizeLike] | None,
        Option("One or more, as in --size 224 384 640x256.", "HxW...", several=True, parse=_split),
    ] = None,
    patch: Annotated[SizeLike | None, Option("A patch size other than the model's.", "P")] = None,
    measure: Annotated[bool, Option("Also time the model on this machine.")] = False,
    plot: Annotated[
        str | Path | None, Option("Draw the ratios in a .png, .svg or .pdf file.", "FILE")
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> list[Cost]:
    """The cost of `model`, or of ViT-B/16, at a size or a list of sizes; by default at its own.

    Only `measure`, which times the model here, imports torch. `plot` names a picture to write.
    """
    shape = VIT_BASE if model is None else read_shape(model)
    if patch is not None:
        shape = replace(shape, patch=parse_size(patch))
    given = size if isinstance(size, list) else [shape.size if size is None else size]
    sizes = [parse_size(each) for each in given]
    if not sizes:
        raise InputError("no sizes were given: name one, such as 224 or 640x256")
    counts = [work(shape, each)._asdict() for each in sizes]
    if plot is not None:
        from vitfit.costing.plot import check_plot, write_plot

        check_plot(Path(plot), overwrite=overwrite)
    engine = None
    if measure:
        from vitfit.workflows.size_latency import time_sizes

        engine, latencies = time_sizes(model, shape, sizes, device)
        counts = [each | {"latency_ms": ms} for each, ms in zip(counts, latencies, strict=True)]
    costs = [
        Cost(
            size=each,
            patch=shape.patch,
            grid=grid_of(each, shape.patch),
            prefix_tokens=shape.prefix_tokens,
            window=shape.stages[0].window,
            engine=engine,
            ratios={name: value / counts[0][name] for name, value in count.items()},
            **count,
        )
        for each, count in zip(sizes, counts, strict=True)
    ]
    if plot is not None:
        title = "ViT-B" if model is None else str(model)
        write_plot(Path(plot), title, sizes, [each.ratios for each in costs], overwrite=overwrite)
    return costs
