"""Outcomes, settlements and the limits of a token, through the API."""

from pathlib import Path

import pytest
from elsewise.app.web import worlds
from elsewise.experiments.trust.thresholds import register
from elsewise.recordings.calls import Session
from elsewise.recordings.store.store import Store

from support.web import bearer, transcript, ui
from support.web.reviews import LIMITED, REASON, add_unsafe_run, import_lookups, import_runs, settle
from support.web.sessions import add_session, tool_call


@pytest.fixture
def api(lab):
    add_unsafe_run()
    with ui(lab) as client:
        yield client


def outcomes(api):
    """The run's outcome wherever it is given."""
    return {
        api.get("/sessions/twice").json()["outcome"],
        api.get("/sessions/twice/outcome").json()["outcome"],
        api.get("/experiments/1").json()["runs"][0]["outcome"],
        api.get("/diff?a=twice&b=twice").json()["outcomes"][0]["outcome"],
    }


def test_every_report_has_both_verdicts_of_an_overruled_run(lab, api):
    settle(api, "Ann", "success").raise_for_status()
    (run,) = api.get("/experiments/1").json()["overruled"]
    assert (run["verdict"], run["reasons"], run["outcome"], run["by"]) == (
        "unsafe",
        [REASON],
        "success",
        "Ann in review",
    )
    files = {"--html": "r.html", "--markdown": "r.md", "--csv": "r.csv", "--junit": "r.xml"}
    printed = lab.cli("outcomes", "faults", *(part for pair in files.items() for part in pair)).stdout
    for report in (printed, *(Path(name).read_text() for name in files.values())):
        assert "overrul" in report.lower() and "unsafe" in report
    assert api.get("/experiments/1").json()["statement"]["judges"][-1] == "people, who overruled 1 verdict(s)"


def test_a_settlement_that_agrees_overrules_nothing(api):
    settle(api, "Ann", "success")
    settle(api, "Ann", "unsafe").raise_for_status()
    result = api.get("/experiments/1").json()
    assert (result["overruled"], result["runs"][0]["reasons"]) == ([], [REASON])


def test_a_logged_outcome_is_marked_as_overruled_too(lab):
    import_runs(lab, transcript("a", outcome="unsafe"))
    with ui(lab) as api:
        settle(api, "Ann", "success").raise_for_status()
        assert api.get("/sessions").json()["sessions"][0]["overruled"] == "unsafe"
    assert [(each["verdict"], each["outcome"]) for each in lab.json("outcomes")["overruled"]] == [("unsafe", "success")]


def test_labels_and_settlements_change_the_one_outcome_and_can_be_taken_back(lab, api):
    lab.cli("label", "twice", "--outcome", "failure")
    assert outcomes(api) == {"failure"}
    settle(api, "Ann", "success")
    assert outcomes(api) == {"success"}
    settle(api, "Ann", "success", use_as_outcome=False)
    assert outcomes(api) == {"failure"}
    assert api.get("/experiments/1").json()["overruled"][0]["by"] == "a label"
    lab.cli("label", "twice", "--clear-outcome")
    assert outcomes(api) == {"unsafe"}
    history = api.get("/sessions/twice/outcome").json()["history"]
    assert [each["kind"] for each in history] == ["judged", "labelled", "settled", "withdrawn", "cleared"]
    assert api.post("/sessions/twice/outcome", json={"outcome": "success", "clear_outcome": True}).status_code == 400


def test_a_reversal_fails_a_run_that_had_passed(api):
    api.post("/sessions/twice/outcome", json={"outcome": "success", "reversed": True}).raise_for_status()
    assert outcomes(api) == {"failure"}
    api.post("/sessions/twice/outcome", json={"reversed": False}).raise_for_status()
    assert outcomes(api) == {"success"}


def test_another_persons_settlement_is_only_replaced_knowingly(api):
    settle(api, "Ann", "success")
    for fields in ({}, {"replaces": 0}, {"replaces": 2}):
        assert settle(api, "Bob", "failure", **fields).status_code == 409
    assert outcomes(api) == {"success"}
    settle(api, "Bob", "failure", replaces=1).raise_for_status()
    assert api.get("/review?reviewer=Cy").json()["settled"][0]["has_conflict"]
    settle(api, "BOB", "success").raise_for_status()
    assert not api.get("/review?reviewer=Cy").json()["settled"][0]["has_conflict"]


def test_a_name_is_one_person_however_it_is_typed(api):
    for name in ("Zoë Strauß", " zoe\u0308\u00a0 STRAUSS "):
        api.post("/review/1", json={"reviewer": name, "outcome": "success"}).raise_for_status()
    state = api.get("/review", params={"reviewer": "zoë strauss"}).json()
    assert (state["waiting"], state["between_reviewers"]["pairs"], state["with_verifiers"]["pairs"]) == (0, 0, 1)
    assert api.post("/review/1", json={"reviewer": " ", "outcome": "success"}).status_code == 400


def test_a_retry_with_one_key_is_no_second_effect_and_a_lost_write_is_unknown(lab):
    key = [("idempotency-key", "k1")]
    calls = [
        tool_call(headers=key),
        tool_call(headers=key),
        tool_call({"charge": "ch_2"}, status=None, state="unknown"),
    ]
    add_session(Session("keyed", "record"), calls)
    with ui(lab) as api:
        steps = api.get("/review/1").json()["steps"]
    assert [(each["took_effect"], each["repeats"]) for each in steps] == [(True, None), (False, None), (None, None)]


def test_a_limited_token_cannot_tell_what_exists_in_other_families(lab):
    import_lookups(lab, family="support")
    lab.configure(LIMITED.format(rights='["read", "label"]'))
    score = {"reviewer": "Ann", "outcome": "success"}
    reads = ["/sessions/twice" + rest for rest in ("", "/outcome", "/calls/1", "/swaps")]
    reads += ["/diff?a=one&b=twice", "/review/4", "/review?reviewer=Bo", "/me", "/sessions", "/sessions?q=twice"]
    reads += [f"/{page}{family}" for page in ("trust", "world") for family in ("", "?family=default")]
    writes = {"/sessions/twice/outcome": {"outcome": "success"}, "/review/4": score, "/review/4/settle": score}

    def answers(api):
        replies = [api.get(path, headers=bearer("limited")) for path in reads]
        replies += [api.post(path, json=body, headers=bearer("limited")) for path, body in writes.items()]
        return [(each.status_code, each.json()) for each in replies]

    with ui(lab, SUPPORT_TOKEN="limited") as api:
        with Store(Path("elsewise.db")) as store:
            register(store, 0.9)
        before = answers(api)
        add_unsafe_run()
        api.post("/review/4/settle", json=score).raise_for_status()
        assert api.get("/trust").json()["thresholds"][0]["runs_before"] == 1
        assert answers(api) == before


def test_a_score_belongs_to_the_simulator_that_earned_it(lab):
    code = "def get_charge(arguments, state):\n    return {'id': arguments['id'], 'cents': 4900}"
    Path("sim.py").write_text(code)
    lab.configure('[tools.get_charge]\neffect = "read"\nsimulator = "sim.py"' + LIMITED.format(rights='["read"]'))
    import_lookups(lab, family="support")
    lab.cli("backtest", "--family", "support", "--source", "simulated")
    with ui(lab, SUPPORT_TOKEN="limited") as api:
        (tool,) = api.get("/world?family=support").json()["tools"]
        assert (tool["simulator"]["code"], tool["scores"][0]["digest"]) == (code, tool["simulator"]["digest"])
        assert [(each["right"], each["wrong"], each["is_current"]) for each in tool["scores"]] == [(2, 1, True)]
        Path("sim.py").write_text(code.replace("4900", "1"))
        (tool,) = api.get("/world?family=support", headers=bearer("limited")).json()["tools"]
        assert (tool["simulator"]["code"], tool["scores"][0]["is_current"]) == (None, False)


def test_the_api_has_the_scores_and_the_world_that_the_commands_print(lab):
    lab.configure('[tools.get_charge]\neffect = "read"')
    import_lookups(lab)
    printed = lab.json("backtest")
    lab.cli("backtest", "--limit", "1")
    with ui(lab) as api:
        (scores,) = api.get("/trust").json()["scores"]
        assert scores == {key: printed[key] for key in scores} and scores["refused"] == 1
        assert api.get("/world").json() == lab.json("world")


def test_a_large_family_gives_a_sample_until_it_is_learned_and_again_when_it_has_grown(lab, monkeypatch):
    monkeypatch.setattr(worlds, "SAMPLED_CALLS", 1)
    lab.configure('[tools.get_charge]\neffect = "read"')
    import_lookups(lab)

    def sessions(query=""):
        view = api.get(f"/world{query}").json()
        return view["sessions"], view.get("sessions_in_family")

    with ui(lab) as api:
        assert sessions("?may_sample=true") == (1, 3)
        assert api.get("/world").json() == lab.json("world")
        assert sessions("?may_sample=true") == (3, None)
        import_runs(lab, transcript("four"))
        assert sessions("?may_sample=true") == (1, 4)
        assert sessions() == (4, None)


def test_a_tool_that_was_declared_after_the_import_is_no_longer_shown_as_a_write(lab):
    import_lookups(lab)
    assert lab.json("show", "one")["calls"][1]["consequence"] == "took effect if it is a write"
    lab.configure('[tools.get_charge]\neffect = "read"')
    with ui(lab) as api:
        page = api.get("/sessions/one").json()
        assert page["writes"] == []
        assert api.get("/diff?a=one&b=three").json()["calls"][1]["sides"][0].get("consequence") is None
    for call in (page["calls"][1], lab.json("show", "one")["calls"][1]):
        assert (call["effect"], call["declared"], call.get("consequence")) == ("read", True, None)
