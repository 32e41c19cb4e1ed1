"""The commands that show what can be answered without a recording, and how well."""

import os
from typing import TYPE_CHECKING, Any

import click

from ..terminal import print_json, say
from . import options

if TYPE_CHECKING:
    from ...policies.config.schema import Config

_NOTHING_KNOWN = "The family {!r} has no real tool calls. Record some, or pass --family."


@click.command()
@options.family
@click.option(
    "--source",
    "sources",
    multiple=True,
    type=click.Choice(["function", "borrowed", "simulated", "derived", "emulated"]),
    help="Try these, in order, in place of each tool's own. Only `emulated` asks a model. Repeatable.",
)
@click.option("--tool", "tools", multiple=True, metavar="GLOB", help="Only these tools' calls. Repeatable.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Stop after this many calls.")
@options.configured
def backtest(config: "Config", as_json: bool, **choices: Any) -> None:
    """Measure how often unrecorded calls are answered right.

    Hides real sessions in turn, answers their calls from the others, and compares. Nothing goes live.
    """
    from ...experiments.trust import backtest as testing
    from ...policies.catalog import Catalog
    from ...proxy.server import run_async
    from ..reports.emulation import backtest_text, backtest_view

    with options.existing_store(config) as store:
        result = run_async(testing.backtest(store, Catalog(config), testing.BacktestPlan(**choices), os.environ))
        view = backtest_view(result, store)
    if as_json:
        print_json(view)
    else:
        say(backtest_text(view))


@click.command()
@options.family
@options.configured
def rules(config: "Config", as_json: bool, family: str) -> None:
    """Print the rules that `derived` learns from real calls."""
    from ...emulator.library import Library
    from ...policies.catalog import Catalog
    from ..reports.programs import rules_text
    from ..views.programs import rules_view
    from ..views.world import knowledge_of

    with options.existing_store(config):
        view = rules_view(knowledge_of(Library(Catalog(config)), family))
    if as_json:
        print_json(view)
    else:
        say(rules_text(view) or _NOTHING_KNOWN.format(family))


@click.command()
@options.family
@options.configured
def world(config: "Config", as_json: bool, family: str) -> None:
    """Show what is known of the recorded systems, and what would help most."""
    from ...emulator.library import Library
    from ...policies.catalog import Catalog
    from ..reports.world import world_text
    from ..views.world import knowledge_of, world_view

    with options.existing_store(config) as store:
        catalog = Catalog(config)
        view = world_view(store, catalog, knowledge_of(Library(catalog), family), family)
    if as_json:
        print_json(view)
    else:
        say(world_text(view) if view.sessions else _NOTHING_KNOWN.format(family))
