"""What must hold of our parsers for any bytes. As a program, it fuzzes them with atheris: python fuzzing.py -runs=N"""

import json
import re
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory


def streams(data):
    from elsewise.recordings import dialects
    from elsewise.recordings.http import mcp
    from elsewise.recordings.http.streams import AWS_EVENTS, JSON_LINES, SSE, Splitter, edit_payload, split

    for content_type in (SSE, AWS_EVENTS, JSON_LINES[0]):
        splitter, events = Splitter(content_type), []
        for start, end in pairwise([0, *sorted(byte % (len(data) + 1) for byte in data[-4:]), len(data)]):
            events += splitter.feed(data[start:end])
        assert events + splitter.rest() == split(data, content_type) and b"".join(split(data, content_type)) == data
        assert edit_payload(data, content_type, bytes) == data
        mcp.messages_in(data, content_type)
        for dialect in dialects.DIALECTS:
            dialects.read_events(dialect, data, content_type)


def requests(data):
    from elsewise.policies.catalog import Catalog
    from elsewise.policies.config.schema import Config
    from elsewise.recordings.errors import BadRequest
    from elsewise.recordings.http.jsonrpc import with_ids_of
    from elsewise.recordings.http.messages import Chunk, Reply, Request
    from elsewise.recordings.matching.keys import request_key
    from elsewise.recordings.redaction.credentials import RedactionRules
    from elsewise.recordings.redaction.redactor import Redactor

    for content_type in ("application/json", "multipart/form-data; boundary=b", "application/x-www-form-urlencoded"):
        request, reply = (
            Request("api", "POST", "/mcp", "", [("content-type", content_type)], data),
            Reply(200, [], [Chunk(0, data)]),
        )
        with suppress(BadRequest):
            operation = Catalog(Config()).identify(request)
            request_key(Redactor("salt", RedactionRules()).request(request), operation, RedactionRules())
            operation.arguments(request), operation.has_failed(reply)
            with_ids_of({"jsonrpc": "2.0", "id": "new"}, request.content.value, reply)


def shortcuts(data):
    """The quick paths agree with the slow ones that they stand in for."""

    from elsewise.recordings.errors import BadRequest
    from elsewise.recordings.http import bodies
    from elsewise.recordings.redaction.credentials import RedactionRules
    from elsewise.recordings.redaction.redactor import Redactor
    from elsewise.recordings.store.bodies import Packed, pack

    def parsed(parse):
        try:
            content = parse(data)
        except (ValueError, BadRequest):
            return None
        return json.dumps(content.value), content.repeats_keys

    assert parsed(bodies.parse_json) == parsed(bodies._parse_exactly)
    for rules in (RedactionRules(), RedactionRules(names=frozenset({"card[number]"}))):
        text = data.decode(errors="surrogateescape")
        redactor = Redactor("salt", rules)
        redactor.text(text)
        assert isinstance(redactor.value([text, json.dumps([text])]), list)  # redaction leaves JSON whole
    base, body = data * 3, data + data[::-1] * 2 + data[len(data) // 2 :]
    has_base, head, tail, is_compressed, packed = pack(body, base, 0)
    assert Packed(packed, is_compressed, Packed(base) if has_base else None, head, tail).unpacked() == body


def files(data):
    from elsewise.recordings.errors import ElsewiseError
    from elsewise.recordings.formats import read_file

    with TemporaryDirectory() as folder, suppress(ElsewiseError):
        Path(folder, "file").write_bytes(data)
        read_file(Path(folder, "file"), [], 2**20)


def conversations(data):
    """A model request has a key in every dialect, and a grown one reads as it does whole."""
    from elsewise.recordings.conversations.appended import OpenList
    from elsewise.recordings.dialects.editors import EDITORS
    from elsewise.recordings.http.bodies import json_or
    from elsewise.recordings.matching.noise import changed_tokens, temporary_folder_pattern
    from elsewise.recordings.matching.normal_form import with_paired_calls, with_sorted_sets

    if isinstance(body := json_or(data), dict):
        for editor in EDITORS.values():
            with_paired_calls(with_sorted_sets(body | {editor.key: body.get("messages")}, editor), editor)
    request = OpenList(b'{"messages": [1', b'], "n": [2]}')
    if grown := request.grown_to(whole := request.head + b"," + data + request.tail):
        assert json.dumps(json.loads(whole)) == json.dumps({"messages": [1, *grown[1]], "n": [2]})
    before, _, after = data.decode(errors="replace").partition("|")
    for token in changed_tokens(before, after) or []:
        re.compile(temporary_folder_pattern(token.before, token.after) or "")


def reviewed(data):
    """Any body comes back from the reviewable format."""
    from elsewise.recordings.calls import Call, Session
    from elsewise.recordings.formats import read_file, review
    from elsewise.recordings.http.messages import Chunk, Reply, Request

    for content_type in ("application/json", "text/event-stream"):
        headers = [("content-type", content_type)]
        call = Call(Request("api", "POST", "/a", "", headers, data), Reply(200, headers, [Chunk(0, data)]))
        with TemporaryDirectory() as folder:
            Path(folder, "file").write_text(review.write([(Session("a", "record"), [call])]))
            (read,) = read_file(Path(folder, "file"), [], 2**20)[0].calls
        assert read.request.body == read.reply.body == data


TARGETS = (streams, requests, shortcuts, files, conversations, reviewed)
SEEDS = [
    b"API_KEY=\xf8aboutcome\ncdef1 API~_KEY=\xf8aboutcome\n",
    b"in /tmp/tmpab12cd34/a on 2026-01-02|in /tmp/tmpzz98yy76/a on 2026-01-03",
    b'{"a":"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIiwiZXhwIjoxfQ.c2lnbmF0dXJlc2lnbmF0dXJl","n":123456789012345678901234}',
    b'event: a\r\ndata: {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"f"}}]}}]}\n\n',
    b'\0\0\0\x25\0\0\0\x0fcrc!\x0b:event-type\x07\0\x01a{"a":1}crc!',
    b'[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"f","arguments":{},"_meta":{"progressToken":1}}}]',
    b'{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"x"}],"isError":true},"id":2}',
    b'--b\r\nContent-Disposition: form-data; name="api_key"; filename="a"\r\n\r\nsecret-12345\r\n--b--',
    b'{"token": "abc123def456", "a": "x\\nAPI_KEY=abcdef123456\\n <pass>w1234</pass> ://u:p4ss@h?sig=abcdefabcdef1"}',
    b"a[b]=1&card[number]=4242424242424242&token=sk-proj-aaaaaaaaaaaaaaaaaaaaaa",
    b'{"messages":[{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"f"}}]},{"role":"tool"}]}',
    b'{"log":{"entries":[{"startedDateTime":"2026-01-01T00:00:00Z","request":{"method":"GET","url":"http://a/b"},'
    b'"response":{"status":200,"content":{"text":"eA==","encoding":"base64"}}}]}}',
    b"interactions:\n- request: {method: GET, uri: 'http://a'}\n  response: {status: {code: 200}, body: x}\n",
    b'{"elsewise":1,"sessions":[{"name":"a","mode":"x",'
    b'"calls":[{"request":{"upstream":"a","method":"GET","path":"/"}}]}]}',
    b'{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"a","startTimeUnixNano":"1","attributes":'
    b'[{"key":"gen_ai.prompt.0.content","value":{"stringValue":"x"}}]}]}]}]}',
    b"title\ntask;trial;outcome\na;1,0;TRUE\nTotal;;1.250,5\n",
    b'{"log":{"entries":[{"request":{"method":"PUT","url":"http://a","postData":{"_file":"a"}},'
    b'"response":{"status":200,"content":{"size":9,"text":"x","mimeType":"a/b;charset=latin1"}}}]}}',
    b"interactions:\n- request: {method: PUT, uri: 'http://a', body: !!python/object/new:_io.BytesIO "
    b"{state: !!python/tuple [x]}}\n  response: {status_code: 200}\n",
    b'{"data":[{"type":"GENERATION","traceId":"t","startTime":"2026-01-01 00:00","input":[{"role":"user",'
    b'"content":"a"}],"output":{"tool_calls":[{"id":"c","name":"f","args":{}}]},"usageDetails":{"input":1}},'
    b'{"type":"TOOL","traceId":"t","startTime":1798514961,"name":"f","output":"r"}]}',
    b'{"run_type":"llm","inputs":{"messages":[[{"lc":1,"id":["HumanMessage"],"kwargs":{"content":"a"}}]]},'
    b'"outputs":{"generations":[[{"text":"b"}]]},"child_runs":[{"run_type":"tool"}]}',
    b'[{"traceId":"t","id":"s","duration":1,"annotations":[{"value":"gen_ai.choice|{}|0"}],"tags":'
    b'{"llm.input_messages.0.message.role":"user","llm.input_messages.0.message.content":"a",'
    b'"llm.output_messages.0.message.tool_calls.0.tool_call.function.name":"f"}}]',
    b'{"data":[{"spans":[{"traceID":"t","spanID":"s","startTime":1,"logs":[{"fields":[{"key":"event",'
    b'"value":"gen_ai.user.message"},{"key":"content","value":"a"}]}],"tags":[{"key":"gen_ai.output.messages",'
    b'"value":[{"parts":[{"type":"text","content":"b"}]}]}]}]}]}',
]

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["elsewise"]):
        for target in TARGETS:
            target(SEEDS[0])
    with TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus, "-timeout=5", "-max_len=600"], lambda data: [each(data) for each in TARGETS])
        atheris.Fuzz()
