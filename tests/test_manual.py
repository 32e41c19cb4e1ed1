"""The manual's commands: all of them parse, and the README's and the rehearsal's run as they are written."""

import re
import shlex
import sys
from pathlib import Path

import click
import pytest
from disputes import AGENT
from elsewise.app.cli import main
from payments import commit, git, make_repository
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def command_lines(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if line.startswith("elsewise ")]


@pytest.mark.parametrize("line", [line for page in PAGES for line in command_lines(page)])
def test_a_command_in_the_manual_has_only_real_flags(line):
    command, words = main, shlex.split(re.sub(r"[\[\]|]", " ", line), comments=True)[1:]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    own = words[: words.index("--")] if "--" in words else words
    assert {word for word in own if word.startswith("-")} <= {flag for each in command.params for flag in each.opts}


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_readme_and_the_rehearsal_page_run_from_top_to_bottom(lab, disputes, monkeypatch):
    shop = make_repository(lab)
    git(shop, "switch", "-qc", "lower-fee")
    git(shop, "apply", "lower-fee.patch")
    commit(shop)
    git(shop, "switch", "-q", "-")
    for name in ("elsewise.toml", "billing.db"):
        (shop / name).symlink_to(lab.folder / name)
    monkeypatch.chdir(shop)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    Path("agent.py").write_text(Path(AGENT[1]).read_text().replace("sys.argv[1] if", '"I am cus_101" if not'))
    Path("experiment.toml").write_text('[configs.no-refund]\nhide_tools = ["refund"]')
    for line in [*command_lines(PAGES[0]), command_lines(ROOT / "docs" / "rehearsal.md")[0]]:
        arguments = shlex.split(line, comments=True)[1:]
        lab.run(*arguments, status=1 if arguments[0] == "rehearse" else 0)
    assert disputes.refunded == ["ch_1003"]
