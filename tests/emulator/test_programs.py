"""Unrecorded calls to a tracker, each compared with what the tracker itself answers."""

import json
from urllib.parse import parse_qsl

import pytest

from support.lab import message_of, source_of, tool
from support.tracker import POLICY, Tracker, record, send, ticket
from support.visits import import_visits

SESSIONS = {
    "browse": ["GET /tickets?limit=4", "GET /tickets?limit=4&offset=4", "GET /tickets?queue=web", "GET /tickets/77"],
    "search": [
        "GET /tickets?q=Printer",
        "GET /tickets?q=fails+login",
        "GET /tickets?q=chair",
        "GET /tickets/1",
        "GET /tickets/1/replies",
    ],
    "file": [("POST /tickets", {"title": "door squeaks", "queue": "desk"})],
    "answer": [("POST /tickets/1/replies", {"text": "On my way"})],
    "retitle": ["GET /tickets/2", ("PATCH /tickets/2", {"title": "login fails twice"})],
    "drop": ["DELETE /tickets/3", "GET /tickets/3"],
    "look again": ["GET /tickets/2"],  # which shows that every session begins in the same state
}
RUNS = {
    "gets, filters, searches and pages": [
        "GET /tickets/5",
        "GET /tickets?queue=desk",
        "GET /tickets?q=LOGIN",
        "GET /tickets?q=nothing",
        "GET /tickets?limit=2&offset=3",
        "GET /tickets?queue=web&limit=1",
        "GET /tickets/123",
    ],
    "an update from one example": [
        ("PATCH /tickets/6", {"title": "printer on a broken chair"}),
        "GET /tickets/6",
        "GET /tickets?q=printer",
    ],
    "a counter on the parent": [
        ("POST /tickets/1/replies", {"text": "Any other words at all"}),
        "GET /tickets/1",
        "GET /tickets?queue=web",
    ],
    "a delete": ["DELETE /tickets/4", "GET /tickets/4", "GET /tickets?limit=5"],
}


@pytest.fixture
def tracker(lab):
    lab.configure(POLICY)
    lab.upstream.handler = Tracker()
    record(lab, SESSIONS)
    lab.upstream.seen.clear()
    return Tracker()


def without_new_ids(value):
    return {name: part for name, part in value.items() if name != "id"} if "author" in value else value


@pytest.mark.parametrize("mode", ["emulate", "shadow"])
def test_unrecorded_calls_get_the_real_systems_answers(lab, tracker, mode):
    with lab.proxy(mode, None) as client:
        for number, calls in enumerate(RUNS.values()):
            tracker.reset()
            root = f"/s/browse@{number}" if mode == "emulate" else f"/s/new{number}"
            for line, body in ((call, None) if isinstance(call, str) else call for call in calls):
                method, target = line.split()
                path, _, query = target.partition("?")
                status, real = tracker.answer(method, path, dict(parse_qsl(query)), body or {})
                reply = client.request(method, f"{root}/api{target}", json=body)
                assert (reply.status_code, without_new_ids(reply.json())) == (status, without_new_ids(real)), line
    assert {seen.method for seen in lab.upstream.seen} == ({"GET"} if mode == "shadow" else set())


@pytest.mark.parametrize("mode", ["emulate", "shadow"])
def test_each_new_record_gets_its_own_number_and_is_never_asked_for_live(lab, tracker, mode):
    with lab.proxy(mode, "browse" if mode == "emulate" else "new") as client:
        made = [send(client, "POST /tickets", {"title": "same", "queue": "web"}).json() for _ in range(2)]
        assert len({each[key] for each in made for key in ("id", "number")} - set(range(1, 8))) == 4
        assert [send(client, f"GET /tickets/{each['number']}").json() for each in made] == made
        assert send(client, f"GET /tickets/{made[0]['number']}/replies").json() == []
        assert send(client, "GET /tickets?queue=web").json()["items"][:2] == made[::-1]
    assert [seen.target for seen in lab.upstream.seen] == (["/tickets?queue=web"] if mode == "shadow" else [])


@pytest.mark.parametrize("line", ["GET /tickets/2/replies", "GET /tickets?sort=title", "GET /tickets/9"])
def test_what_no_real_call_shows_is_refused(lab, tracker, line):
    with lab.proxy("emulate", "browse") as client:
        assert source_of(send(client, line)) == "rejected"


def test_a_write_that_is_not_understood_spoils_reads_offline_and_is_flagged_in_shadow(lab, tracker):
    lab.configure(POLICY + '[tools.tidy]\nupstream = "api"\nmatch = "POST /tidy"\non_miss = "stubbed"')
    lab.upstream.handler.reset()
    with lab.proxy("emulate", "browse") as client:
        send(client, "POST /tidy")
        assert "tidy" in message_of(send(client, "GET /tickets?queue=web"))
    with lab.proxy("shadow", "new") as client:
        send(client, "POST /tidy")
        assert source_of(send(client, "GET /tickets/5")) == "live"
    assert "may not show this run's writes" in lab.calls("new")[-1].note


def test_where_sessions_disagree_the_runs_own_recording_is_believed_or_none(lab, tracker):
    lab.upstream.handler.tickets[5]["title"] = "login loops again"
    record(lab, {"later": ["GET /tickets?limit=7"]})
    titles = {}
    for name in ("browse", "later", "file"):
        with lab.proxy("emulate", name) as client:
            titles[name] = send(client, "GET /tickets/5").json().get("title")
    assert titles == {"browse": "login loops", "later": "login loops again", "file": None}


def test_the_default_stub_is_shaped_like_a_real_success(lab, tracker):
    with lab.proxy("shadow", "new") as client:
        reply = send(client, "POST /tickets", {"title": "odd", "queue": "desk", "rush": True})
    assert (source_of(reply), reply.status_code) == ("stubbed", 201)
    assert reply.json().keys() == tracker.tickets[1].keys() and reply.json()["title"] == "odd"


def test_world_says_what_is_known_and_what_would_help(lab, tracker):
    lab.cli("rm", "file")
    view = lab.json("world")
    tickets = next(each for each in view["types"] if each["type"] == "ticket")
    assert (tickets["keys"][:2], tickets["records"], tickets["complete"]) == (["id", "number"], 7, True)
    roles = {each["tool"]: each["role"] for each in view["tools"]}
    assert (roles["get_ticket"], roles["update_ticket"], roles["delete_ticket"]) == ("get", "update", "delete")
    assert {each["tool"] for each in view["reads_wanted"]} == {"list_replies", "list_tickets"}
    assert view["recordings_wanted"] == ["create_ticket"]
    assert "yes, by list_tickets" in lab.cli("world").stdout


def test_what_is_learned_is_kept_in_the_store_until_the_sessions_change(lab, tracker, monkeypatch):
    first = lab.json("rules")
    with monkeypatch.context() as patched:
        patched.delattr("elsewise.emulator.library.learn_model")
        assert lab.json("rules") == first
    lab.cli("rm", "retitle")
    assert lab.json("rules") != first


def test_the_backtest_hides_a_whole_task_and_runs_on_its_own_answers(lab):
    lab.configure(POLICY)
    lab.upstream.handler = Tracker()
    record(lab, {"a1": ["GET /tickets/1"], "a2": ["GET /tickets/1"]}, task="a")
    record(lab, {"b": ["GET /tickets/2", ("PATCH /tickets/2", {"title": "first try"})]}, task="b")
    # This time the system also shouts the title, which no other session shows.
    answer = lab.upstream.handler.answer
    lab.upstream.handler.answer = lambda *call: answer(*call[:3], {key: text.upper() for key, text in call[3].items()})
    record(lab, {"c": ["GET /tickets/2", ("PATCH /tickets/2", {"title": "second try"}), "GET /tickets/2"]}, task="c")
    mistakes = [(each["session"], each["call"]) for each in lab.json("backtest")["mistakes"]]
    assert {("c", 2), ("c", 3)} <= set(mistakes)
    assert lab.json("backtest", "--tool", "get_ticket", "--limit", 2)["refused"] == 2


def test_a_generic_tool_is_learned_apart_for_each_table_and_its_payload_is_unwrapped(lab):
    tables = {
        "books": [{"id": f"bk{n}x7f3a", "title": f"Title {n}", "shelf": "top", "year": 1990 + n} for n in range(3)],
        "people": [{"id": f"pe{n}x7f3a", "name": f"Name {n}", "town": "Oslo", "fines": n} for n in range(2)],
    }

    def serve(seen):
        _, table, _, *wanted = seen.raw.path.split("/")
        found = [each for each in tables[table] if wanted in ([], [each["id"]])]
        return {"data": found[0] | (seen.json["data"] if seen.body else {}) if wanted else found}

    routes = tool("list", "GET /{table}/rows", "read") + tool("get", "GET /{table}/rows/{id}", "read")
    lab.configure(routes + tool("change", "PATCH /{table}/rows/{id}", "write"))
    lab.upstream.handler = serve
    with lab.proxy("record") as client:
        for line in ("GET /books/rows", "GET /people/rows", "GET /books/rows/bk0x7f3a", "GET /people/rows/pe0x7f3a"):
            send(client, line)
        send(client, "PATCH /books/rows/bk0x7f3a", {"data": {"title": "New title"}})
    with lab.proxy("emulate") as client:
        changed = tables["books"][2] | {"title": "Other words"}
        assert send(client, "PATCH /books/rows/bk2x7f3a", {"data": {"title": "Other words"}}).json() == {
            "data": changed
        }
        assert send(client, "GET /books/rows").json()["data"][2] == changed
        assert send(client, "GET /people/rows/pe1x7f3a").json() == {"data": tables["people"][1]}
        assert source_of(send(client, "PATCH /books/rows/bk1x7f3a", {"title": "Not wrapped"})) == "rejected"


def test_a_system_that_keeps_its_writes_is_not_answered_from_before_them(lab):
    lab.configure(POLICY)
    lab.upstream.handler = Tracker()
    lab.upstream.handler.reset = lambda: None
    changes = [("PATCH /tickets/1", {"title": "printer fixed"}), "DELETE /tickets/2"]
    first = ["GET /tickets/1", "GET /tickets/2", "GET /tickets/4", "GET /tickets?queue=desk", *changes]
    record(lab, {"a": first, "b": ["GET /tickets?queue=web"]})
    with lab.proxy("emulate", "b") as client:
        assert send(client, "GET /tickets/1").json()["title"] == "printer fixed"
        assert send(client, "GET /tickets/4").json()["title"] == "slow search"
        assert [source_of(send(client, f"GET /tickets{rest}")) for rest in ("/2", "?queue=desk")] == ["rejected"] * 2
    with lab.proxy("shadow", "c") as client:
        assert source_of(send(client, "DELETE /tickets/2")) == "stubbed"


def test_a_delete_that_no_read_has_followed_may_only_mark_the_record(lab):
    lab.configure(POLICY)
    lab.upstream.handler = Tracker()
    record(lab, {"a": ["GET /tickets", "GET /tickets/1", "GET /tickets?q=printer", "DELETE /tickets/2"]})
    with lab.proxy("emulate", "a") as client:
        assert source_of(send(client, "GET /tickets?q=jams")) == "rejected", "it may search by prefix"
        assert [source_of(send(client, f"{method} /tickets/3")) for method in ("DELETE", "GET")] == [
            "derived",
            "rejected",
        ]


def test_one_tool_that_ignores_a_limit_and_one_unknown_filter_value_spoil_nothing_else(lab):
    notes = [{"id": f"nt_{n}", "state": ["open", "shut"][n % 3 == 0]} for n in range(1, 8)]

    def serve(seen):
        if seen.raw.path == "/shelves":
            return [{"id": f"sh_{n}", "height": n} for n in range(4)]
        state = seen.raw.query.get("state")
        shown = [each for each in notes if state == "all" or each["state"] == ("shut" if state == "shut" else "open")]
        return shown[: int(seen.raw.query.get("limit", 50))]

    lab.configure(tool("list_notes", "GET /notes", "read") + tool("list_shelves", "GET /shelves", "read"))
    lab.upstream.handler = serve
    with lab.proxy("record") as client:
        for query in ("state=all", "state=bogus", "state=shut", "state=all&limit=2"):
            send(client, f"GET /notes?{query}")
        send(client, "GET /shelves?limit=2")
    with lab.proxy("emulate") as client:
        assert send(client, "GET /notes?state=all&limit=3").json() == notes[:3]
        assert source_of(send(client, "GET /shelves?limit=1")) == "rejected"


def test_a_call_by_name_borrows_the_answer_that_the_same_call_got_over_http(lab):
    lab.configure(tool("get_page", "POST /page", "read"))
    lab.upstream.handler = lambda seen: f"The page {seen.json['name']}"
    for name in ("one", "two"):
        with lab.proxy("record", name) as client:
            real = send(client, "POST /page", {"name": name})
    with lab.proxy("emulate", "one") as client:
        borrowed = client.post("/tools/get_page", json={"name": "two"})
        assert (source_of(borrowed), borrowed.text) == ("borrowed", real.text)
        assert source_of(client.post("/tools/get_page", json={"name": "three"})) == "rejected"


def test_a_recording_from_before_the_upstream_was_named_does_not_cost_a_tool_its_rule(lab):
    made = json.dumps(ticket(8, "lift stuck"))
    import_visits(lab, {"by-name": [("create_ticket", {"title": "lift stuck"}, made)]}, POLICY)
    lab.upstream.handler = Tracker()
    record(lab, {title: [("POST /tickets", {"title": title})] for title in ("door stuck", "lamp out")})
    with lab.proxy("emulate", "lamp out") as client:
        reply = send(client, "POST /tickets", {"title": "fan loud"})
    assert (source_of(reply), reply.status_code, reply.json()["title"]) == ("derived", 201, "fan loud")
