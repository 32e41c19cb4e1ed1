import asyncio
import random
import resource
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlite_utils
from elsewise.recordings.calls import Call, Session
from elsewise.recordings.http.messages import Reply, Request
from elsewise.recordings.store import connection
from elsewise.recordings.store.store import Store

from support.lab import CHAT, ELSEWISE, agent, chat, message_of, wait_until


def test_the_store_is_private_in_wal_mode_and_readable_by_other_tools(lab):
    with lab.proxy("record") as client:
        client.post("/api/x", json={"a": "é"})
        assert {path.stat().st_mode & 0o777 for path in lab.folder.glob("elsewise.db*")} == {0o600}
    with closing(sqlite_utils.Database("elsewise.db")) as db:
        assert db.journal_mode == "wal"
        assert [(row["path"], db["bodies"].get(row["request_body"])["data"]) for row in db["calls"].rows] == [
            ("/x", '{"a":"é"}')
        ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"PRAGMA application_id = {connection.APPLICATION_ID}; PRAGMA user_version = 99", "newer Elsewise"),
        ("CREATE TABLE theirs (a)", "other program"),
        (None, "not an Elsewise store"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_untouched(lab, script, expected):
    path = lab.folder / "elsewise.db"
    if script:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
    else:
        path.write_text("notes " * 100)
    before = path.read_bytes()
    assert expected in lab.cli("ls", status=1).stderr
    assert lab.stored_bytes() == before


def test_a_migration_runs_once_keeps_the_data_and_is_all_or_nothing(lab, monkeypatch):
    with lab.proxy("record") as client:
        client.get("/api/x")

    def add_column(db):
        db.table("calls").add_column("extra", str)

    monkeypatch.setattr(connection, "VERSIONS", [*connection.VERSIONS, [add_column, lambda db: db.execute("broken")]])
    lab.cli("ls", status=1)
    connection.VERSIONS[-1] = [add_column]
    assert [len(lab.calls()), len(lab.calls())] == [1, 1]


def test_after_kill_9_the_store_has_the_reply_and_the_intent(lab):
    arrived = threading.Event()

    async def hang_on_the_write(seen):
        if seen.method == "POST":
            arrived.set()
            await asyncio.sleep(600)
        return {"told": "the agent"}

    lab.upstream.handler = hang_on_the_write
    command = agent("call('/read')\ntry: call('/pay', {'cents': 5})\nexcept OSError: pass")
    with subprocess.Popen([*ELSEWISE, "record", "--session", "s1", *command]) as process:
        assert arrived.wait(60)
        process.kill()
    read, write = lab.calls()
    assert (read.reply.value, write.state, write.request.body) == ({"told": "the agent"}, "unknown", b'{"cents": 5}')


def test_with_no_room_to_log_a_write_it_is_not_sent(lab):
    with Store(lab.folder / "elsewise.db"):
        pass
    command = agent("print(call('/pay', {'filler': os.urandom(3_000_000).hex()}))")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))  # noqa: E731
    done = lab.run("record", *command, status=3, preexec_fn=limit)
    assert done.stdout == "424\n" and "disk" in done.stderr and "was not sent" in done.stderr
    assert lab.upstream.seen == []


def test_a_reply_that_cannot_be_stored_is_withheld(lab):
    def break_the_store(seen):
        with closing(sqlite3.connect("elsewise.db")) as db:
            db.execute("DROP TABLE bodies")
        return {"unlogged": True}

    lab.upstream.handler = break_the_store
    with lab.proxy("record") as client:
        reply = client.post("/api/pay")
    assert reply.status_code == 424 and "was sent, but its reply is withheld" in message_of(reply)


def test_rm_wipes_the_data_and_removes_all_or_none(lab):
    for name in ("s1", "s2"):
        with lab.proxy("record", name) as client:
            client.post("/api/x", json={"note": f"private to {name}"})
    lab.cli("rm", "s1", "nope", status=2)
    assert wait_until(lab.calls)
    with Store(lab.folder / "elsewise.db"):  # another process has it open, so the log outlives the command
        lab.cli("rm", "s1")
        assert b"private to s1" not in lab.stored_bytes() and b"private to s2" in lab.stored_bytes()


@pytest.mark.parametrize("meanwhile", ["nothing", "another call", "a removal"])
def test_a_request_that_was_packed_ahead_reads_back_whole(tmp_path, meanwhile):
    def call(text):
        return Call(Request("api", "POST", "/", body=f"{'the same start, ' * 20}{text * 50}".encode()))

    with Store(tmp_path / "store.db") as store:
        kept, removed = Session("kept", "record"), Session("removed", "record")
        store.add_session(kept)
        store.add_session(removed)
        calls = [call("first "), call("first, and then more ")]
        store.save_calls(kept, calls[:1])
        store.prepare_call(kept, calls[-1])
        if meanwhile == "another call":
            calls.insert(1, call("quite unlike "))
            store.save_calls(kept, calls[1:2])
        elif meanwhile == "a removal":
            store.delete(removed, [kept])
        store.save_calls(kept, calls[-1:])
        assert [each.request.body for each in store.calls(kept)] == [each.request.body for each in calls]


def test_a_large_text_with_no_repeats_is_stored_smaller_and_reads_back_whole(tmp_path):
    bodies = [random.Random(seed).randbytes(20_000).hex().encode() for seed in range(3)]
    with Store(tmp_path / "store.db") as store:
        store.add_session(session := Session("s", "record"))
        store.save_calls(session, [Call(Request("api", "POST", "/", body=body)) for body in bodies])
        assert [call.request.body for call in store.calls(session)] == bodies
        assert store.query("SELECT max(length(data)) FROM bodies")[0][0] < 24_000


def test_a_long_list_of_like_records_takes_a_tenth_of_its_size(tmp_path):
    def listing(kind):
        return Reply.of_json([{kind: n, "url": f"https://example.com/{kind}/{n}", "state": "open"} for n in range(999)])

    calls = [Call(Request("api", "GET", f"/{kind}"), listing(kind)) for kind in ("issues", "pulls")]
    with Store(tmp_path / "store.db") as store:
        store.add_session(session := Session("s", "record"))
        store.save_calls(session, calls)
        assert [call.reply.body for call in store.calls(session)] == [call.reply.body for call in calls]
        assert store.query("SELECT max(length(data)) FROM bodies")[0][0] < len(calls[1].reply.body) / 10


def test_the_log_of_large_calls_stays_near_32_mb(tmp_path):
    with Store(tmp_path / "store.db") as store:
        store.add_session(session := Session("s", "record"))
        for seed in range(25):
            store.save_calls(session, [Call(Request("api", "POST", "/", body=random.Random(seed).randbytes(2**21)))])
        assert 30 < (tmp_path / "store.db-wal").stat().st_size / 2**20 < 36


def test_calls_that_come_together_are_each_stored_before_their_reply(lab, monkeypatch):
    monkeypatch.setattr("elsewise.proxy.runs.committer._FLUSHES_PER_CHECKPOINT", 3)
    monkeypatch.setattr("elsewise.proxy.runs.committer._LONG_LOG", 0)

    def converse(name):
        with closing(sqlite3.connect("elsewise.db")) as db:
            for number in range(1, 16):
                client.post(f"/s/{name}{CHAT}", json=chat(f"{name} {number}"))
                stored = "SELECT count(*) FROM calls JOIN sessions ON sessions.id = session_id WHERE name = ?"
                assert db.execute(stored, [name]).fetchone() == (number,)

    with lab.proxy("record", None) as client, ThreadPoolExecutor(8) as threads:
        list(threads.map(converse, "abcdefgh"))
        wait_until(lambda: "elsewise_calls_under_way 0" in client.get("/metrics").text)
    for name in "abcdefgh":
        assert [call.request.content.value for call in lab.calls(name)] == [chat(f"{name} {n}") for n in range(1, 16)]
