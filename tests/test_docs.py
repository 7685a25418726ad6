import re
import shlex
from pathlib import Path

import pytest
import typer

from tests.marks import draw_marks
from vitfit.cli.app import PANELS, app
from vitfit.compression import search

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(text):
    """The arguments of each vitfit command in a page's code blocks, fenced or indented."""
    fenced = re.findall(r"```\w*\n(.*?)```", text, re.DOTALL)
    indented = re.findall(
        r"^    (vitfit .*)", re.sub(r"\\\n", " ", re.sub(r"(?s)```.*?```", "", text)), re.M
    )
    for line in [*"\n".join(fenced).replace("\\\n", " ").splitlines(), *indented]:
        if match := re.match(r"(?:torchrun .*-m |\S*/)?vitfit ([^|>]*)", line):
            yield shlex.split(match[1], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    text, root = page.read_text(), typer.main.get_command(app)
    for arguments in commands_in(text):
        command = root
        while hasattr(command, "get_command"):
            name, *arguments = arguments
            command = command.get_command(None, name)
        command.make_context(name, arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_names_every_command():
    index = (ROOT / "docs" / "commands.md").read_text()
    assert all(f"`{name}`" in index for names in PANELS.values() for name in names)


def test_the_tutorial_runs(cli, pretrained, tmp_path, monkeypatch):
    draw_marks(tmp_path, objects=30, size=(128, 192), side=8)
    draw_marks(tmp_path, objects=40, size=(128, 192), side=8, seed=1, name="test.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "SHARES", (1.0,))
    text = (ROOT / "docs" / "tutorial.md").read_text()
    in_miniature = {
        r"(timm|google)/\S+": str(pretrained),
        "320x192": "48x32 --steps 0",
        "tokens screenshots": "tokens images",
        "640x256": "128x192",
        "--group receipt": "--group sheet",
        r"--time \w+": "--steps 4",
        "80ms": "2s",
        "--margin 5": "--margin 25",
    }
    for written, stand_in in in_miniature.items():
        text = re.sub(written, stand_in, text)
    ran = [(words, cli(*words)) for words in commands_in(text) if words[0] != "serve"]
    assert len(ran) > 10
    assert [(words, done.err) for words, done in ran if done.status] == []
    assert [entry["live"] for entry in cli("release", "list", "--json").json] == [True, False]
