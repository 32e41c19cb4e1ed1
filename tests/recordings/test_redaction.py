import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from aiohttp import web
from botocore.eventstream import EventStreamBuffer
from elsewise.recordings.http.streams import AWS_EVENTS, aws_frame
from elsewise.recordings.redaction.credentials import RedactionRules
from elsewise.recordings.redaction.redactor import Redactor
from elsewise.recordings.redaction.vault import Vault
from elsewise.recordings.searchers import searcher_for

from support.lab import CHAT, asks, chat, completion, result, tool, wait_until

SECRET = "s3cr3t-Value-0042"


def carriers(secret):
    mcp = {"type": "mcp", "headers": {"X-Custom": secret}}
    return {
        "bearer": ("/api/x", {"headers": {"authorization": f"Bearer {secret}"}}),
        "basic": ("/api/x", {"auth": ("kim", secret)}),
        "api key": ("/api/x", {"headers": {"X-Goog-Api-Key": secret}}),
        "cookie": ("/api/x", {"headers": {"cookie": f"theme=dark; sid={secret}"}}),
        "query": ("/api/x", {"params": {"key": secret, "q": "a"}}),
        "signed url": ("/api/x", {"params": {"X-Amz-Signature": secret}}),
        "path": (f"/api/bot123456:{secret}/getMe", {}),
        "json": ("/api/x", {"json": {"auth": {"clientSecret": secret}}}),
        "form": ("/api/x", {"data": {"user[password]": secret, "a": "b"}}),
        "multipart": ("/api/x", {"data": {"token": secret}, "files": {"f": b"data"}}),
        "url in json": ("/api/x", {"json": {"dsn": f"postgres://kim:{secret}@db/x"}}),
        "env file": ("/api/x", {"json": {"file": f"DEBUG=1\nDB_PASSWORD={secret}\n"}}),
        "yaml": ("/api/x", {"content": f"user: kim\n  password: '{secret}'\n"}),
        "list": ("/api/x", {"json": {"api_keys": [secret]}}),
        "wrapped": ("/api/x", {"json": {"password": {"value": secret}}}),
        "hosted mcp": ("/openai/responses", {"json": {"tools": [mcp]}}),
        "tool result": (CHAT, {"json": chat(asks("login", {}), result(json.dumps({"access_token": secret})))}),
    }


@pytest.mark.parametrize("carrier", carriers(""))
def test_a_credential_goes_upstream_but_not_to_disk_and_replays_with_another(lab, carrier):
    lab.upstream.handler = lambda seen: web.json_response({"echo": SECRET}, headers={"x-echo": SECRET})
    path, options = carriers(SECRET)[carrier]
    with lab.proxy("record") as client:
        client.post(path, **options)
        stored = lab.stored_bytes()
    encoded = base64.b64encode(f"kim:{SECRET}".encode())
    [seen] = lab.upstream.seen
    sent = f"{seen.target} {list(seen.headers.values())}".encode() + seen.body
    assert SECRET.encode() in sent or encoded in sent
    assert (SECRET.encode() in stored, encoded in stored) == (False, False)
    path, options = carriers("another-Value-0077")[carrier]
    with lab.proxy("replay") as client:
        assert client.post(path, **options).status_code == 200
    assert b"another-Value" not in lab.stored_bytes()


@pytest.mark.parametrize("query", ["q=a", "q=a&key=", "q=a&key=x"])
def test_a_redacted_session_replays_with_no_key_or_a_short_one(lab, query):
    with lab.proxy("record") as client:
        client.get(f"/api/x?key={SECRET}&q=a", headers={"authorization": SECRET})
    with lab.proxy("replay") as client:
        assert client.get(f"/api/x?{query}").status_code == 200


def test_distinct_secrets_keep_distinct_answers(lab):
    def whoami(client, token):
        return client.get("/api/me", params={"access_token": token}).json().get("number")

    with lab.proxy("record") as client:
        assert [whoami(client, "alice-000001"), whoami(client, "bob-00000002")] == [1, 2]
        client.get("/api/alice-only", params={"access_token": "alice-000001"})
    with lab.proxy("replay") as client:
        assert [whoami(client, "bob-00000002"), whoami(client, "alice-000001")] == [2, 1]
        assert client.get("/api/alice-only", params={"access_token": "bob-00000002"}).status_code == 424
    with lab.proxy("replay") as client:
        assert [whoami(client, token) for token in ("x-00000001", "y-00000002", "x-00000001")] == [1, 2, 1]


def test_model_output_and_cursors_are_not_redacted_by_name(lab):
    said = completion(asks("f", {"password": "made-up-123456"})) | {"logprobs": [{"token": "Hello-12345"}]}
    page = {"next_page_token": "CiAKGjBpNDd2Nmp2", "nextToken": "abc123def456", "cursor": "Y3Vyc29yOjE="}
    lab.upstream.handler = lambda seen: said if "chat" in seen.target else page
    for mode in ("record", "replay"):
        with lab.proxy(mode, allow_in_process=("*",)) as client:
            assert client.post(CHAT, json=chat("hi")).json() == said
            assert client.post(CHAT, json=chat("hi", said["choices"][0]["message"], result("ok"))).json() == said
            assert client.get("/api/list?pageToken=CiAKGjBpNDd2Nmp2").json() == page
    assert lab.calls()[-1].request.query == "pageToken=CiAKGjBpNDd2Nmp2"


def test_a_secret_from_the_environment_is_known_and_recognised_without_it(lab):
    with lab.proxy("record", environ={"SHOP_API_KEY": SECRET, "PWD": "/home/kim/project"}) as client:
        client.post(f"/api/hook/{SECRET}", json={"text": f"use {SECRET}.", "dir": "/home/kim/project"})
    with lab.proxy("replay") as client:
        reply = client.post(f"/api/hook/{SECRET}", json={"text": f"use {SECRET}.", "dir": "/home/kim/project"})
    assert reply.status_code == 200
    assert SECRET.encode() not in lab.stored_bytes() and b"/home/kim/project" in lab.stored_bytes()


def test_the_users_patterns_hide_data_that_must_still_match(lab):
    lab.configure("[redact]\npatterns = ['\\d{9}', '\\w+@example\\.com']\nnames = ['pin']\nkeep = ['secret']")
    lab.upstream.handler = lambda seen: {"ssn": 123456789, "pin": "4711", "secret": "santa", "to": "a\nkim@example.com"}
    with lab.proxy("record") as client:
        client.get("/api/people/123456789", params={"mail": "kim@example.com"})
    assert not any(value in lab.stored_bytes() for value in (b"123456789", b"kim", b'"4711"'))
    with lab.proxy("replay") as client:
        assert client.get("/api/people/123456789", params={"mail": "kim@example.com"}).json()["secret"] == "santa"
        assert client.get("/api/people/987654321", params={"mail": "kim@example.com"}).status_code == 424


@pytest.mark.parametrize("content_type", ["text/event-stream", "text/plain", "application/json"])
def test_a_secret_split_between_network_chunks_is_still_redacted(lab, content_type):
    pieces = [b"data: " + SECRET[:9].encode(), SECRET[9:].encode() + b"\n\n"]
    lab.upstream.handler = lambda seen: seen.stream(pieces[0], asyncio.sleep(0.2), pieces[1], content_type=content_type)
    with lab.proxy("record") as client:
        assert client.get("/api/x", headers={"x-api-key": SECRET}).content == b"".join(pieces)
    assert lab.calls()[0].reply.body.startswith(b"data: elsewise-secret-")
    assert SECRET[:9].encode() not in lab.stored_bytes()


def test_a_redacted_binary_event_keeps_valid_checksums(lab):
    frame = aws_frame({":event-type": "chunk"}, {"text": SECRET})
    lab.upstream.handler = lambda seen: seen.stream(frame, content_type=AWS_EVENTS)
    with lab.proxy("record") as client:
        client.get("/api/x", headers={"x-api-key": SECRET})
    buffer = EventStreamBuffer()
    buffer.add_data(lab.calls()[0].reply.body)
    assert [json.loads(event.payload)["text"][:16] for event in buffer] == ["elsewise-secret-"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", SECRET],
        [f"--token={SECRET}"],
        ["env", f"DB_PASSWORD={SECRET}"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        ["-u", f"kim:{SECRET}"],
        [f"https://h.example/?access_token={SECRET}"],
        ["sh", "-c", f"API_KEY={SECRET} agent --fast"],
        ["sh", "-c", f"agent --api-key '{SECRET}'"],
    ],
)
def test_command_lines_are_redacted(arguments):
    redacted = Redactor("salt", RedactionRules()).command(["agent", *arguments, "--model", "small"])
    assert SECRET not in " ".join(redacted) and redacted[-2:] == ["--model", "small"]


def test_a_session_keeps_a_fingerprint_of_its_caller_and_a_run_inherits_it(lab):
    for session, key in (("s1", SECRET), ("s2", SECRET), ("s3", "another-key-1")):
        with lab.proxy("record", session) as client:
            client.get("/api/x", headers={"x-api-key": key})
    with lab.proxy("replay", "s1@run") as client:
        client.get("/api/x")
    exported = lab.json("export", "s1", "s2", "s1@run", "s3")["sessions"]
    first, *others = (session["callers"]["api"] for session in exported)
    assert [other == first for other in others] == [True, True, False]


def test_ordinary_words_and_code_are_not_taken_for_secrets(lab):
    text = "postgresql is required\npassword: str\napi_key=os.environ['K1234567']\norder-12345"
    first = web.json_response({"errors": {"password": "required"}}, headers={"surrogate-key": "order-12345"})
    lab.upstream.answers(first, {"text": text})
    with lab.proxy("record", environ={"POSTGRES_PASSWORD": "postgres"}) as client:
        client.get("/api/a")
        client.get("/api/b")
    assert lab.calls()[1].reply.value == {"text": text}


def test_a_value_is_wiped_from_earlier_and_unfinished_calls_once_it_proves_a_credential(lab):
    gate = threading.Event()

    async def answer(seen):
        if seen.target == "/slow":
            await asyncio.to_thread(gate.wait, 30)
        return {"value": SECRET}

    lab.configure(tool("slow", "POST /slow", "read"))
    lab.upstream.handler = answer
    with lab.proxy("record") as client, ThreadPoolExecutor() as pool:
        client.get("/api/early")
        slow = pool.submit(client.post, "/api/slow", json={"note": SECRET})
        wait_until(lambda: len(lab.upstream.seen) == 2)
        client.post("/api/login", json={"password": SECRET, "passcode": 918273645})
        gate.set()
        assert slow.result().is_success
        assert SECRET.encode() not in lab.stored_bytes() and b"918273645" not in lab.stored_bytes()


def test_a_secret_is_replaced_after_two_threads_have_used_the_vault_at_once(monkeypatch):
    both_inside = threading.Barrier(2, timeout=0.2)

    def when_both_are_inside(texts):
        with suppress(threading.BrokenBarrierError):
            both_inside.wait()
        return searcher_for(texts)

    monkeypatch.setattr("elsewise.recordings.redaction.vault.searcher_for", when_both_are_inside)
    vault = Vault("salt")
    first = vault.placeholder(SECRET).encode()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(vault.replace_all, [SECRET.encode()] * 2)) == [first] * 2
    second = vault.placeholder("an0ther-Value-0043").encode()
    assert vault.replace_all(b"an0ther-Value-0043") == second
