"""What `vitfit export` prints."""

from pathlib import Path

from vitfit.cli.output import print_line
from vitfit.commands.export import Export


def show(result: Export, output: Path, to: str) -> None:
    print_line(f"Wrote {output} for images {result.contract.size.spelled()}.")
    auto_class = "AutoModelForImageClassification" if result.contract.labels else "AutoModel"
    usage = {
        "timm": f"Load it with timm.create_model({f'local-dir:{output}'!r}, pretrained=True)",
        "transformers": f"Load it with AutoImageProcessor and {auto_class}.from_pretrained",
        "onnx": f"Its input is pixels, and its outputs are {', '.join(result.outputs)}",
    }
    print_line(usage[to])
