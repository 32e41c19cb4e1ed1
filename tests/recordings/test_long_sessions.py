"""The shortcuts that keep long sessions linear give what the plain way gives."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from elsewise.recordings.calls import Call
from elsewise.recordings.conversations import appended, steps
from elsewise.recordings.http.messages import JSON_TYPE, Reply, Request
from elsewise.recordings.matching.made_writes import MadeWrites

from support.wire import APIS, Called, Got


def talk(api, dice, indent=None, reword=str):
    """Twelve turns, some with tools and some sent twice."""
    items = api.user("Hello")
    for number in range(12):
        calls = [Called("look", {"n": number}, f"c{number}")] * dice.randrange(2)
        body = json.dumps(api.request(items, ["look"], False), indent=indent).encode()
        request = Request("model", "POST", "/" + api.target(False).split("/", 2)[2], "", [JSON_TYPE], body)
        if dice.random() < 0.2:
            yield Call(request, Reply.of_json({}, 500), kind="model")
        yield Call(request, Reply.of_json(api.whole(f"Said {number}", calls, number)), kind="model")
        told = api.results([Got(f"Got {number}", f"c{number}", "look")]) if calls else api.user(f"More {number}")
        items = items + api.turn(reword(f"Said {number}"), calls) + told


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("indent", [None, 2])
def test_reading_only_what_a_request_adds_gives_the_same_steps(api, indent, monkeypatch):
    calls = list(talk(api(), random.Random(1), indent))
    monkeypatch.setattr(appended, "_SMALLEST", 10**9)
    whole = [(step.new_turns, step.conversation.turns) for step in steps.steps(calls)]
    monkeypatch.setattr(appended, "_SMALLEST", 0)
    placed, parsed = steps._Threads._placed, []
    monkeypatch.setattr(steps._Threads, "_placed", lambda *given: parsed.append(1) or placed(*given))
    assert [(step.new_turns, step.conversation.turns) for step in steps.steps(calls)] == whole
    assert len(parsed) == len(calls) - 11 and len(whole[-1][1]) == 24


def test_an_agent_that_rewords_the_models_turns_still_has_one_conversation():
    found = list(steps.steps(list(talk(APIS[0](), random.Random(0), reword=str.upper))))
    assert len({step.conversation for step in found}) == 1 and found[-1].new_turns[0].text == "SAID 10"
    assert [turn.text for turn in found[0].conversation.turns[1::2]] == [f"Said {number}" for number in range(12)]


def test_the_running_balance_of_writes_equals_a_fresh_count():
    dice = random.Random(0)
    recorded = [SimpleNamespace(number=2 * at + 1, key=SimpleNamespace(digest=dice.randrange(4))) for at in range(20)]
    made = MadeWrites(recorded)
    for _ in range(300):
        made.add(write := dice.choice(recorded))
        if dice.random() < 0.9:
            made.take_back(write)
        number = dice.randrange(42)
        balance = Counter(each.key.digest for each in made.entries)
        balance.subtract(each.key.digest for each in recorded if each.number < number)
        assert set(made.out_of_step(SimpleNamespace(number=number))) == {key for key in balance if balance[key]}
