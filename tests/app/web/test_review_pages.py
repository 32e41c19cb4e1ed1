"""Review, outcomes, trust, the world and what a token is offered, in Chromium."""

import pytest
from elsewise.app.web import worlds
from elsewise.recordings.calls import Session
from playwright.sync_api import expect

from support.web import MARKUP, TOKEN, transcript, ui
from support.web.browser import press, see
from support.web.reviews import LIMITED, REASON, add_unsafe_run, import_lookups, import_runs, settle
from support.web.sessions import add_session, tool_call

pytestmark = pytest.mark.heavy


def visit(page, api, address, token=TOKEN, reviewer="Ann"):
    page.goto(str(api.base_url.join("/static/icon.svg")))
    page.evaluate("given => Object.assign(localStorage, given)", {"token": token, "reviewer": reviewer})
    page.goto(str(api.base_url.join(f"/#/{address}")))


def test_a_reviewer_sees_the_double_refund_and_overruling_it_leaves_a_trace(lab, page):
    add_unsafe_run()
    with ui(lab) as api:
        visit(page, api, "review")
        changes = page.get_by_role("region", name="What it changed")
        expect(changes).to_contain_text("2 of 2 writes took effect")
        expect(page.locator(".evidence")).to_contain_text(["but its reply was lost", "again, as at call 1"])
        see(page, "Run 1", "review-twice")
        page.get_by_role("radio", name="success").check()
        press(page, "button", "Score, and show the next")
        press(page, "link", "Settle run 1")
        page.get_by_role("radio", name="success").check()
        press(page, "button", "Settle")
        expect(page.get_by_role("row", name="Correct run 1")).to_contain_text("unsafe overruled")
        for address in ("sessions", "session?name=twice", "experiment?id=1"):
            visit(page, api, address)
            expect(page.locator("main")).to_contain_text("overruled from unsafe")
        expect(page.locator("main")).to_contain_text(REASON)


def test_a_long_run_is_drawn_in_parts_and_its_last_write_can_be_reached(lab, page):
    reads = [tool_call({"page": number}, effect="read") for number in range(130)]
    add_session(Session("long", "record"), [*reads, tool_call()])
    with ui(lab) as api:
        visit(page, api, "review")
        expect(page.locator(".evidence")).to_have_count(60)
        page.get_by_role("button", name="Call 131").click()
        expect(page.locator("#step-131")).to_be_in_viewport()


def test_two_people_who_settle_one_run_are_shown_the_conflict(lab, page):
    add_unsafe_run()
    with ui(lab) as api:
        api.post("/review/1", json={"reviewer": "bob", "outcome": "failure"})
        visit(page, api, "review?settle=1", reviewer="Bob")
        page.get_by_role("radio", name="failure").check()
        settle(api, MARKUP, "success").raise_for_status()
        press(page, "button", "Settle")
        expect(page.get_by_role("alert")).to_contain_text(f"{MARKUP} settled this run as success")
        assert api.get("/sessions/twice").json()["outcome"] == "success"
        see(page, "Settlements", "conflict")
        press(page, "button", "Replace the settlement")
        expect(page.get_by_role("row", name="Correct run 1")).to_contain_text("conflict")
        assert api.get("/sessions/twice").json()["outcome"] == "failure" and page.evaluate("window.ran") is None
        see(page, "Settled", "settled")


def test_an_outcome_attached_to_an_experiments_run_is_its_outcome_there(lab, page):
    add_unsafe_run()
    with ui(lab) as api:
        visit(page, api, "session?name=twice")
        box = page.get_by_role("region", name="Outcome and its history")
        box.get_by_role("combobox").select_option("failure")
        press(page, "button", "Attach")
        box.get_by_text("History (2)").click()
        expect(box.locator("tbody tr")).to_contain_text([REASON, "Attached"])
        see(page, "twice", "outcome-history")
        visit(page, api, "experiment?id=1")
        expect(page.locator("main")).to_contain_text("failure (overruled from unsafe)")


def test_the_box_shows_an_imports_own_outcome_and_clears_it(lab, page):
    import_runs(lab, transcript("partly", outcome=0.5), transcript("failed", outcome=0))
    with ui(lab) as api:
        choice = page.get_by_role("combobox", name="Outcome", exact=True)
        for name, shown in (("partly", "0.5"), ("failed", "failure")):
            visit(page, api, f"session?name={name}")
            expect(choice.locator(":checked")).to_have_text(shown)
            expect(page.get_by_role("button", name="Attach")).to_be_disabled()
        press(page, "button", "Clear")
        expect(choice.locator(":checked")).to_have_text("none")
        assert api.get("/sessions/failed").json()["outcome"] is None


def test_a_token_is_offered_only_what_it_can_use(lab, page):
    add_unsafe_run()
    import_lookups(lab, family="support")
    lab.configure(LIMITED.format(rights='["read"]'))
    with ui(lab, SUPPORT_TOKEN="limited") as api:
        visit(page, api, "session?name=one", "limited")
        expect(page.get_by_text("It has none yet.")).to_be_visible()
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["Sessions", "Experiments", "Trust", "World"]
        )
        expect(page.get_by_role("button", name="Attach")).to_have_count(0)
        for address, own in (("trust", "support"), ("world", "get_charge"), ("review", "What it changed")):
            visit(page, api, address, "limited")
            expect(page.locator("main")).to_contain_text(own)
            expect(page.locator("main")).not_to_contain_text("default")
        expect(page.get_by_role("radio")).to_have_count(0)


def test_a_restriction_closes_raw_exchanges(lab, page):
    add_unsafe_run()
    with ui(lab) as api:
        for flag, status, offered in (("--no-raw-export", 200, 2), ("--no-raw-api", 403, 0), ("--raw-api", 200, 2)):
            lab.cli("restrict", flag)
            assert api.get("/sessions/twice/calls/1").status_code == status
            visit(page, api, "session?name=twice")
            expect(page.locator("#call-2")).to_be_visible()
            expect(page.get_by_text("Raw exchange").filter(visible=True)).to_have_count(offered)


def test_the_backtest_has_its_refusals_and_the_world_what_earned_them(lab, page):
    lab.configure('[tools.get_charge]\neffect = "read"')
    import_lookups(lab)
    lab.run("backtest")
    with ui(lab) as api:
        visit(page, api, "trust")
        cells = page.get_by_role("row", name="get_charge").get_by_role("cell")
        expect(cells).to_have_text(["get_charge", "any", "2", "0", "1", "100.0% (34.2% to 100.0%)"])
        see(page, "The backtest, by tool", "backtest")
        press(page, "link", "World")
        expect(page.get_by_role("cell", name="charge", exact=True)).to_be_visible()
        tool = page.get_by_role("article", name="get_charge")
        expect(tool).to_contain_text("borrowed: 2 right, 0 wrong, 1 refused")
        tool.get_by_text("What was learned").click()
        expect(tool).to_contain_text("record(id)")
        see(page, "What to record next", "world")


def test_a_large_world_says_that_it_is_a_sample_until_the_whole_has_come(lab, page, monkeypatch):
    monkeypatch.setattr(worlds, "SAMPLED_CALLS", 1)
    lab.configure('[tools.get_charge]\neffect = "read"')
    import_lookups(lab)
    held = []
    page.route("**/api/world?family=default", lambda route: held.append(route))
    with ui(lab) as api:
        visit(page, api, "world")
        expect(page.get_by_text("from the latest 1 session alone")).to_be_visible()
        expect(page.get_by_role("article", name="get_charge")).to_be_visible()
        expect(page.get_by_role("heading", name="What to record next")).to_have_count(0)
        held[0].continue_()
        expect(page.get_by_text("From 3 real sessions.")).to_be_visible()
        expect(page.get_by_text("Still learning.")).to_have_count(0)
