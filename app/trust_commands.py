"""The commands that say how far results can be believed, and what may be done with them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options, swaps
from .terminal import print_json, say

if TYPE_CHECKING:
    from ..policies.config import Config
    from .documents import Section


def _show(view: dict[str, Any], sections: "list[Section]", as_json: bool) -> None:
    from .documents import as_text

    print_json(view) if as_json else say(as_text(sections))


@click.command()
@click.option("--family", multiple=True, help="Only this family. Repeatable.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Register the agreement that earns trust.",
)
@click.option("--full", is_flag=True, help="List every disagreement.")
@options.configured
def trust(config: "Config", as_json: bool, family: tuple[str, ...], threshold: float | None, full: bool) -> None:
    """Show how often replayed outcomes agree with real ones."""
    from ..experiments.thresholds import register
    from ..experiments.trust import trust_map
    from ..policies.catalog import Catalog
    from ..recordings.store import Store
    from .trust_reports import trust_sections

    if threshold is not None and not 0 < threshold < 1:  # NaN passes a range
        raise click.BadParameter("it must be between 0 and 1", param_hint="--threshold")
    with options.existing_store(config) if threshold is None else Store(config.store) as store:
        if threshold is not None:
            register(store, threshold)
        view = trust_map(store, Catalog(config), family)
    _show(view, trust_sections(view, full=full), as_json)


@click.command()
@click.argument("session", required=False)
@swaps.swap_options
@click.option("--family", help="Only this family's tasks.")
@click.option("--between", nargs=2, metavar="A B", help="Instead, compare two configurations' past runs.")
@click.option("--days", type=click.FloatRange(min=0), metavar="N", help="With --between: on the last N days' tasks.")
@options.configured
def predict(
    config: "Config",
    as_json: bool,
    session: str | None,
    family: str | None,
    between: tuple[str, str] | None,
    days: float | None,
    **arguments: Any,
) -> None:
    """Predict a swap's flips, cost and latency from history. Runs nothing.

    Example: elsewise predict --model gpt-4o-mini
    """
    from ..experiments import history
    from .trust_reports import prediction_sections

    changes = swaps.take_changes(arguments)
    if bool(changes) == bool(between) or (days is not None and not between):
        raise click.UsageError("Give a swap, such as --model NAME; or --between A B, with --days N if you like.")
    with options.existing_store(config) as store:
        if between:
            from ..experiments.results import window_result
            from ..proxy.server import run_async
            from .outcome_reports import outcome_sections

            view = run_async(window_result(store, config, between, family, days, os.environ))
            sections = outcome_sections(view)
        else:
            view = history.predict(
                store, history.as_stored(changes), family, store.session(session) if session else None
            )
            sections = prediction_sections(view)
    _show(view, sections, as_json)


@click.command()
@click.argument("file", required=False, type=options.FILE)
@options.window
@options.configured
def estimate(config: "Config", as_json: bool, file: Path | None, **window: Any) -> None:
    """Estimate what another policy would have earned, from logged propensities.

    FILE is a CSV with reward, propensity and target_propensity. Without it, the store's assigned sessions are used.
    """
    from ..experiments import estimating
    from ..proxy.server import run_async
    from .trust_reports import estimate_sections

    if file:
        view = estimating.estimate_file(file)
    else:
        with options.existing_store(config) as store:
            view = run_async(estimating.estimate_store(store, config, options.selection(**window), os.environ))
    _show(view, estimate_sections(view), as_json)


@click.command()
@click.argument("session")
@click.option("--outcome", help="success, failure, unsafe, incomplete, undetermined, 1 or 0.")
@click.option("--reversed/--not-reversed", default=None, help="What it did was undone later, which makes it a failure.")
@click.option("--corrected/--not-corrected", default=None, help="Its user had to correct it.")
@click.option("--tag", "tags", multiple=True, metavar="K=V", callback=options.pairs, help="Set a tag. Repeatable.")
@options.configured
def label(
    config: "Config", as_json: bool, session: str, outcome: str | None, tags: dict[str, str], **flags: Any
) -> None:
    """Attach an outcome, a reversal, a correction or a tag to a session."""
    from ..experiments.labels import attach
    from ..recordings.outcomes import OUTCOMES, read_outcome

    if outcome is not None and read_outcome(outcome) is None:
        raise click.BadParameter(f"{outcome!r} is not 1, 0 or one of: {', '.join(OUTCOMES)}", param_hint="--outcome")
    if outcome is None and not tags and set(flags.values()) == {None}:
        raise click.UsageError("Give --outcome, --reversed, --corrected or --tag.")
    with options.existing_store(config) as store:
        given = attach(
            store, config, store.session(session), outcome=outcome and read_outcome(outcome), tags=tags or None, **flags
        )
    print_json({"session": session, **given}) if as_json else say(f"Labelled {session}.")


@click.command()
@click.option(
    "--cleared-only/--any-session", default=None, help="Experiments use only sessions tagged cleared=PURPOSE."
)
@click.option("--no-raw-export/--raw-export", default=None, help="Nothing but aggregates may be exported.")
@click.option("--no-remote-models/--remote-models", default=None, help="The emulator and helper must be local.")
@options.configured
def restrict(config: "Config", as_json: bool, **choices: bool | None) -> None:
    """Show or change what a store allows, and list what it has logged."""
    from dataclasses import asdict, replace
    from datetime import datetime

    from ..recordings import restrictions
    from ..recordings.events import events
    from ..recordings.store import Store
    from .terminal import table

    changes = {name: choice for name, choice in choices.items() if choice is not None}
    with Store(config.store) if changes else options.existing_store(config) as store:
        current = replace(restrictions.restrictions(store), **changes)
        if changes:
            restrictions.restrict(store, current)
        log = sorted(
            (
                {"kind": kind, **asdict(each)}
                for kind in ("restrictions", "export", "baseline", "threshold")
                for each in events(store, kind)
            ),
            key=lambda each: each["at"],
        )
    if as_json:
        print_json(asdict(current) | {"log": log})
        return
    say("\n".join(f"{name.replace('_', ' ')}: {'yes' if is_on else 'no'}" for name, is_on in asdict(current).items()))
    if log:
        say(
            "\n"
            + table(
                [
                    (
                        f"{datetime.fromtimestamp(each['at']):%Y-%m-%d %H:%M}",
                        each["kind"],
                        each["subject"],
                        each["details"],
                    )
                    for each in log
                ]
            )
        )
