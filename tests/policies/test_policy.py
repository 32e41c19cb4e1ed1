import json
import tomllib

import pytest
from aiohttp import web
from elsewise.policies.catalog import Catalog
from elsewise.policies.config.loading import parse_config
from elsewise.policies.explain import explain
from elsewise.recordings.errors import UsageError

from support.lab import CHAT, asks, chat, completion, message_of, result, source_of, tool

MISLEADING = "".join(
    [
        '[upstreams.api]\nurl = "http://127.0.0.1:1"\nsafe_methods = true\n',
        tool("graphql_read", "POST /graphql graphql.type=query", "read"),
        tool("by_operation_name", "POST /named body.operationName=Viewer", "read"),
        tool("delete_repo", "POST /graphql graphql.field=deleteRepo", "write"),
        tool("dynamo_read", "POST / header.X-Amz-Target=*.GetItem|*.Query", "read"),
        tool("ec2_read", "POST /ec2 body.Action=Describe*", "read"),
        tool("slack_history", "GET|POST /conversations.history", "read"),
        tool("slack_revoke", "* /auth.revoke", "write"),
        tool("tunnelled_get", "POST /things header.X-HTTP-Method-Override=GET", "read"),
        tool("delete_thing", "DELETE /things/{id}", "write"),
        tool("any_thing", "GET /things/**", "pure"),
        tool("one_thing", "GET /things/{id}", "read"),
    ]
)


def graphql(document, **fields):
    return json.dumps({"query": document, **fields})


@pytest.mark.parametrize(
    ("request_line", "headers", "body", "name", "effect"),
    [
        ("POST /graphql", {}, graphql("{ viewer { id } }"), "graphql_read", "read"),
        ("POST /graphql", {}, graphql("# query\nmutation { pay }"), None, "write"),
        ("POST /graphql", {}, graphql("query A { a } mutation B { b }", operationName="A"), "graphql_read", "read"),
        ("POST /graphql", {}, graphql("query A { a } mutation B { b }", operationName="B"), None, "write"),
        ("POST /graphql", {}, graphql("query A { a } mutation B { b }"), None, "write"),
        ("POST /graphql?operationName=B", {}, graphql("query A {a} mutation B {b}", operationName="A"), None, "write"),
        ("POST /graphql", {}, f"[{graphql('{a}')}, {graphql('mutation {b}')}]", None, "write"),
        ("POST /graphql", {}, f'[{graphql("{a}")}, {{"id": "persisted"}}]', None, "write"),
        ("POST /graphql", {}, '{"id": "persisted"}', None, "write"),
        ("POST /graphql", {}, graphql("mutation { ...F } fragment F on M { x: deleteRepo }"), "delete_repo", "write"),
        ("POST /named", {}, graphql("query Viewer { a }", operationName="Viewer"), "by_operation_name", "read"),
        ("POST /named", {}, graphql("mutation Viewer { a }", operationName="Viewer"), None, "write"),
        ("GET /graphql?query=mutation%7Ba%7D", {}, "", None, "write"),
        ("GET /search?query=gene+mutation", {}, "", None, "read"),
        ("POST /", {"X-Amz-Target": "DynamoDB_20120810.GetItem"}, "{}", "dynamo_read", "read"),
        ("POST /", {"X-Amz-Target": "DynamoDB_20120810.PutItem"}, "{}", None, "write"),
        ("POST /", {"X-Amz-Target": "D.PutItem, D.GetItem"}, "{}", None, "write"),
        ("POST /ec2", {}, "Action=DescribeInstances&Filter.1.Name=a", "ec2_read", "read"),
        ("POST /ec2", {}, "Action=DescribeInstances&Action=TerminateInstances", None, "write"),
        ("POST /ec2?action=TerminateInstances", {}, "Action=DescribeInstances", None, "write"),
        ("POST /ec2", {}, "Action=DescribeInstances&a=b;Action=TerminateInstances", None, "write"),
        ("POST /conversations.history", {}, "channel=C1", "slack_history", "read"),
        ("GET /auth.revoke", {}, "", "slack_revoke", "write"),
        ("HEAD //AUTH%2Erevoke/", {}, "", "slack_revoke", "write"),
        ("POST /things", {"X-HTTP-Method-Override": "GET"}, "", "tunnelled_get", "read"),
        ("POST /other", {"X-HTTP-Method-Override": "GET"}, "", None, "write"),
        ("GET /things/1", {"X-HTTP-Method-Override": "delete"}, "", "delete_thing", "write"),
        ("POST /things/1", {}, "_method=DELETE", "delete_thing", "write"),
        ("GET /things/1", {"X-Original-URL": "/auth.revoke"}, "", None, "write"),
        ("GET /things/1", {}, "", "one_thing", "read"),
        ("GET /things/group%2Fproject", {}, "", "any_thing", "pure"),
    ],
)
def test_match_tells_operations_apart_where_the_method_misleads(request_line, headers, body, name, effect):
    method, target = request_line.split()
    catalog = Catalog(parse_config(MISLEADING, {}))
    operation = explain(catalog, method, "/api" + target, list(headers.items()), body.encode()).operation
    assert (operation.tool, operation.effect) == (name, effect)


POLICY = tool("get", "GET /r/{id}", "read") + tool("pay", "POST /pay/{id}", "write")


@pytest.mark.parametrize(
    ("mode", "live", "expected"),
    [
        ("record", (), ["live", "live", "live", "live"]),
        ("replay", (), [424, 424, 424, 424]),
        ("emulate", (), [424, 424, 424, 424]),
        ("shadow", (), ["live", "live", "stubbed", 403]),
        ("replay", ("model",), ["live", 424, 424, 424]),
        ("replay", ("reads",), [424, "live", 424, 424]),
        ("emulate", ("get", "model"), ["live", "live", 424, 424]),
    ],
)
def test_each_mode_sends_live_only_what_it_should(lab, mode, live, expected):
    lab.configure(POLICY)
    with lab.proxy("record") as client:
        client.get("/api/unrelated")
    with lab.proxy(mode, "s2" if mode in ("record", "shadow") else "s1", live=live) as client:
        replies = [
            client.post(CHAT, json=chat("hi")),
            client.get("/api/r/1"),
            client.post("/api/pay/1"),
            client.get("/api/x"),
        ]
    assert [source_of(reply) if reply.is_success else reply.status_code for reply in replies] == expected
    assert len(lab.upstream.seen) - 1 == expected.count("live")
    assert all(reply.headers["x-should-retry"] == "false" for reply in replies if not reply.is_success)


def test_on_miss_is_tried_in_order_and_an_invented_answer_keeps_its_label(lab):
    declared = 'on_miss = ["derived", "stubbed"]\nstub = { status = 202, json = { queued = true } }'
    tables = tool("mail", "POST /mail", "write", declared) + tool(
        "pay", "POST /pay/{id}", "write", 'on_miss = "stubbed"'
    )
    lab.configure(tables + tool("get", "GET /r", "read", 'on_miss = ["live"]'))
    with lab.proxy("record") as client:
        client.get("/api/other")
    with lab.proxy("replay", "s1@one") as client:
        mail = client.post("/api/mail", json={})
        first, second = (client.post("/api/pay/7?why=late", json={"cents": 5}).json() for _ in range(2))
        assert source_of(client.get("/api/r")) == "live"
    assert (mail.status_code, mail.json(), source_of(mail)) == (202, {"queued": True}, "stubbed")
    assert first == second == {"id": "7", "why": "late", "cents": 5}
    assert len(lab.summary.held_back) == 3
    with lab.proxy("replay", "s1@one@two") as client:
        assert [source_of(client.post("/api/mail", json={})), source_of(client.get("/api/r"))] == [
            "stubbed",
            "recorded",
        ]


def test_stubs_give_each_write_its_own_id(lab):
    lab.configure(tool("create", "POST /notes", "write"))
    with lab.proxy("shadow") as client:
        first, second = (client.post("/api/notes", json={"text": "a"}).json() for _ in range(2))
    assert first["text"] == "a" and first["id"] != second["id"]


@pytest.mark.parametrize(
    ("request_line", "body", "is_live"),
    [
        ("POST /openai/embeddings", {}, True),
        ("GET /openai/models", None, True),
        ("POST /anthropic/v1/messages/count_tokens", {}, True),
        ("POST /openai/files", {}, False),
        ("DELETE /openai/models/ft-1", None, False),
        ("POST /openai/threads/t1/messages", {}, False),
        ("POST /anthropic/v1/messages/batches", {}, False),
        ("POST /openai/chat/completions/c1", {}, False),
        ("POST /openai/fine_tuning%2Fjobs%3F/chat/completions", {}, False),
        ("POST /openai/responses", {"tools": [{"type": "mcp", "server_url": "x"}]}, False),
        ("POST /openai/responses", {"Tools": [{"type": "never_heard_of"}]}, False),
        ("POST /openai/responses", {"tools": [{"type": "web_search_preview_2025_03_11"}]}, True),
        ("POST /openai/responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, False),
        ("POST /anthropic/v1/messages", {"mcp_servers": [{"url": "x"}]}, False),
        ("POST /anthropic/v1/messages", {"tools": [{"type": "code_execution_20260120"}]}, False),
        ("POST /anthropic/v1/messages", {"tools": [{"type": "web_search_20250305"}]}, True),
        ("POST /gemini/v1beta/models/m:generateContent", {"tools": [{"code_execution": {}}]}, False),
        ("POST /gemini/model/m/converse", {"toolConfig": {"tools": [{"systemTool": {"name": "run"}}]}}, False),
    ],
)
def test_a_model_upstream_is_no_way_round_the_policy(lab, request_line, body, is_live):
    lab.configure('[tools.web_search]\neffect = "read"')
    with lab.proxy("shadow") as client:
        status = client.request(*request_line.split(), json=body).status_code
    assert (status, len(lab.upstream.seen)) == ((200, 1) if is_live else (403, 0))


def test_a_recorded_write_that_redirects_off_the_proxy_is_refused(lab):
    lab.upstream.handler = lambda seen: web.Response(status=307, headers={"location": "http://127.0.0.1:1/pay"})
    for mode, status in (("record", 307), ("replay", 403)):
        with lab.proxy(mode) as client:
            assert client.post("/api/pay").status_code == status


def test_a_relative_redirect_stays_on_the_proxy(lab):
    lab.configure('[upstreams.sub]\nurl = "URL/base"')
    lab.upstream.handler = lambda seen: web.Response(status=302, headers={"location": "/base/b?x=1"})
    with lab.proxy("record") as client:
        assert client.get("/sub/a").headers["location"] == f"{lab.root}/sub/b?x=1"


def test_an_upstreams_own_address_stays_on_the_proxy_in_any_field_or_header(lab):
    real = f"{lab.upstream.url}/jobs/7"
    job = {"status_url": real, "links": [real], "html_url": real, "issuer": real, "note": f"See {real} soon."}
    lab.upstream.handler = lambda seen: web.json_response(job, headers={"Next-Page": real})
    for mode in ("record", "replay"):
        with lab.proxy(mode) as client:
            reply, here = client.get("/api/jobs"), f"{lab.root}/api/jobs/7"
            assert (reply.json(), reply.headers["next-page"]) == (job | {"status_url": here, "links": [here]}, here)
            assert client.post("/api/watch", json={"job": here}).status_code == 200
    assert lab.upstream.seen[1].json == {"job": real}


@pytest.mark.parametrize(("status", "job", "is_kept"), [(200, 7, True), (202, 7, False), (200, 8, False)])
def test_a_records_own_url_stays_as_it_is_unless_the_client_must_ask_there(lab, status, job, is_kept):
    real = f"{lab.upstream.url}/jobs/7"
    lab.upstream.handler = lambda seen: web.json_response({"id": job, "url": real}, status=status)
    with lab.proxy("record") as client:
        assert client.get("/api/jobs").json()["url"] == (real if is_kept else f"{lab.root}/api/jobs/7")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '[upstreams.a]\nurl = "http://h"\nsafe_method = true',
            "upstreams.a.safe_method: It is not a known key. Did you",
        ),
        ('[tools.t]\neffect = "reed"', "Did you mean 'read'?"),
        (
            '[tools.t]\nupstream = "opnai"',
            "tools.t.upstream: There is no upstream named 'opnai'. Did you mean 'openai'",
        ),
        ('[tools.t]\non_miss = ["live"]', 'tools.t: on_miss has "live"'),
        ('[tools.t]\nupstream = "openai"\nmatch = "/x"', "tools.t.match: '/x' needs a method and a path"),
        ('[tools.t]\nupstream = "openai"\nmatch = "GET /x heder.a=b"', "Did you mean 'header'?"),
        ('[tools.t]\nmatch = "GET /x"', "needs upstream"),
        ('[tools.t]\nvia = "nowhere"', "tools.t.via"),
        ("[tools.t]\nstub = { stats = 200 }", "tools.t.stub.stats: It is not a known key. Did you mean 'status'?"),
        ('[tools.t]\nignore = ["nonce"]', "'body.nonce'"),
        ('[tools.t]\nignore = ["body~dates"]', "Did you mean 'date'?"),
        ('[tools.t]\nfailure = "("', "tools.t.failure: '(' is not a regular expression"),
        ('[tools.t]\nstore = "x.db"', "top of the file"),
        ('[upstreams.tools]\nurl = "http://h"', "Reserved"),
        ('[upstreams.a]\nurl = "h.example"', "upstreams.a.url: It must be an address"),
        ('[upstreams.a]\nurl = "http://u:p@h"', "cannot hold a login"),
        ("[upstreams.a]\nsafe_methods = true", "upstreams.a.url: It is required"),
        ('[upstreams.a]\nurl = "http://h"\nsafe_methods = "no"', "true or false"),
        ("[emulator]\nmodel = 'm'", "emulator.base_url: It is required"),
        ("upstreams = 3", "upstreams: It must be a table"),
        ("store = x.db", "line 1"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_wrong_configuration_names_file_key_and_fix(text, expected):
    with pytest.raises(UsageError) as error:
        parse_config(text, {})
    assert str(error.value).startswith("elsewise.toml: ") and expected in str(error.value)


def test_a_base_url_variable_names_the_real_address_unless_the_file_does():
    environ = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1/", "ANTHROPIC_BASE_URL": "http://127.0.0.1:8"}
    upstreams = parse_config('[upstreams.anthropic]\nurl = "http://127.0.0.1:7"', environ).upstreams
    assert (upstreams["openai"].url, upstreams["anthropic"].url) == ("http://127.0.0.1:9/v1", "http://127.0.0.1:7")
    assert (upstreams["anthropic"].kind, upstreams["anthropic"].env) == ("model", "ANTHROPIC_BASE_URL")


@pytest.mark.parametrize(("name", "expected"), [("pay", "is a write"), ("gett", "Did you mean 'get'?")])
def test_live_refuses_a_write_or_an_unknown_name_at_start_up(lab, name, expected):
    lab.configure(POLICY)
    assert expected in lab.cli("serve", "--mode", "replay", "--live", name, status=2).stderr


def test_explain_takes_a_real_address_or_a_proxy_path(lab):
    lab.configure('[upstreams.sub]\nurl = "URL/base"\n' + tool("pay", "POST /pay/{id}", "write").replace("api", "sub"))
    for url in (f"{lab.upstream.url}/base/pay/1", "/sub/pay/1", "http://127.0.0.1:8787/s/x/sub/pay/1"):
        explained = lab.json("policy", "explain", "post", url)
        assert (explained["tool"], explained["modes"]["shadow"]) == ("pay", ["derived", "emulated", "stubbed"])
    assert "rejected (403)" in lab.cli("policy", "explain", "GET", "/sub/x").stdout
    assert "No upstream covers" in lab.cli("policy", "explain", "GET", "https://h.example/x", status=2).stderr


def test_a_suggested_policy_covers_the_recording_and_errs_toward_write(lab):
    def traffic(client, number):
        return [
            client.get(f"/api/invoices/in_{number}"),
            client.post("/api/graphql", json={"query": "{ viewer { id } }"}),
            client.get(f"/api/invoices/in_{number}/cancel"),
            client.post("/api/search", json={}),
            client.get("/api/ec2?Action=RebootInstances"),
            client.get("/api/conversations.kick"),
            client.post("/api/graphql", json={"query": "mutation { pay }"}),
            client.post("/api/", headers={"x-amz-target": "D.PutItem"}),
        ]

    with lab.proxy("record") as client:
        traffic(client, 1)
        traffic(client, 2)
        lab.upstream.answers(completion(asks('send "it"\n[x]', {})), completion("Done"))
        client.post(CHAT, json=chat("go"))
        client.post(CHAT, json=chat("go", asks('send "it"\n[x]', {}), result("ok")))
    draft = lab.cli("policy", "suggest").stdout
    assert tomllib.loads(draft)["tools"]["get_invoice"]["match"] == "GET /invoices/{invoice_id}"
    (lab.folder / "elsewise.toml").write_text(draft)
    lab.upstream.handler = lambda seen: {}
    with lab.proxy("shadow", "s2") as client:
        assert list(map(source_of, traffic(client, 3))) == ["live"] * 2 + ["stubbed"] * 6
    assert lab.json("policy", "suggest")["tools"] == []


@pytest.mark.parametrize(
    ("recorded", "other"),
    [
        ("/items?action=list%7Cdelete", "/items?action=delete"),
        ("/items?action=get*", "/items?action=getAndDelete"),
        ("/list/*", "/list/purge"),
    ],
)
def test_recorded_text_is_never_drafted_as_a_pattern(lab, recorded, other):
    with lab.proxy("record") as client:
        client.get("/api" + recorded)
    (lab.folder / "elsewise.toml").write_text(lab.cli("policy", "suggest").stdout.replace('"write"', '"read"'))
    with lab.proxy("shadow", "s2") as client:
        assert [client.get("/api" + target).status_code for target in (recorded, other)] == [200, 403]


def test_suggest_reads_openapi(lab):
    (lab.folder / "pets.yaml").write_text(
        "info: {title: Pet Shop}\nservers: [{url: 'https://pets.example/v2'}]\npaths:\n"
        '  /pets/{pet-id}:\n    parameters: []\n    get: {operationId: getPet, summary: "Two\\nlines"}\n'
        "    delete: {}\n"
        "  /logout:\n    get: {}\n"
    )
    config = parse_config(lab.cli("policy", "suggest", "--openapi", "pets.yaml").stdout, {})
    assert config.upstreams["pet_shop"].url == "https://pets.example/v2"
    effects = {name: each.effect for name, each in config.tools.items()}
    assert effects == {"get_pet": "read", "delete_pets_pet_id": "write", "get_logout": "write"}


def test_a_refusal_names_the_lines_that_mend_it(lab):
    with lab.proxy("shadow") as client:
        message = message_of(client.get("/api/report"))
    lab.configure(message[message.index("[tools.") :].replace('"write"', '"read"', 1))
    with lab.proxy("shadow", "s2") as client:
        assert source_of(client.get("/api/report")) == "live"


@pytest.mark.parametrize(
    ("request_line", "body", "effect"),
    [
        ("GET https://api.stripe.com/v1/charges/ch_1", "", "read"),
        ("POST https://api.stripe.com/v1/customers/cus_1", "", "write"),
        ("POST https://api.stripe.com/v1/invoices/create_preview", "", "read"),
        ("DELETE https://api.stripe.com/v1/invoices/create_preview", "", "write"),
        ("POST https://api.github.com/markdown", "", "read"),
        ("POST https://slack.com/api/usergroups.users.list", "", "read"),
        ("POST https://slack.com/api/conversations.history", "", "read"),
        ("GET https://slack.com/api/auth.revoke", "", "write"),
        ("GET https://slack.com/api/admin.users.remove", "", None),
        ("POST https://api.github.com/graphql", graphql("{ viewer { id } }"), "read"),
        ("POST https://api.github.com/graphql", graphql("mutation { addStar }"), "write"),
        ("PUT https://api.github.com/repos/a/b/pulls/1/merge", "", "write"),
    ],
)
def test_presets_know_which_operations_read(request_line, body, effect):
    catalog = Catalog(parse_config('presets = ["stripe", "slack", "github"]', {}))
    operation = explain(catalog, *request_line.split(), [], body.encode()).operation
    assert (operation.effect if operation.declared else None) == effect


def test_a_preset_knows_failures_and_secrets_and_yields_to_the_configuration(lab):
    lab.configure(
        '[upstreams.slack]\nurl = "URL"\n[upstreams.stripe]\nurl = "URL"', top='presets = ["slack", "stripe"]\n'
    )
    lab.upstream.handler = lambda seen: {"ok": False, "echo": seen.body.decode()[-16:]}
    with lab.proxy("record") as client:
        client.post("/slack/chat.postMessage")
        client.post("/stripe/v1/tokens", data={"payment_method_data[card][number]": "4242424242424242"})
    assert lab.calls()[0].failed and b"42424242" not in lab.stored_bytes()


def test_a_draft_counts_a_call_once_however_often_it_was_replayed(lab):
    for mode in ("record", "replay"):
        with lab.proxy(mode) as client:
            client.get("/api/items")
    assert [each["calls"] for each in lab.json("policy", "suggest")["tools"]] == [1]
