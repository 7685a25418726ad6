"""How each cost grows with the pixels, as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from vitfit import staging
from vitfit.errors import InputError
from vitfit.geometry import Size

# Memory is left out: it grows exactly as the pairs do.
_CURVES = {
    "attention_pairs": ("attention pairs", "o"),
    "latency_ms": ("measured latency", "D"),
    "flops": ("FLOPs", "s"),
    "tokens": ("tokens", "^"),
}


def check_plot(file: Path, *, overwrite: bool) -> None:
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{file} names no format for a plot: end it in .png, .svg or .pdf")
    staging.reserve(file, overwrite=overwrite)


def write_plot(
    file: Path,
    title: str,
    sizes: Sequence[Size],
    ratios: Sequence[Mapping[str, float]],
    *,
    overwrite: bool,
) -> None:
    """Draw each size's ratios to the first, on logarithmic axes."""
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    ordered = sorted(ratios, key=lambda each: each["pixels"])
    for name, (label, marker) in _CURVES.items():
        if name in ordered[0]:
            values = [each[name] for each in ordered]
            label = f"{label}: up to {max(values):,.1f}x"
            axes.loglog([each["pixels"] for each in ordered], values, marker=marker, label=label)
    axes.minorticks_off()
    axes.set_xticks([each["pixels"] for each in ratios], map(str, sizes), rotation=90)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("height x width, placed by number of pixels")
    axes.set_ylabel(f"against {sizes[0]}")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    with staging.staged(file, overwrite=overwrite) as path:
        figure.savefig(path, dpi=130)
