"""The routes for what a token may see, for what the emulator knows, and for how far it can be trusted."""

from typing import Any

from ....experiments.trust.scores import stored_scores, tool_accuracies
from ....experiments.trust.thresholds import DEFAULT_THRESHOLD
from ....experiments.trust.trust_map import trust_map
from ....policies.catalog import Catalog
from ....recordings.errors import BadRequest
from ....recordings.store.outcomes import runs_before
from ....recordings.store.restrictions import restrictions
from ...views.world import WorldView, world_view
from .. import bodies
from ..pages import SampledWorld, TrustPage
from .base import RouteContext, route


@route("GET", "/me")
def me(context: RouteContext, given: bodies.Input) -> Any:
    """Return what this token may do, the families that it can see, and whether raw exchanges are open."""
    return {
        "rights": context.rights.actions,
        "families": context.families(),
        "is_limited": context.rights.families is not None,
        "raw_exchanges": not restrictions(context.store).no_raw_api,
    }


@route("GET", "/trust")
def show_trust(context: RouteContext, given: bodies.OfFamily) -> TrustPage:
    """Return the trust map, and the last backtest by tool."""
    store = context.store
    if not (families := context.families(given.family)):
        return TrustPage(threshold=DEFAULT_THRESHOLD, thresholds=[], cells=[], backtest=[], scores=[])
    measured = trust_map(store, Catalog(context.config), families)
    for each in measured.thresholds if context.rights.families is not None else ():
        each.runs_before = runs_before(store, each.at, context.rights.families)
    scores = [found for family in families if (found := stored_scores(store, family)).tools]
    backtest = [each for found in scores for each in tool_accuracies(store, found)]
    return TrustPage(**dict(measured), backtest=backtest, scores=scores)


@route("GET", "/world")
def show_world(context: RouteContext, given: bodies.OfWorld) -> WorldView | SampledWorld:
    """Return what is known of one family's systems, as `elsewise world --json` gives it."""
    family = given.family or "default"
    if not context.families(family):
        raise BadRequest(f"family: There is no family {family!r}.", 404)
    store, catalog = context.store, Catalog(context.config)
    if sample := given.may_sample and context.worlds.sample(store, family):
        in_family = len(store.real_session_sizes(family))
        view = SampledWorld(**dict(world_view(store, catalog, sample, family)), sessions_in_family=in_family)
    else:
        view = world_view(store, catalog, context.worlds.whole(store, family), family)
    # One simulator's file can serve several families.
    for tool in view.tools if context.rights.families is not None else ():
        if tool.simulator:
            tool.simulator.code = None
    return view
