"""Elsewise beside mitmdump, aimock and vcrpy, in interleaved rounds. Replies are checked; under load, by their status.

Needs wrk and npm. Usage: python benchmarks/peers.py [replay] [record] [in_process] [start] [servers]
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import chdir, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import elsewise
import httpx
import rig
import vcr

ROUNDS, SECONDS = 3, 4
OURS, THEIRS = "/openai/chat/completions", "/v1/chat/completions"
ON_AIOHTTP = Path(__file__).absolute().with_name("on_aiohttp.py")
BODIES = [rig.request(number) for number in range(rig.EXCHANGES)]
_CYCLE = """
local requests, at = {}, 0
init = function()
  for body in io.lines("bodies.jsonl") do
    requests[#requests + 1] = wrk.format("POST", nil, {%s}, body)
  end
end
request = function() at = at %% #requests + 1; return requests[at] end
"""


def load(port: int, path: str) -> tuple[float, int]:
    """Requests a second on 16 connections, and how many there were."""
    command = ["wrk", "-t1", "-c16", f"-d{SECONDS}", "-s", "cycle.lua", f"http://127.0.0.1:{port}{path}"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return float(output.partition("Requests/sec:")[2].split()[0]), int(re.findall(r"(\d+) requests in", output)[0])


def mitmdump(port: int, upstream: int, *options: str) -> list[object]:
    return [
        rig.BIN / "mitmdump",
        "-q",
        "-p",
        port,
        "--mode",
        f"reverse:http://127.0.0.1:{upstream}",
        "--set",
        "confdir=.",
        *options,
    ]


def replaying_mitmdump(port: int, upstream: int) -> list[object]:
    settings = ["server_replay_reuse=true", "server_replay_extra=kill", "connection_strategy=lazy"]
    return mitmdump(
        port, upstream, "--server-replay", "flows", *(part for each in settings for part in ("--set", each))
    )


def prepare(upstream: int) -> None:
    Path("bodies.jsonl").write_bytes(b"\n".join(BODIES))
    Path("cycle.lua").write_text(_CYCLE % ", ".join(f'["{name}"] = "{value}"' for name, value in rig.HEADERS.items()))
    with rig.elsewise("record", "--session", "s") as (port, _):
        rig.check(port, OURS, BODIES)
    with rig.server(port := rig.free_port(), *mitmdump(port, upstream, "-w", "flows")):
        rig.check(port, THEIRS, BODIES)
        time.sleep(0.5)


def replay(upstream: int) -> None:
    subprocess.run(["npm", "install", "--silent", "--prefix", ".", "@copilotkit/aimock"], check=True)
    fixtures = [
        {"match": {"userMessage": f"<{n:06}>"}, "response": {"content": rig.answer(n)}} for n in range(rig.EXCHANGES)
    ]
    Path("fixtures.json").write_text(json.dumps({"fixtures": fixtures}))
    commands = {
        "elsewise": lambda port: [rig.ELSEWISE, "serve", "--mode", "replay", "--session", "s", "--port", port],
        "mitmdump": lambda port: replaying_mitmdump(port, upstream),
        "aimock": lambda port: ["node_modules/.bin/llmock", "-p", port, "-f", "fixtures.json", "--log-level", "silent"],
    }
    rates, first = defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        for name, command in commands.items():
            with rig.server(port := rig.free_port(), *command(port)):
                path = OURS if name == "elsewise" else THEIRS
                first[name].append(1000 * median(rig.check(port, path, BODIES)))
                rates[name].append(load(port, path)[0])
                rig.check(port, path, BODIES[::10])
    ours = median(rates["elsewise"])
    for peer, target in (("mitmdump", 8), ("aimock", 2)):
        theirs = median(rates[peer])
        sights = {"our_ms_at_first_sight": median(first["elsewise"]), "their_ms": median(first[peer])}
        rig.report(
            f"replay, times {peer}'s rate",
            ours / theirs,
            f">= {target}",
            ours >= target * theirs,
            ours=ours,
            theirs=theirs,
            **sights,
        )


def added_latencies(direct: tuple[int, str], proxies: dict[str, tuple[int, str]]) -> dict[str, float]:
    """The median seconds that each proxy adds to a call. They take short turns, since the machine's speed drifts."""
    times = defaultdict(list)
    for first in range(0, len(BODIES), 50):
        for name, place in {"direct": direct, **proxies}.items():
            times[name] += rig.check(*place, BODIES[first : first + 50])
    return {name: median(times[name]) - median(times["direct"]) for name in proxies}


def record(upstream: int) -> None:
    rates, added = defaultdict(list), defaultdict(list)
    for number in range(ROUNDS):
        with (
            rig.elsewise("record", "--store", f"{number}.db") as (our_port, _),
            rig.server(their_port := rig.free_port(), *mitmdump(their_port, upstream, "-w", "more-flows")),
        ):
            proxies = {"ours": (our_port, OURS), "theirs": (their_port, THEIRS)}
            for name, seconds in added_latencies((upstream, THEIRS), proxies).items():
                added[name].append(seconds)
            sent = Counter(dict.fromkeys(proxies, len(BODIES)))
            for name in [*proxies] * ROUNDS:
                rate, count = load(*proxies[name])
                rates[name].append(rate)
                sent[name] += count
            with closing(sqlite3.connect(f"{number}.db")) as store:
                assert store.execute("SELECT count(*) FROM calls").fetchone()[0] >= sent["ours"]
    ours, theirs = map(median, rates.values())
    rig.report("record, times mitmdump's rate", ours / theirs, ">= 3.5", ours >= 3.5 * theirs, ours=ours, theirs=theirs)
    ours, theirs = (1000 * median(each) for each in added.values())
    rig.report(
        "record, share of its added latency", ours / theirs, "< 0.5", ours < theirs / 2, our_ms=ours, their_ms=theirs
    )


def in_process(upstream: int) -> None:
    url = f"http://127.0.0.1:{upstream}{THEIRS}"

    def each_call(client: httpx.Client, numbers: range) -> float:
        started = time.perf_counter()
        assert all(client.post(url, content=BODIES[n], headers=rig.HEADERS).content == replies[n] for n in numbers)
        return 1000 * (time.perf_counter() - started) / len(numbers)

    replies = list(map(rig.reply, range(len(BODIES))))
    with (
        vcr.use_cassette("cassette.json", serializer="json", record_mode="all", match_on=["method"]),
        httpx.Client() as client,
    ):
        each_call(client, range(len(BODIES)))
    with elsewise.session("s", mode="replay"), httpx.Client(transport=elsewise.transport(httpx)) as client:
        ours = each_call(client, range(len(BODIES)))
    with (
        vcr.use_cassette("cassette.json", serializer="json", record_mode="none", match_on=["method", "uri", "body"]),
        httpx.Client() as client,
    ):
        theirs = each_call(client, range(50, len(BODIES), 100))
    rig.report(
        "in-process replay, times vcrpy's rate",
        theirs / ours,
        ">= 100",
        theirs >= 100 * ours,
        our_ms=ours,
        their_ms=theirs,
    )


def start(upstream: int) -> None:
    times = defaultdict(list)
    for _ in range(2 * ROUNDS + 1):
        started = time.perf_counter()
        with rig.server(port := rig.free_port(), *replaying_mitmdump(port, upstream)):
            rig.check(port, THEIRS, BODIES[:1])
            times["mitmdump"].append(time.perf_counter() - started)
        times["replay s -- true"].append(rig.seconds(rig.ELSEWISE, "replay", "s", "--", "true"))
        times["--help"].append(rig.seconds(rig.ELSEWISE, "--help"))
    theirs = median(times.pop("mitmdump"))
    for (name, own), target in zip(times.items(), (0.5, 0.1), strict=True):
        ours = median(own)
        rig.report(
            f"{name}, share of mitmdump's start",
            ours / theirs,
            f"<= {target}",
            ours <= target * theirs,
            our_s=ours,
            their_s=theirs,
        )


def servers(upstream: int) -> None:
    """Our own HTTP server beside aiohttp's, behind the same door."""
    programs = {"own": [sys.executable, "-m", "elsewise"], "aiohttp": [sys.executable, ON_AIOHTTP]}
    rates, starts = defaultdict(list), defaultdict(list)
    for _ in range(2 * ROUNDS + 1):
        for name, program in programs.items():
            starts[name].append(rig.seconds(*program, "replay", "s", "--", "true"))
            port = rig.free_port()
            with rig.server(port, *program, "serve", "--mode", "replay", "--session", "s", "--port", port):
                rig.check(port, OURS, BODIES)
                rates[name].append(load(port, OURS)[0])
    own, theirs = map(median, rates.values())
    rig.report("replay rate lost on aiohttp", 1 - theirs / own, "> 0.2", theirs < 0.8 * own, own=own, aiohttp=theirs)
    own, theirs = map(median, starts.values())
    print(f"      a replay's start on aiohttp: {theirs / own:.3g} times ours; own s {own:.3g}, aiohttp s {theirs:.3g}")


def main() -> None:
    if missing := [name for name in ("wrk", "npm") if not shutil.which(name)]:
        sys.exit(f"This benchmark needs {' and '.join(missing)}.")
    parts = {each.__name__: each for each in (replay, record, in_process, start, servers)}
    with TemporaryDirectory() as folder, chdir(folder), rig.upstream() as upstream:
        prepare(upstream)
        for name in sys.argv[1:] or parts:
            parts[name](upstream)


if __name__ == "__main__":
    main()
