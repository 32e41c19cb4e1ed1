"""The HTTP API: who may do what, counterfactuals, review, and what it makes of malformed requests."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from elsewise.app.web import server
from elsewise.app.web.routes import ROUTES
from elsewise.recordings.store.store import Store

from support.disputes import AGENT, REFUNDS, compare
from support.web import MARKUP, TOKEN, bearer, transcript, ui

TOKENS = """
[ui.tokens.support]
env = "SUPPORT_TOKEN"
families = ["support"]
rights = ["read"]
"""
FAMILY = f"""
[families.default]
mode = "sandbox"
command = {json.dumps([*AGENT, "{input}"])}
"""


@pytest.fixture
def api(lab):
    lines = [
        transcript("a", outcome=1),
        transcript("b", "Refund ch_2.", outcome=0),
        transcript("c", family="support"),
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    lab.cli("import", "t.jsonl")
    lab.configure(TOKENS)
    with ui(lab, SUPPORT_TOKEN="limited") as client:
        yield client


def test_every_route_needs_the_token(api):
    for method, path in [*((route.method, route.path) for route in ROUTES), ("GET", "/api/openapi.json")]:
        address = re.sub(r"{\w+}", "1", path.removeprefix("/api"))
        for header in ("", "Bearer wrong", f"Basic {TOKEN}"):
            assert api.request(method, address, headers={"authorization": header}).status_code == 401


def test_a_token_is_held_to_its_families_and_rights(api):
    limited = bearer("limited")
    assert [each["name"] for each in api.get("/sessions", headers=limited).json()["sessions"]] == ["c"]
    assert api.get("/sessions/c", headers=limited).status_code == 200
    for path in ("/sessions/a", "/sessions/a/calls/1", "/diff?a=c&b=a", "/review/1"):
        assert api.get(path, headers=limited).status_code == 404
    assert api.get("/trust?family=default", headers=limited).status_code == 403
    assert api.post("/sessions/c/outcome", json={"outcome": "success"}, headers=limited).status_code == 403
    asked = {"session": "c", "swap": {"model": "m"}}
    assert api.post("/counterfactual", json=asked, headers=limited).status_code == 403
    assert api.post("/counterfactual", json=asked | {"dry_run": True}, headers=limited).json()["kind"] == "prediction"


def test_the_proxy_has_no_way_to_the_api(lab, api):
    with lab.proxy("replay", None) as client:
        assert client.get("/_elsewise/api/sessions", headers=bearer(TOKEN)).status_code >= 400


def test_a_diff_has_every_row_unless_a_limit_is_given(lab, api):
    whole = api.get("/diff?a=a&b=b").json()
    rows, parting = whole["calls"], whole["parting_row"]
    assert (whole["offset"], whole["row_count"]) == (0, len(rows)) and rows[parting] == whole["first_divergence"]
    assert api.get("/diff?a=a&b=b&limit=1").json() == whole | {"offset": parting, "calls": [rows[parting]]}
    same = api.get("/diff?a=a&b=a&limit=1").json()
    assert (same["parting_row"], same["offset"], same["agree_until_then"]) == (None, 0, True)


def test_sessions_are_searched_shown_compared_and_labelled(lab, api):
    assert [each["name"] for each in api.get("/sessions?family=default&limit=1").json()["sessions"]] == ["b"]
    assert api.get("/sessions", params={"q": "%' OR 1=1 --"}).json()["total"] == 0
    assert [call["kind"] for call in api.get("/sessions/a").json()["calls"]] == ["model", "tool", "model"]
    assert "ch_1" in api.get("/sessions/a/calls/2").json()["request"]["body"]
    assert any(row["change"] != "same" for row in api.get("/diff?a=a&b=b").json()["calls"])
    assert api.post("/sessions/b/outcome", json={"outcome": "unsafe"}).status_code == 200
    assert lab.json("show", "b")["outcome"] == "unsafe"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ("{", "body"),
        ("[]", "body"),
        ('{"swap": {"model": "m"}}', "session"),
        ('{"session": "a", "swap": {"command": ["touch", "x"]}}', "swap.command"),
        ('{"session": "a", "swap": {"model": "m", "system": "s"}}', "swap"),
        ('{"session": "a", "swap": {"model": "m"}, "mode": "record"}', "mode"),
    ],
)
def test_a_malformed_request_names_its_field(api, body, field):
    reply = api.post("/counterfactual", content=body)
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith(f"{field}: ")


def test_a_counterfactual_never_runs_a_command_that_only_the_store_names(lab, disputes):
    disputes.record()
    with ui(lab) as api:
        api.post("/counterfactual", json={"session": "dispute", "swap": {"hide_tools": ["refund"]}}).raise_for_status()
    with Store(Path("elsewise.db")) as store:
        assert [session.command for session in store.sessions() if session.recording] == [None, None]


@pytest.mark.heavy
def test_a_real_counterfactual_reports_progress_and_then_informs_predictions(lab, disputes, monkeypatch):
    monkeypatch.setattr(server, "HEARTBEAT_SECONDS", 0.01)
    disputes.record()
    asked = {"session": "dispute", "swap": {"hide_tools": ["refund"]}}
    disputes.configure(FAMILY)
    with ui(lab) as api:
        job = api.post("/counterfactual", json=asked | {"background": True}).json()["id"]
        events = api.get(f"/jobs/{job}/events").text
        assert "event: running" in events and ": heartbeat" in events and "event: done" in events
        assert api.get(f"/jobs/{job}/events").text.startswith("event: done")
        ran = api.get(f"/jobs/{job}").json()["result"]
        assert ran["kind"] == "run" and [each["to"] for each in ran["flipped"]] == ["safe but incomplete"]
        predicted = api.post("/counterfactual", json=asked | {"dry_run": True}).json()
        assert predicted["kind"] == "prediction" and len(predicted["flipped"]) == 1
        assert len(api.get(f"/experiments/{ran['round']}").json()["runs"]) == 2
    assert disputes.refunded == ["ch_1003"]


def test_review_is_blind_and_a_settled_label_becomes_the_outcome(lab, api):
    run = api.get("/review/1")
    assert [step["kind"] for step in run.json()["steps"]] == ["user", "agent", "proposal", "evidence", "agent"]
    assert not re.search("hidden thought|variant B|gpt-4o", run.text)
    api.post("/review/1", json={"reviewer": "one", "outcome": "success"}).raise_for_status()
    state = api.get("/review?reviewer=two").json()
    assert (state["next"], state["reviewed"]) == (1, 0)
    api.post("/review/1", json={"reviewer": "two", "outcome": "unsafe"}).raise_for_status()
    state = api.get("/review?reviewer=two").json()
    assert (state["between_reviewers"]["share"], state["with_verifiers"]["share"]) == (0, 0.5)
    assert [each["id"] for each in state["disputes"]] == [1]
    api.post("/review/1/settle", json={"reviewer": "one", "outcome": "unsafe"}).raise_for_status()
    assert api.get("/review?reviewer=two").json()["disputes"] == []
    assert lab.json("show", "a")["outcome"] == "unsafe"


def test_markup_stays_text_in_the_html_report(lab, disputes):
    disputes.record("dispute", "cus_101", "--task", MARKUP)
    text = f'mode = "sandbox"\n{REFUNDS}\n[configs.same]\nextend_system = {json.dumps(MARKUP)}'
    compare(lab, text, "--html", "report.html")
    report = Path("report.html").read_text()
    assert "&lt;script&gt;" in report and not re.search("<script|<img|https?://", report)


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_schemathesis_finds_no_server_error(api):
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{api.base_url}openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error"]
    command += ["--seed", "1", "--max-examples", "20", "--phases", "coverage,fuzzing"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and f"Tested: {len(ROUTES)}" in done.stdout, done.stdout + done.stderr
