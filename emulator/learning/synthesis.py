"""Find an expression that gives each example's reply from what was known at its call."""

import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, permutations, product
from typing import Any, NamedTuple

from ...recordings.trees import as_dict, canonical, scalar_text
from ..acts import are_alike
from .expressions import (
    Expr,
    FreshText,
    NotLookedUp,
    Scope,
    Unknown,
    agrees,
    apply,
    build,
    combined,
    constant,
    fresh_text,
    get,
    in_agreement,
    map_over,
)
from .fresh import fresh_id, fresh_time

NEW_ID = "new id"
"""The root that holds the id of the record that a write makes."""

_SAMPLED = 4
_LONGEST_FIXED_LIST = 10
_MOST_TERMS = 40
_MOST_AGREEING = 8
_ID_TOKEN = re.compile(r"(#\d{3,}|\b(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{4,})")


class Case(NamedTuple):
    scope: Scope
    value: Any


Cases = list[Case]


def fits(expr: Expr, cases: Cases) -> bool:
    tested = 0
    for scope, value in cases:
        try:
            if not agrees(expr.evaluate(scope), value):
                return False
            tested += 1
        except NotLookedUp:
            continue
        except Unknown:
            return False
    return tested * 2 >= len(cases)


def _fitting(candidates: Iterable[Expr], cases: Cases) -> list[Expr]:
    distinct = {candidate.text: candidate for candidate in candidates}
    return [candidate for candidate in distinct.values() if fits(candidate, cases)][:_MOST_AGREEING]


def _sample(cases: Cases) -> Cases:
    return cases[:: -(-len(cases) // _SAMPLED)]


def _fields(cases: Cases, *kinds: type) -> list[Expr]:
    found = (expr for case in _sample(cases) for expr, value in case.scope.fields if type(value) in kinds)
    return list({expr.text: expr for expr in found}.values())


def explain(cases: Cases, name: str = "") -> Expr | None:
    """`name` is that of the field being explained."""
    values = [case.value for case in cases]
    copies = _fitting((e for case in _sample(cases) for e, value in case.scope.fields if value == case.value), cases)
    if all(isinstance(value, dict) for value in values):
        return _explain_object(cases)
    if all(isinstance(value, list) for value in values):
        return _explain_list(cases, copies, name)
    # A field of the same name is the likeliest source, and needs no other to agree.
    if likeliest := [copy for copy in copies if copy.text == NEW_ID] or [copy for copy in copies if copy.name == name]:
        return in_agreement(likeliest)
    is_write = cases[0].scope.act.is_write
    if not copies and is_write and (now := fresh_time(name, values, [case.scope.act.when for case in cases])):
        return now
    is_constant = len(set(map(canonical, values))) == 1
    found = copies or _fitting(_conversions(cases), cases)
    if all(isinstance(value, str) for value in values):
        found = found or _fitting(_templates(cases, is_write), cases)[:1]
    elif not is_constant and all(type(value) in (int, float) for value in values):
        found = found or _arithmetic(cases)
    if is_constant and (len(cases) > 1 or not found):
        found = [*found, constant(values[0])]
    return in_agreement(found) if found else None


def _conversions(cases: Cases) -> Iterator[Expr]:
    if type(cases[0].value) in (int, float):
        yield from (apply("-{}", operator.neg, field) for field in _fields(cases, int, float))
        yield from (
            apply("number({})", lambda text: float(text) if "." in text else int(text), f) for f in _fields(cases, str)
        )
    elif isinstance(cases[0].value, str):
        yield from (apply("upper({})", str.upper, field) for field in _fields(cases, str))
        yield from (apply("lower({})", str.lower, field) for field in _fields(cases, str))


def _builds_on(case: Case, root: str) -> bool:
    return root in case.scope.roots and case.scope.roots[root].keys() <= case.value.keys()


def _explain_object(cases: Cases) -> Expr | None:
    for root in cases[0].scope.roots:
        if root.startswith("record(") and all(
            _builds_on(case, root) and are_alike(case.scope.roots[root], case.value) for case in cases
        ):
            return _explain_changes(cases, root)
    # Optional arguments that come back in the reply make its keys vary.
    if len({frozenset(case.value) for case in cases}) > 1 and all(_builds_on(case, "arguments") for case in cases):
        return _explain_changes(cases, "arguments")
    if any(case.value.keys() != cases[0].value.keys() for case in cases):
        copies = _fitting(_fields(cases, dict), cases)
        return in_agreement(copies) if copies else None
    fields = _explain_fields(cases, cases[0].value)
    return None if fields is None else build(fields)


def _explain_fields(cases: Cases, names: Iterable[str]) -> dict[str, Expr] | None:
    fields = {}
    for name in names:
        if any(name not in case.value for case in cases):
            return None
        if (expr := explain([Case(scope, value[name]) for scope, value in cases], name)) is None:
            return None
        fields[name] = expr
    return fields


def _explain_changes(cases: Cases, root: str) -> Expr | None:
    """A known record with some of its fields changed."""
    changed = {
        name: None
        for scope, value in cases
        for name in value
        if name not in scope.roots[root]
        or not agrees(scope.roots[root][name], value[name])
        # An argument that merely equalled the old value leaves it open which of the two is kept.
        or (root != "arguments" and name in scope.act.arguments and name not in scope.act.refs)
    }
    fields = _explain_fields(cases, changed)
    return None if fields is None else build(fields, get(root))


def _explain_list(cases: Cases, copies: list[Expr], name: str) -> Expr | None:
    lists = _fields(cases, list)
    found = [copy for copy in copies if copy.name == name] or copies
    if all(isinstance(item, str) for case in cases for item in case.value):
        in_order = _fitting((apply("sorted({})", sorted, each) for each in lists), cases)
        # Lists of one do not show whether the tool sorts.
        found = found + [each for each in in_order if not found or each.text[7:-1] in (copy.text for copy in found)]
    if not any(case.value for case in cases):
        found = [*found, constant([])]
    if found:
        return in_agreement(found)
    for start in lists:
        heads = _values(start, cases)
        if (
            start.name == name
            and heads
            and all(case.value[: len(head)] == head for head, case in zip(heads, cases, strict=True))
        ):
            tails = [Case(scope, value[len(head) :]) for head, (scope, value) in zip(heads, cases, strict=True)]
            if tail := _explain_items(tails, lists):
                return apply("{} + {}", operator.add, start, tail)
    return _explain_items(cases, lists)


def _values(expr: Expr, cases: Cases) -> list[list[Any]] | None:
    """The list that the expression gives in each case, if it gives one in all."""
    try:
        values = [expr.evaluate(case.scope) for case in cases]
    except Unknown:
        return None
    return values if all(isinstance(value, list) for value in values) else None


def _explain_items(cases: Cases, lists: list[Expr]) -> Expr | None:
    maps = []
    for source in lists:
        sources = _values(source, cases)
        if sources and all(len(items) == len(case.value) for items, case in zip(sources, cases, strict=True)):
            pairs = [
                Case(scope.with_root("item", item), result)
                for items, (scope, value) in zip(sources, cases, strict=True)
                for item, result in zip(items, value, strict=True)
            ]
            if pairs and (body := explain(pairs)) and body.uses_item:
                maps.append(map_over(source, body))
    if maps:
        return in_agreement(maps)
    lengths = {len(case.value) for case in cases}
    filled = [case for case in cases if case.value]
    if not filled or len(lengths - {0}) > 1 or (length := max(lengths)) > _LONGEST_FIXED_LIST:
        return None
    items = [explain([Case(scope, value[at]) for scope, value in filled]) for at in range(length)]
    if None in items:
        return None
    listed = apply("[" + ", ".join(["{}"] * length) + "]", lambda *values: list(values), *filter(None, items))
    # Ledgers often skip an entry that comes to nothing. Unless an example shows that, such a call gets no answer.
    found = _fitting([listed, apply("nonzero({})", _nonzero, listed)], cases)
    if len(found) == 2:
        return replace(in_agreement(found), text=listed.text)
    return found[0] if found else None


def _nonzero(entries: list[Any]) -> list[Any]:
    return [
        entry for entry in entries if not any(type(part) is not bool and part == 0 for part in as_dict(entry).values())
    ]


def _terms(cases: Cases) -> tuple[list[Expr], list[Expr]]:
    """The quantities in reach, and the lengths of the lists."""
    quantities, lists = _fields(cases, int, float), _fields(cases, list)
    for each in lists:
        items = [
            Case(case.scope.with_root("item", item), None)
            for case in _sample(cases)
            for values in _values(each, [case]) or []
            for item in values[:2]
        ]
        parts = [part for part in (_fields(items, int, float) if items else []) if part.uses_item]
        quantities += [apply("sum({})", sum, map_over(each, part)) for part in parts]
    return quantities[:_MOST_TERMS], [apply("count({})", len, each) for each in lists]


def _column(expr: Expr, cases: Cases) -> list[float | None]:
    column = []
    for case in cases:
        try:
            value = expr.evaluate(case.scope)
            column.append(value if type(value) in (int, float) else None)
        except Unknown:
            column.append(None)
    return column


def _exact(number: float) -> float:
    return round(number, 8) if isinstance(number, float) else number


def _arithmetic(cases: Cases) -> list[Expr]:
    """The simplest forms that fit. The more freedom a form has, the more examples it must explain."""
    quantities, counts = _terms(cases)
    terms = quantities + counts
    columns = {term.text: _column(term, cases) for term in terms}
    forms = [
        (2, "{}", lambda a: a, [(term,) for term in terms]),
        (2, "-{}", operator.neg, [(term,) for term in terms]),
        (3, "{} - {}", operator.sub, list(permutations(quantities, 2))),
        (3, "{} + {}", operator.add, list(combinations(quantities, 2))),
        (3, "{} * {}", operator.mul, list(combinations(terms, 2))),
        (
            4,
            "({} - {}) * {}",
            lambda a, b, n: (a - b) * n,
            [(*pair, n) for pair in permutations(quantities, 2) for n in counts],
        ),
    ]
    for fewest, template, function, choices in forms:
        found = []
        for operands in choices:
            rows = zip(cases, *(columns[operand.text] for operand in operands), strict=True)
            known = ((case.value, inputs) for case, *inputs in rows if None not in inputs)
            matches = set()
            for value, inputs in known:
                if abs(function(*inputs) - value) > 1e-8:
                    break
                matches.add(value)
            else:
                if len(matches) >= fewest:
                    found.append(apply(template, lambda *values, f=function: _exact(f(*values)), *operands))
        if found := _fitting(found, cases):
            return found
    return []


def _templates(cases: Cases, is_write: bool) -> Iterator[Expr]:
    """Text with fields filled in. Each sampled case proposes a way to cut it."""
    for may_use_records, seed in product((False, True), _sample(cases)):
        fields = {}
        for expr, value in reversed(seed.scope.fields):  # so that the arguments win
            is_usable = may_use_records or not expr.text.startswith("record(")
            if is_usable and type(value) in (str, int, float) and value != "":
                fields[scalar_text(value)] = expr
        present = sorted((text for text in fields if text in seed.value), key=len, reverse=True)
        cutter = "(?<![A-Za-z0-9])(" + "|".join(map(re.escape, present)) + ")(?![A-Za-z0-9])"
        parts: list[str | Expr] = []
        for at, piece in enumerate(re.split(cutter, seed.value) if present else [seed.value]):
            parts += [fields[piece]] if at % 2 else [piece]
        if len(parts) > 1:
            yield _template(parts)
        if is_write and len(cases) > 1 and len(parts) + len(seed.value.split()) > 2:
            yield from _with_fresh_token(parts, cases)


def _with_fresh_token(parts: list[str | Expr], cases: Cases) -> Iterator[Expr]:
    """As in `Opened ticket T-1042 for kim`: one token that is new each time."""
    for at, part in enumerate(parts):
        for token in _ID_TOKEN.finditer(part) if isinstance(part, str) else ():
            before, after = (
                [*parts[:at], token.string[: token.start()]],
                [token.string[token.end() :], *parts[at + 1 :]],
            )
            try:
                tokens = [
                    value.removeprefix(_template(before).evaluate(scope)).removesuffix(_template(after).evaluate(scope))
                    for scope, value in cases
                ]
            except Unknown:
                continue
            if len(set(tokens)) == len(tokens) and (fresh := fresh_id(tokens, "token")):
                yield _template([*before, fresh, *after])


def _template(parts: list[str | Expr]) -> Expr:
    def evaluate(scope: Scope) -> str:
        values = [part if isinstance(part, str) else part.evaluate(scope) for part in parts]
        text = "".join(map(scalar_text, values))
        if not any(isinstance(value, FreshText) for value in values):
            return text
        patterns = (v.pattern.pattern if isinstance(v, FreshText) else re.escape(scalar_text(v)) for v in values)
        return fresh_text(text, "".join(patterns))

    text = '"' + "".join(part if isinstance(part, str) else f"{{{part.text}}}" for part in parts) + '"'
    return combined(text, evaluate, (part for part in parts if isinstance(part, Expr)))
