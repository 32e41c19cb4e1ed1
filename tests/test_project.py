"""The layout's rules, and that the manual matches the product."""

import ast
import re
import tomllib

import click
import pytest
from elsewise.app.cli import main
from elsewise.experiments.loading import parse_experiment
from elsewise.experiments.rehearsal.scenarios import Script
from elsewise.policies.loading import parse_config
from elsewise.policies.tables import Table
from elsewise.policies.toml_files import validated
from support import ROOT

LAYERS = ["recordings", "policies", "emulator", "proxy", "experiments", "app"]
SOURCES = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_each_folder_imports_only_from_those_above_it():
    for path in SOURCES:
        package = path.relative_to(ROOT).parent.parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > len(package):
                target = (node.module or node.names[0].name).split(".")[0]
                assert LAYERS.index(target) <= LAYERS.index(package[0]), f"{path} imports {target}"
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.match(r"(from|import) elsewise\b", ast.unparse(node)), f"{path} must import relatively"


def test_only_egress_has_an_http_client_and_only_the_policy_makes_permits():
    def users(text):
        return [path.name for path in SOURCES if text in path.read_text()]

    assert (users("ClientSession("), users("Permit(")) == (["egress.py"], ["policy.py"])


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {
        "elsewise",
        *(".".join(["elsewise", *path.relative_to(ROOT).parent.parts]) for path in SOURCES),
    }


def commands(group=main):
    for command in group.commands.values():
        yield from commands(command) if isinstance(command, click.Group) else [command]


@pytest.mark.parametrize("command", list(commands()), ids=lambda command: command.name)
def test_every_command_takes_the_common_flags_and_is_in_the_manual(command):
    flags = [max(each.opts, key=len) for each in command.params if isinstance(each, click.Option) and not each.hidden]
    assert {"--config", "--store", "--json"} <= set(flags)
    assert [word for word in [f" {command.name}", *flags] if word not in MANUAL] == []


def test_every_configuration_key_is_in_the_manual():
    tables = [each for table in Table.__subclasses__() for each in (table, *table.__subclasses__())]
    keys = {field.alias or name for table in tables for name, field in table.model_fields.items()}
    assert [key for key in keys if not re.search(rf"[`\[]{key}\b", MANUAL)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_load_and_its_links_lead_somewhere(page):
    text = page.read_text()
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        if example.startswith("# experiment"):
            assert parse_experiment(tomllib.loads(example) | {"tasks_file": None}, page).configurations
        elif example.startswith("# scenarios"):
            assert validated(Script, tomllib.loads(example), page).scenarios
        else:
            assert parse_config(example, {}).upstreams
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
