"""What a call names, so that a write can be told to bear on another call or not."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile, pairwise
from typing import Any

from ..http.messages import Reply, Request, decoded_path
from ..redaction.credentials import PLACEHOLDER
from ..trees import Path, as_dict, leaves, words
from .masks import PRESETS
from .operations import Operation

_ID_WORDS = frozenset(
    {
        *("id", "ids", "uuid", "guid", "arn", "number", "ref", "reference", "sku", "slug", "handle", "key"),
        *("email", "username", "user", "account", "customer", "channel", "path", "file", "filename", "name"),
    }
)
_PATH_PREFIX = re.compile(r"api|rest|v?\d+(\.\d+)+|v\d\w*|\d{4}-\d\d-\d\d")
_ID_SHAPED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w#@.:-]{3,}")
_MOMENT = re.compile(rf"(?:{PRESETS['date'].pattern})?[T ]?(?:{PRESETS['time'].pattern})?")


def is_moment(text: str) -> bool:
    return bool(text) and bool(_MOMENT.fullmatch(text))


def singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<!s)s$", "", re.sub(r"ies$", "y", word))


def _kinds(word: str) -> set[str]:
    """Return all that a word could be the plural of. Spelling cannot tell `movies` from `cities`, so both count."""
    kinds = {singular(word), word.removesuffix("s"), word.removesuffix("es")}
    return kinds | {word} if word.endswith(("ss", "us", "is")) else kinds - {word} or {word}


def _labelled(kind: str, value: Any) -> set[str]:
    return {f"{each} {value}" for each in _kinds(kind)}


@lru_cache(maxsize=4096)
def _field_meaning(name: str) -> tuple[bool, str]:
    """Whether a field's name says that it is an id, and what it is the id of."""
    *qualifiers, last = words(name) or [""]
    if last in ("id", "ids", "number"):
        return True, qualifiers[-1] if qualifiers else ""
    is_person_name = last == "name" and qualifiers[-1:] in (["first"], ["last"])
    return last in _ID_WORDS and not is_person_name, last


def _ids(name: str, value: Any, collection: str) -> set[str]:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return set()
    text = str(value)
    named_as_id, entity_type = _field_meaning(name)
    if not text or len(text) > 200 or is_moment(text) or PLACEHOLDER.search(text):
        return set()
    if text.isdigit():
        # Order 1 is not user 1, so a short number counts only with what it numbers.
        ids = set()
        if named_as_id or entity_type in _kinds(collection):
            ids |= _labelled(entity_type or collection, text)
        if named_as_id and len(text) > 3:
            ids.add(text)
        return ids
    return {text} if named_as_id or _ID_SHAPED.fullmatch(text) else set()


def _last_name(path: Path) -> str:
    return next((part for part in reversed(path) if not part.isdigit()), "")


def _ids_in(value: Any, collection: str) -> set[str]:
    return {found for path, leaf in leaves(value) for found in _ids(_last_name(path), leaf, collection)}


def path_steps(request: Request, operation: Operation) -> tuple[tuple[str, bool], ...]:
    """Return a path's segments after any version, each with whether it is an id. A tool called by name has none."""
    if request.tool_name:
        return ()
    segments = dropwhile(_PATH_PREFIX.fullmatch, filter(None, decoded_path(request.path).split("/")))
    parameters = operation.path_parameters(request).values()
    return tuple((part, part in parameters or any(map(str.isdigit, part))) for part in segments)


@dataclass(frozen=True)
class Footprint:
    """The path and the ids that a call names."""

    upstream: str
    steps: tuple[tuple[str, bool], ...] | None
    """The path's segments, each with whether it is an id. A tool called by name has none."""
    ids: frozenset[str]
    mentions: frozenset[str]
    """The fields that are ids if the other call has them as such: `invoice: 7` for `/invoices/7`, or any text."""

    @classmethod
    def of(cls, request: Request, operation: Operation, reply: Reply | None = None) -> "Footprint":
        """Work out a call's footprint. A reply adds the record that a write made, or the records that a read listed."""
        request = operation.plain_request(request)
        reply = reply and operation.plain_reply(reply)
        steps = path_steps(request, operation)
        ids = set()
        collection = ""
        for part, is_id in steps:
            if is_id:
                ids |= _ids("id", part, collection)
            else:
                collection = part.lower()
        ids |= _ids_in([request.query_fields, request.content.value], collection)
        if reply is not None and operation.effect != "write":
            listed = ((path, leaf) for path, leaf in leaves(reply.value) if len(path) > 1 and path[-1] == "id")
            ids |= {found for path, leaf in listed for found in _ids("id", leaf, collection)}
        elif reply is not None:
            top = as_dict(reply.value)
            nested = [item for item in top.values() if isinstance(item, dict)]
            for record in (top, *nested):
                for name, value in record.items():
                    if words(name)[-1:] == ["id"]:
                        ids |= _ids(name, value, collection)
        fields = leaves([request.query_fields, request.content.value])
        mentions = set()
        for path, leaf in fields:
            if len(str(leaf)) < 100:
                mentions |= _labelled(_last_name(path), leaf)
                mentions |= {leaf} if isinstance(leaf, str) and not leaf.isdigit() else set()
        for parent, child in pairwise(part for part, _ in steps):
            ids |= _labelled(parent, child) if parent.endswith("s") else set()
        return cls(request.upstream, None if request.tool_name else steps, frozenset(ids), frozenset(mentions))

    def overlap(self, other: "Footprint") -> str | None:
        """Return a record or a collection that both footprints name, if there is one."""
        if shared := self.ids & (other.ids | other.mentions) or self.mentions & other.ids:
            return max(shared)
        if self.steps is None or other.steps is None or self.upstream != other.upstream:
            return None
        for depth, ((mine, my_id), (theirs, their_id)) in enumerate(zip(self.steps, other.steps, strict=False)):
            if mine != theirs:
                if my_id and their_id:  # two different records
                    return None
                are_collections = depth == 0 or (mine.endswith("s") and theirs.endswith("s"))
                if are_collections and self._collection != other._collection:
                    return None
                break
        return "/" + self._collection

    @property
    def _collection(self) -> str:
        return next((part for part, is_id in reversed(self.steps or ()) if not is_id), "")
