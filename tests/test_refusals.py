"""Help, and the refusal of a wrong argument, come without the wait for torch."""

import subprocess
import sys

from vitfit.cli.app import PANELS

# MODEL is a bundle without a graph, so that every command would need torch to go on.
REFUSALS = {
    "fit absent DATA --group sheet -o out": "no file or folder absent",
    "fit MODEL DATA --group sheet --size 33x48 -o out": "not a multiple of patch",
    "fit MODEL DATA --group sheet --against absent -o out": "no file or folder absent",
    "fit MODEL absent.csv -o out": "absent.csv",
    "demo --time soon": "soon",
    "transfer absent -o out": "no file or folder absent",
    "transfer MODEL --size 33x48 -o out": "not a multiple of patch",
    "transfer MODEL --size 32x48 --patch 5 -o out": "not a multiple of patch 5",
    "transfer MODEL --mean grey -o out": "not a list of numbers",
    "transfer MODEL --images absent.jpg -o out": "absent.jpg",
    "transfer MODEL -o MODEL": "--overwrite",
    "train MODEL absent.csv -o out": "absent.csv",
    "train MODEL DATA --group sheet --size 33 -o out": "not a multiple of patch",
    "train MODEL DATA --group sheet --teacher absent -o out": "no file or folder absent",
    "pretrain MODEL IMAGES --method mae --size big -o out": "not a size",
    "pretrain absent IMAGES --method mae -o out": "no file or folder absent",
    "optimize absent --images IMAGES -o out": "no file or folder absent",
    "optimize MODEL -o out": "--images",
    "export absent --to onnx -o out": "no file or folder absent",
    "export MODEL --to timm --layers 1 -o out": "--layers",
    "inspect runs/absent.pth": "no file or folder runs/absent.pth",
    "eval absent --data DATA --group sheet": "no file or folder absent",
    "eval MODEL absent --data DATA --group sheet": "no file or folder absent",
    "eval MODEL --data DATA --group sheet --slice absent": "absent",
    "bench MODEL --images IMAGES --time soon": "soon",
    "bench MODEL --images absent.jpg": "absent.jpg",
    "audit MODEL --reference IMAGES --images IMAGES -o sheet.doc": ".jpg or .png",
    "audit MODEL --reference IMAGES --images absent": "absent",
    "gate MODEL --against absent --data DATA --group sheet": "no file or folder absent",
    "gate MODEL --against MODEL --data DATA --group sheet --slice absent": "absent",
    "release promote absent": "absent",
    "predict absent IMAGES": "no file or folder absent",
    "serve absent --port 0": "no file or folder absent",
    "embed MODEL IMAGES -o vectors.txt": ".npz",
    "embed MODEL IMAGES --size 33 -o vectors.npz": "not a multiple of patch",
    "embed MODEL absent -o vectors.npz": "absent",
    "segment MODEL IMAGES --patches 2 -o out": "--patches",
    "segment MODEL absent -o out": "absent",
    "segment absent IMAGES -o out": "no file or folder absent",
    "cost MODEL --size 33 --measure": "not a multiple of patch",
    "tokens --size 64 --for nobody": "nobody",
}
IN_TURN = """
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from vitfit.cli.app import run

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch" and sys._getframe(2).f_code.co_name != "find_spec":
            raise SystemExit("imported torch")

sys.meta_path.insert(0, NoTorch())
for line in sys.stdin.read().splitlines():
    with redirect_stdout(said := StringIO()), redirect_stderr(said):
        try:
            run(line.split("\\t"))
        except SystemExit as stop:
            status = stop.code
    print(status, ascii(said.getvalue()))
"""


def answers(lines, folder, **names):
    """Each command's status and output, from one process in which torch cannot be imported."""
    given = ["\t".join(str(names.get(word, word)) for word in line.split()) for line in lines]
    done = subprocess.run(
        [sys.executable, "-c", IN_TURN],
        input="\n".join(given),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(lines, done.stdout.splitlines(), strict=True))


def test_help_needs_no_torch(tmp_path):
    commands = [name for names in PANELS.values() for name in names]
    lines = ["--help", "--version", *(f"{name} --help" for name in commands)]
    said = answers(lines, tmp_path)
    assert {line: text for line, text in said.items() if not text.startswith("0 ")} == {}
    assert "vitfit 0." in said["--version"]


def test_refusals_need_no_torch(tmp_path, pretrained, marks):
    assert {line.split()[0] for line in REFUSALS} == {n for each in PANELS.values() for n in each}
    said = answers(REFUSALS, tmp_path, MODEL=pretrained, DATA=marks, IMAGES=marks.parent / "images")
    wrong = {
        line: text
        for line, text in said.items()
        if not (text.startswith("2 ") and REFUSALS[line] in text)
    }
    assert wrong == {}
    assert not any(tmp_path.iterdir())
