"""How long each page of the web app takes to open in Chromium, with 10,000 sessions and runs of up to 2,000 calls.

Usage: python benchmarks/pages.py [FOLDER]

The store takes a minute or two to make. With FOLDER, it is kept there for the next time.
"""

import shutil
import sys
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import growth
import learning
import rig
from playwright.sync_api import Page, sync_playwright

SESSIONS, CALLS = 10_000, 2000


def _record(name: str, calls: int) -> None:
    """Record one conversation in which every turn calls a tool. Each such run is given another input."""
    requests = growth.conversation(calls // 2, uses_tools=True)
    growth.proxy_cost("record", name, ((*sent, body.replace(b"Hello", name.encode())) for *sent, body in requests))


def _make_store() -> None:
    with growth.upstream():
        _record("one", CALLS)
        _record("other", CALLS)
        _record("half", CALLS // 2)
        _record("other-half", CALLS // 2)
    Path("elsewise.toml").write_text(Path("elsewise.toml").read_text() + learning.POLICY)
    Path("visits.jsonl").write_text("\n".join(map(learning.transcript, range(SESSIONS))))
    rig.seconds(rig.ELSEWISE, "import", "visits.jsonl")


def _seconds(page: Page, address: str, drawn: str) -> float:
    """Return the time from asking for a page to seeing `drawn` in it."""
    page.goto("about:blank")
    page.goto(address)
    found = page.wait_for_function(f"() => document.querySelector('main {drawn}') && performance.now()", timeout=0)
    return found.json_value() / 1000


def measure() -> None:
    pages = {
        "sessions": ("sessions", "td"),
        "a search of them": ("sessions?q=s99", "td"),
        "a long session": ("session?name=one", "article"),
        "its review": ("review", ".reviewing"),
        "side by side, 2,000 calls in all": ("diff?a=half&b=other-half", "article"),
        "side by side, 2,000 calls each": ("diff?a=one&b=other", "article"),
        "side by side, 2,000 calls each, all the same": ("diff?a=one&b=one", "article"),
        "trust": ("trust", "td"),
        "the world": ("world", "article"),
    }
    port = rig.free_port()
    url = f"http://127.0.0.1:{port}"
    with rig.server(port, rig.ELSEWISE, "ui", "--port", port, "--token", "token"), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{url}/#token=token")
        page.evaluate("localStorage.reviewer = 'reviewer'")
        # A run that someone else has scored is the next to review, and the first session is a long one.
        scored = {"reviewer": "another", "outcome": "success"}
        assert page.request.post(f"{url}/api/review/1", data=scored, headers={"authorization": "Bearer token"}).ok
        for name, (address, drawn) in pages.items():
            first, *later = (_seconds(page, f"{url}/#/{address}", drawn) for _ in range(6))
            rig.report(f"{name}: seconds", median(later), "< 1", median(later) < 1, the_first_time=first)
        # At first the world's page shows a sample. The advice comes with the whole.
        for name in ("the world, until it is learned whole", "the world, after that"):
            print(f"      {name}: seconds: {_seconds(page, f'{url}/#/world', 'section.marked'):.3g}")


def main() -> None:
    with TemporaryDirectory() as temporary:
        folder = Path(sys.argv[1] if sys.argv[1:] else temporary)
        folder.mkdir(exist_ok=True)
        with chdir(folder):
            if not Path("elsewise.db").exists():
                _make_store()
            measure()


if __name__ == "__main__":
    main()
