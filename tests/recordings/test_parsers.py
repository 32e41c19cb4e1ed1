import json
from itertools import pairwise

import pytest
from elsewise.recordings import dialects
from elsewise.recordings.errors import BadRequest
from elsewise.recordings.http.bodies import MAX_DEPTH, json_or, parse_json
from elsewise.recordings.http.streams import AWS_EVENTS, SSE, Splitter, aws_frame, split
from hypothesis import given, settings
from hypothesis import strategies as st

from support import fuzzing

text_streams = st.lists(st.sampled_from([b"data: x", b"\n", b"\r\n", b"\r", b": note"])).map(b"".join)
frames = st.lists(st.text(max_size=5).map(lambda text: aws_frame({":event-type": "a"}, text))).map(b"".join)
KEYS = (
    "messages content role type tool_calls function choices delta message index usage output item input tools name id"
)
KEYS += " candidates parts functionCall contents toolUse toolResult response text arguments contentBlockDelta"
documents = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["tool", "tool_use", "function_call", "assistant", "{", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
)


@given(st.tuples(st.just(SSE), text_streams) | st.tuples(st.just(AWS_EVENTS), frames), st.sets(st.integers(0, 120)))
def test_any_chunking_gives_the_same_events(stream, cuts):
    content_type, data = stream
    splitter, events = Splitter(content_type), []
    for start, end in pairwise([0, *sorted(cuts), len(data) + 121]):
        events += splitter.feed(data[start:end])
    events += splitter.rest()
    assert events == split(data, content_type) and b"".join(events) == data


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS.split()), documents))
def test_dialects_read_any_shape_without_raising(document):
    for dialect in dialects.DIALECTS:
        turns = [*dialect.turns(document), dialect.completion([document]).turn]
        assert json.dumps(
            [list(map(dialects.chat_message, turns)), dialect.tools(document), dialect.hosted_tools(document)]
        )


@st.composite
def mutants(draw):
    data = draw(st.sampled_from(fuzzing.SEEDS))
    for _ in range(draw(st.integers(0, 3))):
        start, donor = draw(st.integers(0, len(data))), draw(st.sampled_from(fuzzing.SEEDS))
        at, length = draw(st.integers(0, len(donor))), draw(st.integers(0, 12))
        data = data[:start] + draw(st.binary(max_size=2) | st.just(donor[at : at + length])) + data[start + length :]
    return data


@pytest.mark.parametrize("target", fuzzing.TARGETS)
@settings(max_examples=200)
@given(mutants())
def test_no_bytes_break_a_parser_or_part_a_shortcut_from_its_long_way(target, data):
    target(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_bytes_that_begin_with_a_letter_are_json_only_if_they_are_one_of_its_words(encoding):
    texts = ["true", "false", "null", "Infinity", "trust me", "No such order", "I"]
    found = [json_or(text.encode(encoding), "prose") for text in texts]
    assert found == [True, False, None, float("inf"), "prose", "prose", "prose"]


@pytest.mark.parametrize(("opening", "closing"), [(b'{"a":', b"}"), (b"[", b"]")])
@pytest.mark.parametrize("innermost", [b"{}", b"[]"])
def test_an_empty_value_counts_towards_the_limit_of_nesting(opening, closing, innermost):
    def nested(depth):
        return opening * (depth - 1) + innermost + closing * (depth - 1)

    assert parse_json(nested(MAX_DEPTH)).format == "json"
    with pytest.raises(BadRequest):
        parse_json(nested(MAX_DEPTH + 1))
