"""What a name suggests about an operation. A hint only: no name ever sends a call live."""

from .trees import words

READ_VERBS = frozenset(words("check count describe fetch find get history info list lookup query read scan search"))
WRITE_VERBS = frozenset(
    words(
        "add approve archive book cancel charge clear close confirm create delete disable edit enable erase execute "
        "insert logout mark modify pay post publish purge put refund remove reset revoke run save send set start "
        "stop submit transfer trigger unsubscribe update upload void write"
    )
)


def is_named_as_read(name: str) -> bool:
    parts = words(name)
    return bool(parts) and parts[0] in READ_VERBS and {"and", "or"}.isdisjoint(parts)
