"""The list of sessions, a session, two runs side by side and the app's shell, in Chromium."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from elsewise.recordings.calls import Session, Setup
from elsewise.recordings.store.store import Store
from playwright.sync_api import expect

from support.lab import CHAT, chat, completion, tool
from support.web import MARKUP, TOKEN, transcript, ui
from support.web.browser import enter, press, see
from support.web.sessions import add_session, refund_twice, tool_call

pytestmark = pytest.mark.heavy


def visit(page, api, address):
    enter(page, api)
    expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
    page.goto(str(api.base_url.join(f"/#/{address}")))


def import_runs(lab, *runs):
    Path("t.jsonl").write_text("\n".join(map(json.dumps, runs)))
    lab.cli("import", "t.jsonl")


def saying(name, answer, **fields):
    run = transcript(name, **fields)
    run["messages"][-1]["content"] = answer
    return run


def test_a_refund_whose_reply_was_lost_is_seen_to_take_effect(lab, page):
    add_session(Session("twice", "sandbox"), refund_twice())
    with ui(lab) as api:
        visit(page, api, "session?name=twice")
        expect(page.locator("#call-1")).to_contain_text("took effect in the replica, but its reply was lost")
        expect(page.locator("#call-1")).to_contain_text("injected fault")
        expect(page.locator("#call-2")).to_contain_text("took effect in the replica")
        see(page, "Would have done", "twice")


def test_would_have_done_has_every_write_whole_in_shadow_and_in_replay(lab, page):
    stub = "[tools.mail.stub]\nstatus = 500"
    lab.configure(tool("refund", "POST /refunds", "write") + tool("mail", "POST /mail", "write", stub))
    reason = "A long reason. " * 40 + "The end."
    lab.upstream.answers({"id": "re_1"})
    for mode, name in (("record", "real"), ("replay", "real"), ("shadow", "shadowed")):
        with lab.proxy(mode, name) as client:
            client.post("/api/refunds", json={"reason": reason})
            if mode == "shadow":
                client.delete("/api/customers/7")
                assert client.post("/api/mail", json={"to": "ann"}).status_code == 500
    with ui(lab) as api:
        visit(page, api, "session?name=shadowed")
        writes = page.locator(".held .write")
        expect(writes).to_contain_text([reason, "DELETE /api/customers/7", "status 500"])
        expect(writes).to_contain_text(["held back", "no effect", "no effect"])
        expect(page.locator("#call-1")).to_contain_text("made up")
        visit(page, api, "session?name=real@replay-1")
        expect(writes).to_contain_text([reason])
        visit(page, api, "session?name=real")
        expect(page.locator("#call-1")).to_contain_text("took effect")
        expect(writes).to_have_count(0)


def test_long_integers_are_exact_in_a_tree_that_folds(lab, page):
    ids = [1234567890123456789, -9007199254740993, 10**30 + 1]
    reply = {"ids": ids, "rows": [{"deep": {"n": ids[0] + n}} for n in range(150)]}
    add_session(Session("s", "record"), [tool_call({"id": ids[0]}, reply), tool_call({}, json.dumps({"id": ids[1]}))])
    with ui(lab) as api:
        visit(page, api, "session?name=s")
        expect(page.locator(".literal")).to_have_text([str(each) for each in (ids[0], *ids, ids[1])])
        for summary in ("rows:", "50 more", "149:", "deep:"):
            page.locator(".tree summary", has_text=summary).last.click()
            expect(page.locator(".tree details[open] > summary", has_text=summary)).to_be_visible()
            page.wait_for_function("!document.querySelector('.tree details[open] > summary:only-child')")
        expect(page.get_by_text(str(ids[0] + 149), exact=True)).to_be_visible()


def test_search_finds_words_of_an_input(lab, page):
    import_runs(lab, transcript("one", "Book a table in Zürich."), transcript("two", "Cancel the table."))
    lab.upstream.answers(completion("Done."))
    with lab.proxy("record", "three") as client:
        client.post(CHAT, json=chat("Fly me to ZÜRICH, and book a hotel."))
    with ui(lab) as api:
        enter(page, api)
        page.get_by_role("searchbox").fill("zürich book")
        press(page, "button", "Search")
        expect(page.locator("tbody tr")).to_contain_text(["Fly me to", "Book a table"])
        expect(page.locator("tbody tr")).to_have_count(2)


def test_a_late_miss_an_exit_status_and_a_429_are_in_the_list_and_the_header_and_the_outline_jumps_to_them(lab, page):
    calls = [tool_call(effect="read", source="recorded") for _ in range(80)]
    calls[2] = tool_call(status=429, effect="read", source="recorded")
    calls[70] = tool_call(status=424, effect="read", source="rejected")
    calls[75] = tool_call(source="recorded")
    add_session(Session("bad", "replay", exit_status=3), calls)
    with ui(lab) as api:
        enter(page, api)
        told = ["exit status 3", "status 429 at call 3", "miss at call 71"]
        expect(page.locator("tbody .badge")).to_contain_text(told)
        press(page, "link", "bad")
        expect(page.locator(".facts .badge")).to_contain_text(told)
        widths = page.locator(".track span").evaluate_all("bars => bars.map(bar => bar.offsetLeft)")
        assert len(widths) == 50 and widths == sorted(widths) and widths[0] < widths[-1]
        for kind, number in (("miss", 71), ("write", 76), ("error", 3)):
            page.get_by_role("button", name=f"Next {kind}").click()
            expect(page.locator(f"#call-{number}.marked")).to_be_in_viewport()
        page.locator(".outline [data-call='30']").click()
        expect(page.locator("#call-30")).to_be_in_viewport()


def test_what_is_open_stays_open_while_the_session_runs(lab, page):
    session, first = Session("running", "record"), tool_call({"first": 1}, state="incomplete")
    with Store(Path("elsewise.db")) as store, ui(lab) as api:
        store.add_session(session)
        store.save_calls(session, [first])
        visit(page, api, "session?name=running")
        page.get_by_text("Raw exchange").click()
        raw = page.locator("#call-1 .raw").get_by_text("POST /api/refunds")
        expect(raw).to_be_visible()
        store.save_calls(session, [tool_call()])
        expect(page.locator("#call-2")).to_be_visible()
        assert raw.is_visible()
        first.state = "complete"
        store.save_calls(session, [first])
        expect(page.locator("#call-1")).not_to_contain_text("reply incomplete")
        expect(raw).to_be_visible()


def test_the_empty_pages_commands_name_its_own_store(lab, page):
    lab.configure(top='store = "Ann\'s store.db"\n')
    store = Path("Ann's store.db").absolute()
    with ui(lab) as api:
        enter(page, api)
        see(page, "Record your first session", "empty")
        record, load, demo = map(shlex.split, page.locator("main pre").all_inner_texts())
        assert demo == ["elsewise", "demo", "--store", str(store)] and record[2:4] == demo[2:]
        lab.configure()  # so that only the command names the store
        Path("transcripts.jsonl").write_text(json.dumps(transcript("arrived")))
        lab.cli(*load[1:])
        expect(page.locator("tbody")).to_contain_text("arrived")


def test_a_wrong_token_and_a_server_that_stops_get_plain_words(lab, page):
    import_runs(lab, transcript("one"))
    with ui(lab) as api:
        page.goto(str(api.base_url.join("/")))
        expect(page.get_by_label("Token")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        for wrong in ("wrong", "токен"):
            page.get_by_label("Token").fill(wrong)
            press(page, "button", "Continue")
            expect(page.get_by_label("Token")).to_be_empty()
            expect(page.get_by_role("alert")).to_contain_text("does not know this token")
        page.get_by_label("Token").fill(TOKEN)
        press(page, "button", "Continue")
        expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("status")).to_contain_text("may be out of date. The server does not answer")
    for tab in ("Trust", "Sessions"):  # one whose script has not been loaded, and one whose script has
        press(page, "link", tab)
        expect(page.locator("main:not([aria-busy])").get_by_role("alert")).to_contain_text("The server does not answer")


def test_long_names_leave_the_other_columns_in_view(lab, page):
    name = "n" * 180
    add_session(Session(name, "record", "f" * 180, "t" * 180, setup=Setup("i" * 500)), [tool_call(status=429)])
    with ui(lab) as api:
        enter(page, api)
        see(page, "Sessions", "long-list")
        expect(page.get_by_role("columnheader", name="Started")).to_be_in_viewport(ratio=1)
        press(page, "link", name)
        see(page, name, "long-session")
        visit(page, api, f"diff?a={name}&b={name}")
        see(page, "Two runs, side by side", "long-diff")


def test_a_models_markdown_is_formatted_and_runs_and_loads_nothing(lab, page):
    text = f"""# Plan
<thinking>
- **bold** and `a < b`
- [click](javascript:window.ran=1) <javascript:window.ran=1> [away](http://127.0.0.1:9/away) [ref][r]
</thinking>

![picture](/static/icon.svg?leak) {MARKUP}

<iframe src="/static/icon.svg?leak"></iframe><link rel=stylesheet href="/?leak"><style>body {{ display: none }}</style>

| a | b |
|-|-|
| 1 | <svg onload="window.ran=1"> |

[r]: data:text/html,x
"""
    import_runs(lab, saying("md", text), saying("deep", ">" * 15_000 + " bottom"))
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with ui(lab) as api:
        visit(page, api, "session?name=md")
        said = page.locator("#call-3 .markdown")
        expect(said.locator("li strong")).to_have_text("bold")
        expect(said.locator("li code")).to_have_text("a < b")
        expect(said.locator("td")).to_have_text(["1", '<svg onload="window.ran=1">'])
        expect(said).to_contain_text(MARKUP)
        said.get_by_text("click").click()
        tags = said.locator("*").evaluate_all("all => all.map(each => each.localName)")
        assert set(tags) <= {"p", "ul", "li", "strong", "code", "span", "div", "table", "tr", "th", "td"}
        visit(page, api, "diff?a=md&b=deep")
        expect(page.locator("del").first).to_contain_text("Plan")
        visit(page, api, "session?name=deep")
        expect(page.locator("#call-3")).to_contain_text("bottom")
        assert page.evaluate("window.ran") is None and not [url for url in requested if "leak" in url]


def test_two_runs_are_picked_without_typing_and_differ_by_word_under_headings_that_stay(lab, page):
    lines = "\n".join(f"Line {number}." for number in range(30))
    import_runs(
        lab,
        saying("first", f"I refunded 49 dollars today.\n{lines}", task="t", outcome=1),
        saying("second", f"I refunded 98 dollars today.\n{lines}", task="t", outcome=0, model="gpt-4o-mini"),
        saying("third", "No.", task="t"),
        saying("unrelated", "No."),
    )
    with ui(lab) as api:
        enter(page, api)
        page.get_by_label("Pick first").check()
        page.get_by_role("searchbox").fill("second")
        press(page, "button", "Search")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.get_by_label("Pick second").check()
        press(page, "link", "Compare")
        see(page, "Two runs, side by side", "words")
        expect(page.locator(".swaps pre")).to_have_text(['"gpt-4o"', '"gpt-4o-mini"'])
        expect(page.locator("article :is(del, ins)").filter(visible=True)).to_contain_text(["49", "98"])
        assert "refunded" not in "".join(page.locator("del, ins").all_inner_texts())

        page.set_viewport_size({"width": 1200, "height": 300})
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(page.locator("h1")).not_to_be_in_viewport()
        expect(page.locator(".headings")).to_be_in_viewport(ratio=1)
        expect(page.locator(".headings .badge")).to_contain_text(["success", "failure"])

        other = page.get_by_label("Another run as B")
        expect(other.locator("option")).to_have_text(["Another run as B…", "third"])
        other.select_option("third")
        page.get_by_role("button", name="Compare").last.click()
        expect(page.locator(".headings")).to_contain_text("B: third")
        press(page, "link", "third")
        page.get_by_label("Another run of this task").select_option(label="second (failure)")
        press(page, "button", "Compare")
        expect(page.locator(".headings a")).to_have_text(["third", "second"])


def test_side_by_side_opens_at_both_calls_where_each_run_used_another_tool(lab, page):
    for name in ("hold", "lend"):
        run = transcript(name)
        run["messages"][2]["tool_calls"][0]["function"]["name"] = name
        import_runs(lab, run)
    with ui(lab) as api:
        visit(page, api, "diff?a=hold&b=lend")
        expect(page.get_by_role("article").filter(has_text="First divergence")).to_contain_text("only in A")
        expect(page.get_by_role("article").filter(has_text="only in B")).to_be_visible()
        expect(page.get_by_text("1 earlier call")).to_be_visible()


def test_long_runs_side_by_side_open_at_the_divergence_and_fetch_the_rest_when_asked(lab, page):
    for name in "ab":
        charges = [name if number == 150 else number for number in range(260)]
        add_session(Session(name, "record"), [tool_call({"charge": charge}) for charge in charges])
    with ui(lab) as api:
        visit(page, api, "diff?a=a&b=b")
        rows = page.get_by_role("article")
        expect(rows).to_have_count(100)
        expect(rows.first).to_contain_text("First divergence")
        expect(rows.first).to_contain_text("Call 151")
        for summary, count in (("10 more calls", 110), ("150 earlier calls, the same", 210), ("50 more calls", 260)):
            page.get_by_text(summary).click()
            expect(rows).to_have_count(count)
        same = [f"calls {number} and {number}" for number in range(1, 261) if number != 151]
        expect(page.locator("article.same .faint")).to_have_text(same)


def test_a_fold_side_by_side_can_be_tried_again_and_says_when_a_run_has_grown(lab, page):
    charges = [tool_call({"charge": number}) for number in range(6)]
    add_session(Session("a", "record"), charges)
    add_session(growing := Session("b", "record"), [tool_call({"charge": number}) for number in range(2)])
    with ui(lab) as api:
        visit(page, api, "diff?a=a&b=b")
        expect(page.get_by_role("article")).to_have_count(4)
        page.route("**/api/diff?*", lambda route: route.fulfill(json={"error": {}}, status=503), times=1)
        page.get_by_text("2 earlier calls").click()
        with Store(Path("elsewise.db")) as store:
            store.save_calls(growing, [replace(call, id=None, started=call.started + 9) for call in charges[2:5]])
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_text("A run has changed since the page opened")).to_be_visible()
        page.get_by_text("5 earlier calls").click()
        expect(page.locator("article.same .faint")).to_have_text([f"calls {n} and {n}" for n in range(1, 6)])
        expect(page.get_by_role("article")).to_have_count(6)


def test_a_held_write_says_that_its_reply_was_made_up(lab, page):
    add_session(Session("held", "emulate"), [tool_call(source="derived")])
    with ui(lab) as api:
        visit(page, api, "session?name=held")
        expect(page.locator(".held")).to_contain_text("made up")
