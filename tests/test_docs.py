"""The manual's commands run, and end as it says they do."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oprun.core.declaration import RELEASES
from tests.support import ROOT, swept

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = ("oprun", "cli", "ops", "mappings", "fixtures", "examples", "scripts")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def follow(page, source_tree, *, with_sh=False):
    """Write the page's files and run its console blocks, in order, in the working folder."""
    found = re.findall(
        r"(?:^`([\w./]+)`\n\n)?^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S
    )
    assert "console" in [language for _, language, _ in found]
    for name, language, content in found:
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content)
        elif language == "console":
            for step in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", content, re.M):
                run_step(*step, source_tree)
        elif language == "sh" and with_sh:
            run_step(f"set -e; {content}", "", source_tree)


def run_step(command, shown, source_tree):
    programs = (
        f'python() {{ "{sys.executable}" "$@"; }}; oprun() {{ python -m oprun "$@"; }}; '
        'pytest() { python -m pytest -p oprun.pytest_plugin "$@"; }; '
    )
    environment = os.environ | {"PYTHONPATH": str(source_tree), "COLUMNS": "80"}
    done = subprocess.run(
        ["bash", "-c", programs + command], capture_output=True, text=True, env=environment
    )
    printed = [line.rstrip() for line in done.stdout.splitlines()]
    assert done.returncode == ("FAILED" in shown), (command, done.stdout, done.stderr)
    for line in shown.splitlines():
        assert line == "..." or line in printed, (command, done.stdout)


@pytest.mark.parametrize("page", ["README.md", *swept("docs/commands.md", "docs/ci.md")])
def test_commands_of_a_page(page, here):
    for folder in ("examples", "fixtures", *["tests"] * (page == "README.md")):
        Path(folder).symlink_to(ROOT / folder)
    follow(page, ROOT)


@pytest.mark.parametrize("measured", [*swept(False), pytest.param(True, marks=pytest.mark.peers)])
def test_adding_an_op_touches_only_its_own_folders(here, peer_python, measured):
    for release in RELEASES if measured else ():
        peer_python(release)
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    follow("docs/add-an-op.md", here, with_sh=measured)
    files = (path for path in Path().rglob("*.*") if path.is_file() and path.suffix != ".pyc")
    changed = [
        path
        for path in files
        if not (ROOT / path).exists() or (ROOT / path).read_bytes() != path.read_bytes()
    ]
    assert {path.parts[:2] for path in changed} == {
        ("ops", "shrink"),
        ("mappings", "shrink.py"),
        *[("mappings", "measured")] * measured,
        ("fixtures", "softshrink"),
    }


def test_the_python_example():
    example = "\n".join(blocks((ROOT / "docs/ci.md").read_text(), "python"))
    assert subprocess.run([sys.executable, "-c", example], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/*/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page not in PAGES[1:] or f"(docs/{page.name})" in PAGES[0].read_text()
