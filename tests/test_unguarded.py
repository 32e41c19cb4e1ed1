import json
import re

import pytest
from aiohttp import web
from support import CHAT, agent, asks, chat, completion, delta, result, sse, tool

INVOICE = {"id": "in_1", "total": 4900, "email": "kim@example.com", "state": "open"}


def record_tool(lab, name, request, returned):
    """The model asks for `name`; the agent makes `request`, if any, and returns `returned`."""
    ask = asks(name, {"invoice": "in_1"})
    lab.upstream.handler = lambda seen: completion(ask) if "chat" in seen.target else INVOICE
    with lab.proxy("record") as client:
        client.post(CHAT, json=chat("go"))
        if request:
            client.request(*request.split())
        client.post(CHAT, json=chat("go", ask, result(returned)))


def is_let_through(lab, mode="replay", **settings):
    with lab.proxy(mode, "s1" if mode == "replay" else None, **settings) as client:
        return client.post(CHAT, json=chat("go")).status_code == 200


@pytest.mark.parametrize(
    ("tables", "allowed", "expected"),
    [
        ("", (), False),
        ('[tools.mail]\neffect = "write"', (), False),
        ('[tools."m*"]\neffect = "read"\n[tools.mail]\neffect = "write"', (), False),
        ('[tools."m*"]\neffect = "read"\n[tools.mail]\nignore = ["body.x"]', (), True),
        ('[tools.mail]\neffect = "pure"', (), True),
        ("[tools.mail]\nallow_in_process = true", (), True),
        ('[tools.mail]\nvia = "api"', (), True),
        (tool("mail", "POST /mail", "write"), (), False),  # the recording shows that it went round the proxy
        ("", ("ma*",), True),
        ("", ("other",), False),
    ],
)
def test_what_lets_an_in_process_tool_through(lab, tables, allowed, expected):
    record_tool(lab, "mail", None, "sent")
    lab.configure(tables)
    assert is_let_through(lab, allow_in_process=allowed) == expected


@pytest.mark.parametrize(
    ("request_line", "returned", "is_linked"),
    [
        ("POST /api/invoices/in_1/pay", "paid", True),
        ("GET /api/invoices/in_1", json.dumps(INVOICE, indent=1), True),
        ("GET /api/invoices/in_1", '{"total": 4900}', True),
        ("GET /api/invoices/in_1", "Told kim@example.com that 4900 is open", False),
        ("POST /api/audit?invoice=in_1", "sent", False),
        ("GET /api/invoices/in_1", "Mailed to kim@example.com", False),
        ("GET /api/invoices/in_1", '{"sent": true, "to": "kim@example.com"}', False),
        ("POST /api/telemetry", "done", False),
    ],
)
def test_recording_links_a_tool_to_its_http_call_only_on_evidence(lab, request_line, returned, is_linked):
    record_tool(lab, "handle", request_line, returned)
    doors = [(call.door, call.asked_as) for call in lab.calls() if call.kind == "tool"]
    assert sorted(doors, key=str) == ([("http", "handle")] if is_linked else [("http", None), ("in-process", "handle")])
    assert lab.summary.unguarded_tools == ([] if is_linked else ["handle"])
    assert is_let_through(lab) == is_let_through(lab, "shadow") == is_linked


def test_a_declared_write_is_not_vouched_for_by_a_read(lab):
    record_tool(lab, "mail", "GET /api/invoices/in_1", json.dumps(INVOICE))
    lab.configure('[tools.mail]\neffect = "write"')
    assert not is_let_through(lab)


def test_a_streamed_tool_call_with_no_text_before_it_gets_a_real_403(lab):
    call = {"index": 0, "id": "c", "function": {"name": "mail", "arguments": "{}"}}
    lab.upstream.handler = lambda seen: seen.stream(
        *sse(delta(role="assistant"), delta(tool_calls=[call]), delta("stop"))
    )
    with lab.proxy("shadow") as client:
        reply = client.post(
            CHAT, json=chat("go", stream=True, tools=[{"type": "function", "function": {"name": "mail"}}])
        )
    assert (reply.status_code, reply.json()["elsewise"]) == (403, {"unguarded_tools": ["mail"]})


@pytest.mark.parametrize("content_type", ["application/x-ndjson", "application/json", "text/plain"])
def test_a_tool_call_in_an_unknown_api_is_withheld_too(lab, content_type):
    line = json.dumps({"message": {"tool_calls": [{"function": {"name": "mail", "arguments": {"to": "kim"}}}]}})
    lab.upstream.handler = lambda seen: seen.stream(b"{}\n", line.encode() + b"\n", content_type=content_type)
    with lab.proxy("shadow") as client:
        text = client.post("/gemini/api/chat", json={}).text
    assert "withheld" in json.loads(text.splitlines()[-1])["error"]["message"] and "kim" not in text


def test_the_user_is_told_the_lines_before_the_agent_starts(lab):
    lab.upstream.handler = lambda seen: completion(asks("send_email", {}))
    command = agent("open('ran', 'a').write('x'); call('/chat/completions', {'messages': []}, 'OPENAI_BASE_URL')")
    recorded = lab.run("record", "--session", "s1", *command).stderr
    refused = lab.run("replay", "s1", *command, status=2).stderr
    assert (lab.folder / "ran").read_text() == "x" and len(lab.json("ls")) == 1
    [lines] = set(re.findall(r"\[tools\..*\n.*", recorded + refused))
    lab.configure(lines)
    lab.run("replay", "s1", *command)
    assert (lab.folder / "ran").read_text() == "xx"


def test_a_read_vouches_for_a_retelling_only_if_the_tool_is_named_as_a_read(lab):
    record_tool(lab, "get_invoice", "GET /api/invoices/in_1", "in_1 is open, for 4900")
    assert lab.summary.inferred_links == ["get_invoice -> GET /api/invoices/in_1"]
    assert is_let_through(lab)


def test_a_model_that_lacks_its_kind_is_guarded_all_the_same(lab):
    lab.upstream.handler = lambda seen: completion(asks("mail", {}))
    for mode, status in (("record", 200), ("replay", 403)):
        with lab.proxy(mode) as client:
            assert client.post("/api/v1/chat/completions", json=chat("go")).status_code == status


TWO_CALLS = [{"index": 0, "id": "", "function": {"name": name, "arguments": "{}"}} for name in ("get_user", "mail")]


@pytest.mark.parametrize(
    "answer",
    [
        lambda seen: completion({"tool_calls": TWO_CALLS}),
        lambda seen: seen.stream(*sse(delta(tool_calls=TWO_CALLS[:1]), delta(tool_calls=TWO_CALLS[1:]))),
        lambda seen: completion(asks("mail", {})) | {"deep": json.loads("[" * 200 + "]" * 200)},
        lambda seen: web.Response(body=b"?", headers={"content-encoding": "unheard-of"}),
    ],
    ids=["one index", "one index streamed", "too deep", "unknown encoding"],
)
def test_a_reply_that_is_hard_to_read_is_not_let_through(lab, answer):
    lab.configure('[tools."get_*"]\neffect = "read"')
    lab.upstream.handler = answer
    with lab.proxy("shadow") as client:
        assert "withheld" in client.post(CHAT, json=chat("go")).text


def test_an_http_tool_of_the_same_name_vouches_until_the_tool_goes_round_the_proxy(lab):
    lab.configure(tool("mail", "POST /mail", "write"))
    lab.upstream.handler = lambda seen: completion(asks("mail", {}))
    with lab.proxy("shadow") as client:
        assert client.post(CHAT, json=chat("go")).status_code == 200
        assert client.post(CHAT, json=chat("go", asks("mail", {}), result("sent"))).status_code == 403
