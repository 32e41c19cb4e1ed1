"""Count what a proxy has done, for Prometheus. No label holds anything that a client chose."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..recordings.calls import Call
from ..recordings.http.messages import Headers
from .registry import RunRegistry


@dataclass
class Tally:
    """Running totals of a proxy's calls, tokens and turned-away requests."""

    calls: dict[tuple[str, str, str, str], list[float]] = field(default_factory=dict)
    """The number of calls and their total seconds, by kind, effect, source and state."""
    tokens: Counter[str] = field(default_factory=Counter)
    turned_away: int = 0
    under_way: int = 0

    def count(self, call: Call) -> None:
        totals = self.calls.setdefault((call.kind, call.effect, call.source, call.state), [0, 0])
        totals[0] += 1
        totals[1] += call.ended - call.started
        if call.usage and call.source == "live":
            self.tokens["input"] += call.usage.input
            self.tokens["output"] += call.usage.output


class _Collector:
    """A Prometheus collector that reads the tally and the open runs."""

    def __init__(self, tally: Tally, runs: RunRegistry) -> None:
        self._tally = tally
        self._runs = runs

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

        tally, runs = self._tally, self._runs
        labels = ["kind", "effect", "source", "state"]
        calls = CounterMetricFamily("elsewise_calls", "Calls that have ended.", labels=labels)
        seconds = SummaryMetricFamily("elsewise_call_seconds", "Time from a request to its reply's end.", labels=labels)
        tokens = CounterMetricFamily("elsewise_tokens", "Tokens of live model calls.", labels=["direction"])
        for key, (count, total) in tally.calls.items():
            calls.add_metric(key, count)
            seconds.add_metric(key, int(count), total)
        for direction, count in tally.tokens.items():
            tokens.add_metric([direction], count)
        yield from (calls, seconds, tokens)
        yield CounterMetricFamily("elsewise_turned_away", "Requests that never became a call.", tally.turned_away)
        yield CounterMetricFamily(
            "elsewise_dropped_calls", "Calls that the store failed to keep.", len(runs.store.dropped)
        )
        yield GaugeMetricFamily("elsewise_open_sessions", "Sessions that have not ended.", len(runs.open))
        yield GaugeMetricFamily("elsewise_calls_under_way", "Calls in progress.", tally.under_way)


def metrics_page(tally: Tally, runs: RunRegistry) -> tuple[Headers, bytes]:
    """Return the headers and body of the metrics page, in Prometheus's text format."""
    from prometheus_client import generate_latest

    body = generate_latest(_Collector(tally, runs))  # pyright: ignore
    return [("content-type", "text/plain; version=0.0.4; charset=utf-8")], body
