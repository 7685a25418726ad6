"""Write a model, its preprocessing and its labels for timm, transformers or ONNX."""

from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.cli.output import print_line

if TYPE_CHECKING:
    from vitfit.commands.export import Export


def show(result: "Export", output: Path, to: str) -> None:
    print_line(f"Wrote {output} for images {result.contract.size.spelled()}.")
    auto_class = "AutoModelForImageClassification" if result.contract.labels else "AutoModel"
    usage = {
        "timm": f"Load it with timm.create_model({f'local-dir:{output}'!r}, pretrained=True)",
        "transformers": f"Load it with AutoImageProcessor and {auto_class}.from_pretrained",
        "onnx": f"Its input is pixels, and its outputs are {', '.join(result.outputs)}",
    }
    print_line(usage[to])
