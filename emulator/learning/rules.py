"""Rules for one tool, kept only if they reproduce its real examples, and predict those that are held out."""

from collections import Counter, defaultdict
from dataclasses import replace

from ...recordings.trees import canonical, shorten
from ..errors import NoAnswer
from ..programs.conditions import Conditions, choices, forms, shared_records
from ..programs.expressions import Expr, Unknown
from ..programs.fresh import agrees
from ..programs.replies import Printer
from ..programs.rules import Rule
from ..programs.scope import ARGUMENTS, NEW, Scope
from ..world.parsed_calls import Record
from .examples import Example, Examples
from .ids import fresh_id
from .synthesis import explain

MOST_EXAMPLES = 60
_FEWEST_FOR_PURE = 2
_FEWEST_FOR_CONSTANT = 10
"""The examples that a pure tool's constant reply needs. A check that passed three times may fail a fourth input."""
_FEWEST_TO_HOLD_OUT = 3
_MOST_SUBSETS = 8
_MOST_FORMS = 8
_FOLDS = 5


def with_new_keys(scope: Scope, type_name: str, record: Record) -> Scope:
    """Return a real call's scope with the keys that the system chose for the record that it made."""
    given = {str(value) for path, value, _ in scope.parsed.every_argument if path in record}
    names = [name for name in scope.schema.types[type_name].keys if str(record.get(name)) not in given]
    key = scope.schema.types[type_name].key
    new = {name: record[name] for name in names if name in record and (name == key or type(record[name]) is int)}
    return replace(scope.with_root(NEW, new), made=type_name) if new else scope


def _new_keys(examples: Examples) -> dict[str, Expr]:
    made = [example.scope.roots.get(NEW, {}) for example in examples]
    names = [name for name in made[0] if all(name in each for each in made)]
    found = {name: fresh_id([each[name] for each in made], name, examples[0].scope.made) for name in names}
    return {name: expr for name, expr in found.items() if expr}


def _subsets(examples: Examples) -> list[Examples]:
    """Return the sets of examples to try a rule on, largest first.

    They are all the examples, those in which some record was known, and those less one form of call.
    A rule's conditions keep out whatever its subset leaves out, so one special case does not cost the whole rule.
    """
    roots = sorted({root for example in examples for root in example.scope.roots})
    subsets = [
        [example for example in examples if set(needed) <= example.scope.roots.keys()]
        for needed in [*zip(roots), roots]
    ]
    narrower = []
    for subset in {tuple(map(id, subset)): subset for subset in subsets if subset}.values():
        records = shared_records([example.scope for example in subset])
        traits = [forms(example.scope, records).items() for example in subset]
        for trait, count in Counter(trait for each in traits for trait in each).items():
            if count <= len(subset) / 2 and len(subset) - count >= _FEWEST_TO_HOLD_OUT:
                narrower.append([example for example, each in zip(subset, traits, strict=True) if trait not in each])
    distinct = {tuple(map(id, subset)): subset for subset in subsets + narrower if subset}
    return sorted(distinct.values(), key=len, reverse=True)[:_MOST_SUBSETS]


def _is_evaluable(expr: Expr, scope: Scope) -> bool:
    try:
        expr.evaluate(scope)
    except Unknown:
        return False
    return True


def _state_arguments(scope: Scope) -> set[str]:
    """Return the choices of a call that set a record's state, each of whose values may have effects of its own."""
    schema = scope.schema
    kinds = [
        schema.types[each.referent.reference.type] for each in scope.named if each.referent.path == scope.parsed.target
    ]
    return {f"the value of arguments.{name}" for kind in kinds for name in kind.states if name in scope.arguments}


def _fixed_choices(examples: Examples) -> set[str]:
    """Return the choices that a call must share with even a few examples: states, and the parents in its path."""
    first = examples[0].scope
    parents = {name for name in choices(first) if name.startswith("the parent ")}
    same = {name for name in parents if len({choices(each.scope).get(name) for each in examples}) == 1}
    return same.union(*(_state_arguments(each.scope) for each in examples))


def _copied(expr: Expr, place: list[str] | None) -> list[str]:
    """Return the arguments that are only copied into the fields of their names."""
    for name in place or ():
        expr = expr.parts[expr.detail.index(name)] if expr.op == "object" and name in expr.detail else expr
    fields = dict(zip(expr.detail, expr.parts, strict=True)) if expr.op == "object" else {}
    return [name for name, each in fields.items() if each.op == "get" and each.detail == [ARGUMENTS, name]]


def _fit(examples: Examples, others: list[Scope], is_reply: bool) -> Rule:
    """Fit a rule to the examples. `others` are the calls that failed, or got another kind of reply."""
    for subset in _subsets(examples):
        new_keys = _new_keys(subset)
        expr = explain(subset)
        if expr is None or any(
            each.detail[1] not in new_keys
            for each in expr.walk()
            if each.op == "get" and each.detail[0] == NEW and len(each.detail) > 1
        ):
            continue
        # Conditions come only from the examples that the expression was really checked on.
        subset = [example for example in subset if _is_evaluable(expr, example.scope)]
        scope = subset[0].scope
        fewest = _FEWEST_FOR_PURE if ARGUMENTS in expr.roots else _FEWEST_FOR_CONSTANT
        if scope.parsed.call.effect == "pure" and len(subset) < fewest:
            break
        main = scope.schema.main(scope.parsed) if is_reply else None
        place = [*map(str, main.place)] if main else None if is_reply else []
        printer = Printer.like(scope.parsed) if is_reply else Printer()
        conditions = Conditions.shared_by(subset, _fixed_choices(subset))
        rule = Rule(expr, conditions, new_keys, printer, len(subset), 0, place, _copied(expr, place))
        passing = [other for other in others if rule.answers(other)]
        if passing and not conditions.exclude(passing, [example.scope for example in subset]):
            reply = passing[0].parsed.call.reply
            raise NoAnswer(
                f"nothing tells its successes from a real call that got {shorten(reply.text if reply else '')!r}"
            )
        return rule
    raise NoAnswer("no rule explains its real replies from their arguments and the known records")


def distinct(examples: Examples) -> Examples:
    """Drop repeats: the same call in the same state is one example, even if its new id differs."""
    keyed = {}
    for example in examples[-10 * MOST_EXAMPLES :]:
        roots = example.scope.roots
        keyed[canonical([roots | {NEW: None, "reply": None}, None if NEW in roots else example.value])] = example
    return list(keyed.values())[-MOST_EXAMPLES:]


def _is_wrong(rule: Rule, example: Example) -> bool:
    try:
        return not agrees(rule.apply(example.scope), example.value)
    except NoAnswer:
        return False


def _checked(examples: Examples, others: list[Scope], is_reply: bool) -> Rule:
    """Learn a rule, and check it on held-out examples. With too few for that, it is a prior."""
    rule = _fit(examples, others, is_reply)
    predicted = 0
    folds = min(_FOLDS, len(examples)) if len(examples) > 1 else 0
    for fold in range(folds):
        kept_examples = [each for at, each in enumerate(examples) if at % folds != fold]
        kept_others = [each for at, each in enumerate(others) if at % folds != fold]
        try:
            trial = _fit(kept_examples, kept_others, is_reply)
        except NoAnswer:
            continue
        held_out = [each for each in examples[fold::folds] if trial.answers(each.scope)]
        wrong = sum(_is_wrong(trial, each) for each in held_out)
        if (wrong or any(map(trial.answers, others[fold::folds]))) and len(examples) >= _FEWEST_TO_HOLD_OUT:
            raise NoAnswer("the rule that fits its real examples gets some of them wrong when they are held out")
        predicted += len(held_out) - wrong
    return replace(rule, predicted=predicted)


def _form(example: Example) -> str:
    scope = example.scope
    chosen = choices(scope)
    return canonical([sorted(scope.arguments), [chosen.get(name) for name in sorted(_state_arguments(scope))]])


def learn(examples: Examples, others: list[Scope], *, is_reply: bool = True) -> list[Rule]:
    """Learn one rule for all of a tool's examples, and one for each form of call that this leaves out.

    Raise NoAnswer with the reason if there is none.
    """
    examples = distinct(examples)
    others = list({canonical(other.roots): other for other in others[-MOST_EXAMPLES:]}.values())
    if not examples:
        raise NoAnswer("it has no real example that succeeded; record one")
    rules = []
    reasons = []
    by_form: dict[str, Examples] = defaultdict(list)
    for example in examples:
        by_form[_form(example)].append(example)
    for group in [
        examples,
        *(sorted(by_form.values(), key=len, reverse=True)[:_MOST_FORMS] if len(by_form) > 1 else ()),
    ]:
        if any(rule.answers(each.scope) for rule in rules for each in group):
            continue
        try:
            rule = _checked(group, others, is_reply)
        except NoAnswer as reason:
            reasons.append(reason)
            continue
        if not any(_is_wrong(rule, each) for each in examples):
            rules.append(rule)
    if not rules:
        raise reasons[0] if reasons else NoAnswer("no rule explains all of its real replies")
    return rules


def split_by_outcome(examples: Examples) -> tuple[Examples, Examples]:
    """Split the examples into the usual kind of success, and the calls that went another way."""

    def outcome(example: Example) -> tuple[int, type] | None:
        parsed = example.scope.parsed
        return None if parsed.call.failed else (parsed.status, type(example.value))

    counts = Counter(filter(None, map(outcome, examples)))
    # With no `failure` pattern, errors may be successes in the form of text. A record is the likelier success.
    usual = max(counts, key=lambda each: (each[1] is not str, counts[each]), default=False)
    successes = [each for each in examples if outcome(each) == usual]

    def is_like_success(example: Example) -> bool:
        """A call by name has no status of its own, so it cannot differ by that from the same tool's HTTP calls."""
        parsed = example.scope.parsed
        return parsed.method is None and not parsed.call.failed and type(example.value) is type(successes[0].value)

    return successes, [each for each in examples if outcome(each) != usual and not is_like_success(each)]
