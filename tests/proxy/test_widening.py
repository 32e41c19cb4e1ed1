"""Extra reads: widening while recording, and filling a gap later."""

import pytest
from aiohttp import web
from elsewise.policies.policy import FILL

from support.lab import message_of, source_of, tool
from support.tracker import POLICY, Tracker, record, send
from support.visits import import_visits

TASK = ["GET /tickets/1", ("PATCH /tickets/1", {"title": "printer jams daily"})]


@pytest.fixture
def tracker(lab):
    lab.upstream.handler = Tracker()
    return lab.upstream.handler


def lines(lab):
    return [f"{seen.method} {seen.target}" for seen in lab.upstream.seen]


def test_widening_reads_before_the_first_write_with_the_agents_key_and_is_no_call_of_the_agents(lab, tracker):
    lab.configure(POLICY, api='widen = 30\nprobes = [{ tool = "list_tickets", arguments = { q = "chair" } }]')
    with lab.proxy("record") as client:
        client.headers["authorization"] = "Bearer sk-live-4f9a8b7c6d5e"
        send(client, TASK[0]), send(client, *TASK[1])
    assert lines(lab)[:3] == ["GET /tickets/1", "GET /tickets?q=chair", "GET /tickets"]
    assert [line for line in lines(lab) if not line.startswith("GET")] == lines(lab)[-1:] == ["PATCH /tickets/1"]
    assert {seen.headers["authorization"] for seen in lab.upstream.seen} == {"Bearer sk-live-4f9a8b7c6d5e"}
    assert b"4f9a8b7c6d5e" not in lab.stored_bytes()
    assert len(lab.calls()) == 2 and lab.summary.extra_reads == len(lab.upstream.seen) - 2
    with lab.proxy("emulate") as client:
        assert send(client, "GET /tickets/6").json() == tracker.tickets[6]
        assert send(client, "GET /tickets/6/replies").json() == []
    lab.cli("rm", "s1")
    assert [each["name"] for each in lab.json("ls")] == ["s1@emulate-1"]


def test_a_key_in_the_query_goes_with_the_extra_reads_and_no_other_part_of_it_does(lab, tracker):
    lab.configure(POLICY)
    record(lab, {"a": ["GET /tickets/1?api_key=4f9a8b7c6d5e4f9a&view=full"]}, widen=1)
    assert lines(lab)[1] == "GET /tickets?api_key=4f9a8b7c6d5e4f9a" and b"4f9a8b7c6d5e" not in lab.stored_bytes()


def test_widening_follows_a_cursor_to_the_end_of_a_list(lab):
    def page(seen):
        start = int(seen.raw.query.get("cursor", "c0")[1:])
        items = [{"id": f"nt_{n}", "shelf": ["top", "low"][n % 2]} for n in range(7)]
        items = [each for each in items if seen.raw.query.get("shelf", each["shelf"]) == each["shelf"]]
        return {"items": items[start : start + 3], "next_cursor": f"c{start + 3}" if start + 3 < len(items) else None}

    lab.configure(tool("list_notes", "GET /notes", "read"))
    lab.upstream.handler = page
    with lab.proxy("record", widen=8) as client:
        client.get("/api/notes")
    assert lines(lab) == ["GET /notes", "GET /notes?cursor=c3", "GET /notes?cursor=c6"]
    assert [(each["records"], each["complete"]) for each in lab.json("world")["types"]] == [(7, True)]


def test_widening_keeps_to_its_budget_and_skips_what_the_family_has_seen(lab, tracker):
    lab.configure(POLICY)
    record(lab, {"a": TASK[:1], "b": TASK[:1]}, widen=3)
    extra = [line for line in lines(lab) if line != TASK[0]]
    assert len(extra) == len(set(extra)) == 6


def test_a_probe_that_is_no_declared_read_is_never_sent(lab, tracker):
    deleting = '{ tool = "delete_ticket", arguments = { number = 1 } }'
    probes = f'[{deleting}, {{ tool = "get_ticket", arguments = {{ number = "purge" }} }}]'
    lab.configure(POLICY + tool("purge", "GET /tickets/purge", "write"), api=f"widen = 2\nprobes = {probes}")
    record(lab, {"a": TASK[:1]})
    assert len(lines(lab)) == 3 and not any("purge" in line or "DELETE" in line for line in lines(lab))


@pytest.mark.parametrize(("status", "most"), [(429, 1), (500, 3)])
def test_a_system_that_objects_ends_the_widening_and_not_the_recording(lab, tracker, status, most):
    lab.configure(POLICY, api="widen = 50")
    lab.upstream.handler = lambda seen: tracker(seen) if seen.target == "/tickets/1" else web.Response(status=status)
    with lab.proxy("record") as client:
        assert send(client, TASK[0]).is_success and send(client, *TASK[1]).is_success
    assert 1 <= len(lab.upstream.seen) - 2 <= most


def test_a_filled_read_is_rewound_past_the_recordings_writes_and_is_offline_next_time(lab, tracker):
    lab.configure(POLICY)
    before = tracker.answer("GET", "/tickets", {}, {})[1]["items"][:]
    before = [dict(each) for each in before]
    with lab.proxy("record") as client:
        for call in [[TASK[0]], TASK[1], ("POST /tickets", {"title": "door squeaks"})]:
            send(client, *call)
    for live, sources in [((FILL,), ["derived", "live"]), ((), ["borrowed", "borrowed"])]:
        lab.upstream.seen.clear()
        with lab.proxy("emulate", live=live) as client:
            listing, replies = send(client, "GET /tickets"), send(client, "GET /tickets/2/replies")
            assert listing.json() == {"items": before, "total": 7, "has_more": False}
            assert [source_of(listing), source_of(replies)] == sources
        assert len(lab.upstream.seen) == 2 * len(live)


def test_a_read_that_cannot_be_rewound_is_refused_and_no_write_is_filled(lab, tracker):
    lab.configure(POLICY)
    with lab.proxy("record") as client:
        send(client, "GET /tickets/3"), send(client, "DELETE /tickets/3")
    with lab.proxy("emulate", live=(FILL,)) as client:
        assert "cannot be undone" in message_of(send(client, "GET /tickets"))
        assert source_of(send(client, "POST /tickets", {"title": "new"})) == "rejected"
    assert lines(lab)[2:] == ["GET /tickets"]
    assert "needs emulate mode" in lab.cli("serve", "--mode", "shadow", "--fill", status=2).stderr


def test_the_words_of_an_error_that_no_policy_marks_are_not_taken_for_a_name(lab):
    calls = [
        ("get_rooms", {"floor": 2}, "TypeError: no argument named floor"),
        ("get_rooms", {}, '["hall", "attic", "cellar"]'),
        *(("get_light", {"room": room}, "on") for room in ("hall", "attic")),
    ]
    import_visits(lab, {"tour": calls})
    wanted = {each["tool"]: each["arguments"] for each in lab.json("world")["reads_wanted"]}
    assert wanted["get_light"] == {"room": "cellar"}
