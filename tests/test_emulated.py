import json

import pytest
from aiohttp import web
from support import completion, message_of, source_of, tool

EMULATOR = '[emulator]\nbase_url = "URL/emulator"\nmodel = "small"\napi_key_env = "EMULATOR_KEY"\n'
REFUND = tool("refund", "POST /refunds", "write", 'on_miss = ["emulated"]')
GOOD = {"id": "re_9", "charge": "ch_2", "cents": 7}


def emulate(lab, model_reply, mode="emulate", key="caller-key-1", api=""):
    lab.configure(EMULATOR + REFUND, api=api)
    lab.upstream.answers(web.json_response({"id": "re_1", "charge": "ch_1", "cents": 5}, status=201))
    with lab.proxy("record") as client:
        client.post("/api/refunds", json={"charge": "ch_1"}, headers={"x-api-key": "caller-key-1"})
    lab.upstream.handler = lambda seen: model_reply
    environ = {"EMULATOR_KEY": "emulator-key-1", "OPENAI_API_KEY": "the-agents-key"}
    with lab.proxy(mode, "s2" if mode == "shadow" else "s1", environ=environ) as client:
        return client.post("/api/refunds", json={"charge": "ch_2"}, headers={"x-api-key": key})


@pytest.mark.parametrize("mode", ["replay", "emulate", "shadow"])
def test_the_model_sees_real_examples_and_its_reply_is_labelled(lab, mode):
    reply = emulate(lab, completion(f"```json\n{json.dumps(GOOD)}\n```"), mode)
    assert (reply.status_code, reply.json(), source_of(reply)) == (201, GOOD, "emulated")
    _, asked = lab.upstream.seen
    assert (asked.target, asked.headers["authorization"]) == ("/emulator/chat/completions", "Bearer emulator-key-1")
    assert b"re_1" in asked.body and b"ch_2" in asked.body and b"caller-key" not in asked.body


@pytest.mark.parametrize(
    ("model_reply", "expected"),
    [
        (completion("Sure, refunded!"), "not JSON"),
        (completion(json.dumps(GOOD | {"cents": "seven"})), "$.cents"),
        (completion('{"id": "re_9"}'), "required"),
        ({"unexpected": True}, "failed"),
        (401, "bad key"),
    ],
)
def test_a_wrong_shape_or_a_failing_model_is_a_refusal(lab, model_reply, expected):
    failure = web.json_response({"error": {"message": "bad key"}}, status=401)
    reply = emulate(lab, failure if model_reply == 401 else model_reply)
    assert reply.status_code == 424 and expected in message_of(reply)


@pytest.mark.parametrize(("api", "status"), [("", 424), ("share = true", 201)])
def test_another_callers_examples_are_shown_only_if_the_upstream_shares(lab, api, status):
    assert emulate(lab, completion(json.dumps(GOOD)), "shadow", key="someone-else-2", api=api).status_code == status
