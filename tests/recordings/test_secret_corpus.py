"""No secret of a documented form is stored, and no look-alike changes a replay."""

import base64
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from aiohttp import web
from elsewise.recordings.redaction import hints, scan
from elsewise.recordings.redaction.credentials import HIDDEN_PREFIX, PLACEHOLDER, RedactionRules
from elsewise.recordings.redaction.redactor import Redactor
from elsewise.recordings.store.calls import StoredCalls
from elsewise.recordings.store.store import Store

from support.corpus import LOOK_ALIKES, RANDOM, SECRETS, WORD, wrappings
from support.lab import CHAT, asks, chat, result


def redact(text):
    return Redactor("salt", RedactionRules()).text(text)


def test_every_secret_is_replaced_whole_and_nothing_else_is():
    wrong = []
    for text, secret in SECRETS:
        for depth, wrapped in enumerate(wrappings(text)):
            redacted = redact(wrapped)
            pieces = [secret[at : at + 5] for at in range(len(secret) - 4)]
            if any(piece in redacted and piece not in text.replace(secret, "") for piece in pieces):
                wrong.append(redacted)
            assert redact(redacted) == redacted and (depth == 0 or json.loads(redacted))
            assert "PRIVATE" in text or wrapped.partition(secret)[2][-6:] in redacted[-40:]
    assert wrong == []


def test_no_look_alike_is_changed():
    assert [redact(each) for text in LOOK_ALIKES for each in wrappings(text) if redact(each) != each] == []


@pytest.mark.heavy
def test_through_the_proxy_secrets_stay_off_the_disk_and_look_alikes_replay_as_they_were(lab):
    texts = [*LOOK_ALIKES, *(text.replace(RANDOM, f"{RANDOM}{at}") for at, (text, _) in enumerate(SECRETS[::3]))]
    lab.upstream.handler = lambda seen: web.Response(text=texts[int(seen.target[1:])] if seen.method == "GET" else "")
    for mode in ("record", "replay"):
        with lab.proxy(mode) as client:
            replies = [client.get(f"/api/{at}").text for at in range(len(texts))]
            assert client.post(CHAT, json=chat(*texts)).is_success
        assert replies[: len(LOOK_ALIKES)] == LOOK_ALIKES
    stored = lab.stored_bytes()
    assert [secret for _, secret in SECRETS[::3] if secret.encode() in stored] == []


def test_a_token_in_a_redirects_fragment_is_redacted(lab):
    lab.upstream.handler = lambda seen: web.Response(status=302, headers={"location": f"/cb#access_token={RANDOM}"})
    with lab.proxy("record") as client:
        assert RANDOM in client.get("/api/authorize").headers["location"]
    assert RANDOM.encode() not in lab.stored_bytes()


@pytest.mark.parametrize("path", ["/bot123456:@", "/services/T01/B02/@", "/hooks/@/send", "/v3/@", "/channels/@"])
def test_a_secret_in_an_upstreams_own_url_is_never_stored_or_exported(lab, path):
    url = lab.upstream.url + path.replace("@", RANDOM)
    lab.configure(f'[upstreams.hook]\nurl = "{url}"\n[upstreams.down]\nurl = "{url}/down"')
    lab.upstream.handler = lambda seen: seen.drop() if "down" in seen.target else {"next": f"{url}/page2"}
    with lab.proxy("record") as client:
        client.get("/hook/")
        assert client.get("/down/x").status_code == 502
    assert RANDOM in lab.upstream.seen[0].target
    for _ in ("with the configuration", "and without it"):
        with lab.proxy("replay") as client:
            assert client.get("/hook/").json() == {"next": f"{lab.root}/hook/page2"}
        (lab.folder / "elsewise.toml").write_text("")
    exports = [lab.cli("export", "s1", "--format", name).output for name in ("text", "har")]
    assert RANDOM.encode() not in lab.stored_bytes() and RANDOM not in "".join(exports)
    assert "Warning" not in "".join(exports)


def test_an_id_in_an_upstreams_url_is_left_alone_elsewhere(lab):
    lab.configure(f'[upstreams.zone]\nurl = "URL/v1beta1/gpt-4o-2024-08-06/accounts/{RANDOM}"')
    lab.upstream.handler = lambda seen: {"account": RANDOM, "model": "gpt-4o-2024-08-06", "version": "v1beta1"}
    for mode in ("record", "replay"):
        with lab.proxy(mode) as client:
            assert client.get("/zone/x").json() == lab.upstream.handler(None)


def test_the_stripe_preset_covers_bank_accounts_and_identity_numbers(lab):
    lab.configure('[upstreams.stripe]\nurl = "URL"', top='presets = ["stripe"]\n')
    names = "external_account[number] payment_method_data[us_bank_account][account_number] sepa_debit[iban] "
    names += "individual[id_number] id_number individual[ssn_last_4] external_account[account_number]"
    form = {name: f"9876501{at}" for at, name in enumerate(names.split())}
    lab.upstream.handler = lambda seen: {"number": "INV-0001"}
    for mode in ("record", "replay"):
        with lab.proxy(mode) as client:
            assert client.post("/stripe/v1/accounts", data=form).json() == {"number": "INV-0001"}
            assert client.post("/stripe/v2/x", json={"card": {"address": {}, "number": 98765019}}).is_success
    assert b"9876501" not in lab.stored_bytes()


def test_a_merge_redacts_by_the_rules_of_the_store_that_it_joins(lab):
    lab.upstream.handler = lambda seen: {"pin": "pin-246810", "ssn": "078-05-1120"}
    with lab.proxy("record", tags={"who": "078-05-1120"}) as client:
        client.get("/api/early/pin-246810")
        client.post("/api/x", json={"pin": "pin-246810"})
    (lab.folder / "elsewise.db").rename(lab.folder / "lax.db")
    lab.configure("[redact]\nnames = ['pin']\npatterns = ['\\d{3}-\\d\\d-\\d{4}']")
    assert "the reply of call 1" in lab.cli("export", "s1", "--store", "lax.db").stderr
    lab.cli("import", "lax.db")
    assert b"246810" not in lab.stored_bytes() and b"078-05" not in lab.stored_bytes()
    assert lab.cli("export", "s1").stderr == ""
    with lab.proxy("replay") as client:
        assert client.get("/api/early/pin-246810").is_success
        assert client.post("/api/x", json={"pin": "pin-246810"}).is_success


def test_an_older_export_with_a_secret_in_its_url_is_redacted_as_it_is_imported(lab):
    lab.configure('[upstreams.hook]\nurl = "URL/hooks/here"')
    with lab.proxy("record") as client:
        client.get("/hook/x")
    (lab.folder / "old.json").write_text(lab.cli("export", "s1").stdout.replace("hooks/here", f"hooks/{RANDOM}"))
    lab.cli("import", "old.json", "--session", "s2")
    assert len(lab.calls("s2")) == 1 and RANDOM.encode() not in lab.stored_bytes()


def test_export_warns_of_what_only_looks_like_a_secret_and_does_not_show_it(lab):
    with lab.proxy("record") as client:
        client.post(CHAT, json=chat(*LOOK_ALIKES))
        for _ in range(2):
            client.post(CHAT, json=chat(f"The key for staging is {RANDOM}."))
    warning = lab.cli("export", "s1", "-o", "s1.json").stderr
    assert [line for line in warning.splitlines() if "call" in line] == ["  s1, the request of call 2"]
    assert RANDOM not in warning


@pytest.mark.parametrize(
    ("text", "was_hidden"),
    [
        (f"DB_PASSWORD={WORD} # now found", None),
        ("A=1\nPWD=/srv/shop2\n", "/srv/shop2"),
        ('{"assertion": "expected 3 to equal 4"}', "expected 3 to equal 4"),
        (f"login(password=b'{WORD}')", f"b'{WORD}"),
        ("secrets: inherit\n", "inherit"),
        ('{"boarding_pass": "BA117-14C"}', "BA117-14C"),
        (f'{{"token": "0x{"1f" * 20}"}}', f"0x{'1f' * 20}"),
    ],
)
def test_a_session_that_the_first_releases_rules_redacted_still_replays(lab, text, was_hidden):
    def conversation(output):
        return chat("hi", asks("sh", {}), result(output))

    with lab.proxy("record") as client:
        client.post(CHAT, json=conversation("x"))
    with Store(lab.folder / "elsewise.db") as store:
        session = store.session("s1")
        [call] = store.calls(session)
        vault = Redactor(session.salt, RedactionRules()).vault
        stored = text
        if was_hidden:
            is_data = "boarding" in text or "token" in text
            placeholder = HIDDEN_PREFIX + vault.digest(was_hidden) if is_data else vault.placeholder(was_hidden)
            stored = text.replace(was_hidden, placeholder)
        call.request = replace(call.request, body=json.dumps(conversation(stored)).encode())
        store.save_calls(session, [call])
    with lab.proxy("replay") as client:
        assert client.post(CHAT, json=conversation(text)).is_success
        assert client.post(CHAT, json=conversation(text + "!")).status_code == 424


@pytest.mark.heavy
def test_a_new_cookie_in_each_reply_does_not_have_each_call_read_them_all(lab, monkeypatch):
    def cookie(number):
        return f"{RANDOM}{number:04}"

    searched = []
    holds = StoredCalls.holds
    monkeypatch.setattr(StoredCalls, "holds", lambda *given: searched.append(len(lab.upstream.seen)) or holds(*given))
    lab.upstream.handler = lambda seen: web.json_response(
        {"next": cookie(len(lab.upstream.seen) + 1) if len(lab.upstream.seen) == 199 else "", "note": f"{WORD}-1"},
        headers={"set-cookie": f"sid={cookie(len(lab.upstream.seen))}"},
    )
    with lab.proxy("record") as client:
        for _ in range(200):
            client.get("/api/x")
        client.post("/api/login", json={"password": f"{WORD}-1"})
        assert WORD.encode() not in lab.stored_bytes()
    assert sum(searched) < 10 * 200 and RANDOM.encode() not in lab.stored_bytes()


def test_an_image_is_looked_at_closely_in_few_places():
    image = base64.b64encode(random.Random(0).randbytes(2**20))
    body = b'{"image": "%b", "password": "%b"}' % (image, RANDOM.encode())
    assert len(hints.hints_in(body, frozenset())) < 100
    assert [each.value for each in scan.candidates(body, RedactionRules())] == [RANDOM]


def test_a_secret_is_found_wherever_a_request_stops_repeating_the_last_one():
    for length in range(8150, 8200):
        start = "DB_PASSWORD=first-1234 " + "a " * 5000
        redact(start)
        redacted = redact(f"{start[:length]} DB_PASSWORD={RANDOM}")
        assert RANDOM not in redacted and "first-1234" not in redacted
        assert RANDOM not in redact(f"{start[:length]} DB_PASSWORD={RANDOM} and more")


def test_every_row_of_a_table_is_redacted_and_only_in_its_column():
    table = "user,password,city\n" + "".join(f"user{at},{WORD}{at},Bergen\n" for at in range(50))
    for wrapped in wrappings(table + "\nnote,unrelated,text\n"):
        assert PLACEHOLDER.sub("", redact(wrapped)) == re.sub(rf"{WORD}\d+", "", wrapped)


def test_only_the_first_row_of_a_table_is_read_as_its_titles():
    assert len(scan.candidates(b"user,password\n" * 300, RedactionRules())) == 299


@pytest.mark.parametrize("text", ["**API key:** @@", "| Signing key | @@ |", "USER  PASSWORD  ROLE\nkim   @@  admin"])
def test_export_warns_of_forms_that_are_not_redacted(lab, text):
    with lab.proxy("record") as client:
        client.post(CHAT, json=chat(text.replace("@@", RANDOM)))
    assert "the request of call 1" in lab.cli("export", "s1", "-o", "s1.json").stderr


def test_names_within_names_are_read_only_so_deep():
    assert sum(each.end - each.start for each in scan.candidates(b"?token=" * 1000, RedactionRules())) < 6 * 7000


def test_threads_that_search_at_once_each_find_their_own_hints():
    def search(number):
        return [start for _, start, _ in hints.hints_in(b"x" * 50_000 * number + b" TOKEN=", frozenset())]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, range(40))) == [[50_000 * number + 1] for number in range(40)]
