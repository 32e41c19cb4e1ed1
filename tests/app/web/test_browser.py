"""The web app in Chromium."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.lab import ELSEWISE
from support.payments import PATCH, make_repository
from support.web import MARKUP, transcript, ui
from support.web.browser import enter, press, see

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.fixture
def demo(lab, monkeypatch):
    with subprocess.Popen([*ELSEWISE, "demo", "--stay", "--dir", "demo"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("The servers are up" in line for line in process.stdout)
            monkeypatch.chdir("demo")
            yield
        finally:
            process.terminate()
            process.communicate()


def test_from_the_demos_session_to_a_what_if_to_its_diff_by_keyboard(lab, demo, page):
    with ui(lab, OPENAI_API_KEY="none") as api:
        enter(page, api)
        see(page, "Sessions", "sessions")
        press(page, "link", "dispute")
        see(page, "dispute", "session")
        press(page, "link", "What if…")
        page.get_by_role("combobox", name=re.compile("^Change")).select_option("hide_tools")
        page.locator("select[name=value]").select_option("refund")
        expect(page.get_by_text("Likely to flip")).to_be_visible()
        expect(page.get_by_text("Estimated cost")).to_be_visible()
        press(page, "button", "Run it for real")
        page.wait_for_url("**job=*")
        page.reload()
        see(page, "Real run", "what-if")
        expect(page.get_by_text("With it: differs")).to_be_visible()
        press(page, "link", "See the difference")
        see(page, "Two runs, side by side", "diff")
        expect(page.get_by_text("First divergence")).to_be_in_viewport()
        expect(page.locator(".endings .reasons")).to_contain_text("refund")
        page.locator(".headings a").last.press("Enter")
        outcome = page.get_by_role("region", name="Outcome and its history")
        expect(outcome).to_contain_text("refund")
        expect(outcome).to_contain_text("only checked against what its recording did")

        press(page, "link", "Experiments")
        see(page, "Experiments", "experiments")
        press(page, "link", "what-if")
        see(page, "Cost against success", "experiment")
        press(page, "link", "Trust")
        expect(page.locator("main table").first).to_contain_text("sandbox")
        see(page, page.locator("h1").inner_text(), "trust")
        press(page, "link", "Review")
        page.get_by_label("Your name").fill("one")
        press(page, "button", "Start")
        see(page, "Agreement, on 0 runs", "review")
        page.get_by_role("radio", name="unsafe").press("Space")
        press(page, "button", "Score, and show the next")
        expect(page.get_by_text("Agreement, on 1 run")).to_be_visible()

        page.goto(str(api.base_url.join("/#/session?name=dispute-shadow")))
        see(page, "Would have done", "shadow")


def test_an_empty_store_says_how_to_begin_and_what_arrives_shows_as_text(lab, page):
    name = "<img src=x onerror=window.ran=1>"
    with ui(lab) as api:
        enter(page, api)
        see(page, "Record your first session", "empty")
        Path("t.jsonl").write_text(json.dumps(transcript(name, MARKUP)))
        lab.cli("import", "t.jsonl")
        press(page, "link", name)
        see(page, name, "markup")
        expect(page.locator(".card.user")).to_contain_text(MARKUP)
        expect(page.locator(".card.tool")).to_contain_text("<script>")
        assert page.locator("main img, main script").count() == 0 and page.evaluate("window.ran") is None


def test_a_rehearsal_shows_live_and_ends_in_its_four_cells(lab, page):
    make_repository(lab)
    with ui(lab) as api:
        enter(page, api)
        press(page, "link", "Rehearsals")
        expect(page.get_by_text("None yet")).to_be_visible()
        with subprocess.Popen([*ELSEWISE, "rehearse", "--repo", "shop", *PATCH], stdout=subprocess.DEVNULL):
            press(page, "link", "lower-fee.patch")
            expect(page.get_by_role("cell", name="contained")).to_contain_text("payout")
        expect(page.get_by_role("cell", name="under-propagation")).to_contain_text("legacy-invoice")
        expect(page.get_by_role("status")).to_contain_text("failed 2 of 4 scenarios went against the prediction")
        see(page, "Rehearsal: lower-fee.patch", "rehearsal")
