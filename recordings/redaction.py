"""Replace credentials and the user's patterns with placeholders, and leave every other byte as it was."""

import base64
import hmac
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from .bodies import json_bytes, json_or
from .credentials import (
    HIDDEN_PREFIX,
    KEY_FORMATS,
    NAME_HINTS,
    PATH_FORMATS,
    PLACEHOLDER,
    SECRET_PREFIX,
    Place,
    RedactionRules,
    is_distinctive,
)
from .messages import Chunk, Headers, Reply, Request
from .streams import edit_payload
from .trees import as_text, leaves

# Letters only, so that a pattern for digits never finds a placeholder.
_HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot|Api-?Key|Key) +", re.IGNORECASE)
_COOKIE = re.compile(r"([^=;\s]+)=([^;]+)")
_LOGIN_COOKIE = re.compile("sess|sid|token|auth|jwt|key|secret", re.IGNORECASE)
_TOKENS = [re.compile(r"[\w-]{8,}"), re.compile(r"[\w.~+/=-]{8,}"), re.compile(r"[^\s\"'\\]{8,}")]
_COMMAND_SETTINGS = [
    re.compile(rf"(?<![\w-]){name}['\"]?(?P<value>[^\s\0'\"&-][^\s\0'\"&]*+)")
    for name in (r"(?P<name>--?[\w-]++)[ \0]", r"(?P<name>[\w-]++)=", r"(?P<name>[\w-]++): (?:Bearer |Basic )?")
]
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)|(?<=[:\[,\s])-?\d[\d.eE+-]*+(?=\s*[,\]}])')
_JSON_LIKE = re.compile(rb"\s*(?:[{\[\"]|(?:event|data|id):)")


def _unescape(text: str) -> str:
    return as_text(json_or(f'"{text}"', text)) if "\\" in text else text


_NAME = r"(?P<name>[\w.%\[\]-]{1,64}+)"
# A line of a .env or YAML file, also inside a JSON string. The value must not look like a word, a type or a call.
_SETTING_LINE = (
    rf"(?:^|\\n)[ \t]*+(?:export )?{_NAME}(?:=|: )(?:\\?\"|')?(?=[\w~+/=@!-]*[\d!@])(?P<value>[\w.~+/=@!-]{{8,}}+)"
    r"(?=(?:\\?\"|')?(?:\r?$|\\[nr])|\")"
)
_NAMED_LIST_OR_NUMBER = re.compile(
    rf'"{_NAME}"\s*:\s*(?P<value>\[(?:\s*"(?:[^"\\]|\\.)++"\s*,?)++\s*\]|\d{{4,}}+(?![.eE]))'
)
# The ways that text gives a value a name, each with how its value is decoded.
_NAMED_VALUES: list[tuple[re.Pattern[str], Place, Callable[[str], str]]] = [
    (re.compile(rf'"{_NAME}"\s*:\s*(?:\{{\s*"value"\s*:\s*)?"(?P<value>(?:[^"\\]|\\.)++)"'), "body", _unescape),
    (
        re.compile(rf'\\"{_NAME}\\"\s*:\s*\\"(?P<value>(?:[^"\\]|\\\\\\.|\\\\[^\\"]|\\[^\\"])++)\\"'),
        "body",
        lambda text: _unescape(_unescape(text)),
    ),
    (re.compile(rf"'{_NAME}'\s*:\s*'(?P<value>[^'\"\\\n]++)'"), "body", str),
    (re.compile(rf"<{_NAME}>(?P<value>[^<\"\\]++)</"), "body", str),
    (re.compile(rf'; name="{_NAME}"(?:\r\n[^\r\n]++)*\r\n\r\n(?P<value>[^\r\n]++)\r\n--'), "body", str),
    (re.compile(rf"(?:^|[?&]|&amp;|\\u0026){_NAME}=(?P<value>[^&\s\"'<>\\#]++)"), "query", unquote_plus),
    (re.compile(_SETTING_LINE, re.MULTILINE), "body", str),
    (re.compile(r"(?P<name>Authorization): (?:Bearer|Basic) (?P<value>[\w.~+/=-]{8,}+)"), "header", str),
]
_URL_PASSWORD = re.compile(r"://[^\s/:@\"\\]*+:(?P<value>[^\s/@\"\\]++)@")


def _swap_value(found: re.Match[str], new: str) -> str:
    return found.string[found.start() : found.start("value")] + new + found.string[found.end("value") : found.end()]


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


class Redactor:
    """One for each session. A credential that it has met once is replaced wherever it appears after."""

    def __init__(self, salt: str, rules: RedactionRules, environ: Mapping[str, str] | None = None) -> None:
        self._salt = salt.encode()
        self._rules = rules
        self._known: dict[bytes, bytes] = {}
        self._longest_first: list[bytes] = []
        self._said_by_model: set[str] = set()
        self._reported = 0
        for name, value in (environ or {}).items():
            if rules.is_credential(name, value, "env") and not value.startswith(("/", "~", "./")):
                self._secret(value)
            elif login := _URL_PASSWORD.search(value):
                self._secret(unquote(login["value"]))

    def request(self, request: Request) -> Request:
        headers = self._credential_headers(request.headers)
        path = PATH_FORMATS.sub(self._path_secret, request.path)
        query = "&".join(map(self._credential_pair, request.query.split("&")))
        is_form = request.content.format == "form"
        if b'"headers"' in request.body:
            self._learn_hosted_headers(request.content.value)
        if is_form:
            body = _encode("&".join(map(self._credential_pair, _decode(request.body).split("&"))))
            body = _encode(self._in_url(_decode(body)))
        else:
            body = self._by_value(self._by_name(request.body))
        parts = (self._in_url(path), self._in_url(query), self._in_headers(headers), body)
        return Request(request.upstream, request.method, *parts)

    def reply(self, reply: Reply, *, from_model: bool) -> Reply:
        headers = self._credential_headers(reply.headers)
        chunks = [self.chunk(chunk, reply.content_type, from_model=from_model) for chunk in reply.chunks]
        return replace(reply, headers=self._in_headers(headers), chunks=chunks)

    def chunk(self, chunk: Chunk, content_type: str, *, from_model: bool) -> Chunk:
        """A model's output is never redacted by a field's name: `token` is also a field of logprobs."""
        edit = self._by_value if from_model else lambda data: self._by_value(self._by_name(data))
        return Chunk(chunk.at, edit_payload(chunk.data, content_type, edit))

    def text(self, text: str) -> str:
        return _decode(self._by_value(self._by_name(_encode(text))))

    def value(self, value: Any) -> Any:
        return json.loads(self._by_value(self._by_name(json_bytes(value))))

    def command(self, arguments: list[str]) -> list[str]:
        def redact(found: re.Match[str]) -> str:
            is_login = found["name"] in ("-u", "--user") and ":" in found["value"]
            if is_login or self._rules.is_credential(found["name"], found["value"], "env"):
                return _swap_value(found, self._secret(found["value"]))
            return found[0]

        # Joined, so that a flag and its value read the same as two arguments and inside a shell's one.
        line = "\0".join(arguments)
        for setting in _COMMAND_SETTINGS:
            line = setting.sub(redact, line)
        return [self.text(argument) for argument in line.split("\0")]

    @property
    def secrets_known(self) -> int:
        return len(self._known)

    def take_news(self) -> list[bytes]:
        """The secrets learned since the last time. What was redacted before then may still hold them."""
        news = list(islice(self._known, self._reported, None)) if len(self._known) > self._reported else []
        self._reported = len(self._known)
        return news

    def heard_from_model(self, arguments: Any) -> None:
        """What a model made up is no secret to hunt for in its later output, whatever the field is called."""
        self._said_by_model.update(value for _, value in leaves(arguments) if isinstance(value, str))

    def recognise(self, request: Request, placeholders: set[str]) -> None:
        """Learn the secrets that a recording knew by the time it stored this request, and this run does not yet."""
        text = f"{unquote(request.target)} {_decode(request.body)}".replace("\\n", " ")
        for candidate in {found.rstrip(".") for token in _TOKENS for found in token.findall(text)}:
            if SECRET_PREFIX + self._digest(candidate) in placeholders:
                self._secret(candidate)

    def fingerprint(self, redacted: Request) -> str:
        """Of the credentials that a redacted request carries in its headers and URL; empty if it has none."""
        stable = [value for name, value in redacted.headers if "signature" not in name.lower()]
        found = sorted({*PLACEHOLDER.findall(" ".join([redacted.target, *stable]))})
        secrets = " ".join(placeholder for placeholder in found if placeholder.startswith(SECRET_PREFIX))
        return secrets and self._digest(secrets)

    def _digest(self, value: str) -> str:
        return hmac.digest(self._salt, _encode(value), "sha256")[:6].hex().translate(_HEX_TO_LETTERS)

    def _secret(self, value: str, *, remember: bool = True) -> str:
        if PLACEHOLDER.fullmatch(value):
            return value
        placeholder = SECRET_PREFIX + self._digest(value)
        if remember and is_distinctive(value) and _encode(value) not in self._known:
            escaped, raw = json.dumps(value)[1:-1], _encode(value)
            for spelling in (
                value,
                quote(raw),
                quote(raw, safe=""),
                quote_plus(raw),
                escaped,
                escaped.replace("/", "\\/"),
            ):
                self._known[_encode(spelling)] = placeholder.encode()
        return placeholder

    def _header_secret(self, value: str) -> str:
        if value.startswith("AWS4-"):  # signed anew for each request: only the key's id names the caller
            return "AWS4 " + self._secret(value.partition("Credential=")[2].partition("/")[0] or value)
        scheme = found[0] if (found := _SCHEME.match(value)) else ""
        if scheme.lower().startswith("basic"):
            try:
                user, _, password = base64.b64decode(value[len(scheme) :], validate=True).decode().partition(":")
                self._secret(password or user)
            except ValueError:
                pass
        return scheme + self._secret(value[len(scheme) :])

    def _path_secret(self, found: re.Match[str]) -> str:
        token = unquote(found["value"])
        self._secret(token.rpartition(":")[2])  # the part after a bot's id is the secret itself
        return _swap_value(found, self._secret(token))

    def _cookie_secret(self, found: re.Match[str]) -> str:
        is_login = len(found[2]) >= 20 or bool(_LOGIN_COOKIE.search(found[1]))
        return f"{found[1]}={self._secret(found[2], remember=is_login)}"

    def _credential_headers(self, headers: Headers) -> Headers:
        redacted = []
        for name, value in headers:
            if self._rules.is_credential(name, value, "header"):
                if name.lower().endswith("cookie") and "=" in value:
                    value = _COOKIE.sub(self._cookie_secret, value, count=int(name.lower() == "set-cookie"))
                elif "signature" in name.lower():
                    value = self._secret(value, remember=False)
                else:
                    value = self._header_secret(value)
            redacted.append((name, value))
        return redacted

    def _credential_pair(self, pair: str) -> str:
        name, equals, value = pair.partition("=")
        decoded = unquote_plus(value, errors="surrogateescape")
        if self._rules.is_credential(unquote_plus(name), decoded, "query"):
            return f"{name}={self._named_secret(unquote_plus(name), decoded, 'query')}"
        if (redacted := _decode(self._by_name(_encode(decoded)))) != decoded:  # JSON or a URL inside the value
            return name + equals + quote_plus(_encode(redacted))
        return pair

    def _learn_hosted_headers(self, body: Any) -> None:
        """A hosted MCP server's credentials sit in the model request, under header names of its own."""
        for path, value in leaves(body):
            if path[:1] == ("tools",) and path[-2:-1] == ("headers",) and "properties" not in path:
                self._secret(
                    _SCHEME.sub("", as_text(value)), remember=path[-1].lower() not in ("accept", "content-type")
                )

    def _by_name(self, data: bytes) -> bytes:
        for hint, key_format in KEY_FORMATS:
            if hint in data:
                data = key_format.sub(lambda found: self._secret(_unescape(_decode(found[0]))).encode(), data)
        lowered = data.lower()
        if not (self._rules.names or b"@" in data or any(hint in lowered for hint in NAME_HINTS)):
            return data
        text = _URL_PASSWORD.sub(lambda found: _swap_value(found, self._secret(unquote(found["value"]))), _decode(data))
        for pattern, place, decode in _NAMED_VALUES:
            text = pattern.sub(lambda found, at=place, by=decode: self._named_value(found, at, by), text)
        return _encode(_NAMED_LIST_OR_NUMBER.sub(self._named_values, text))

    def _named_value(self, found: re.Match[str], place: Place, decode: Callable[[str], str]) -> str:
        name = unquote(found["name"])
        if not self._rules.may_hold_credential(name, place):
            return found[0]
        value = decode(found["value"])
        if not self._rules.is_credential(name, value, place):
            return found[0]
        secret = _SCHEME.sub("", value, count=1) if name.lower() == "authorization" else value
        return _swap_value(found, self._named_secret(name, secret, place))

    def _named_secret(self, name: str, value: str, place: Place) -> str:
        if _encode(value) not in self._known and self._rules.may_be_data(name, value, place):
            return HIDDEN_PREFIX + self._digest(value)
        return self._secret(value, remember=value not in self._said_by_model)

    def _named_values(self, found: re.Match[str]) -> str:
        """A list of strings, or a number, under a name that leaves no doubt."""
        if not self._rules.is_credential(found["name"], "word", "body"):
            return found[0]
        items = _JSON_SCALAR.sub(lambda item: f'"{self._secret(_unescape(item[0].strip(chr(34))))}"', found["value"])
        return _swap_value(found, items if items.startswith("[") else f'"{self._secret(items)}"')

    def _known_values(self, data: bytes) -> bytes:
        if len(self._longest_first) != len(self._known):
            self._longest_first = sorted(self._known, key=len, reverse=True)
        for secret in self._longest_first:
            data = data.replace(secret, self._known[secret])
        return data

    def _by_value(self, data: bytes) -> bytes:
        data = self._known_values(data)
        if not self._rules.patterns:
            return data
        if not _JSON_LIKE.match(data):
            return _encode(self._hide(_decode(data)))
        # Scalar by scalar, so that a pattern sees unescaped text and the JSON stays valid.
        pieces, text, position = [], _decode(data), 0
        for found in _JSON_SCALAR.finditer(text):
            scalar = _unescape(found[0].removesuffix('"')[1:]) if found[0].startswith('"') else found[0]
            hidden = self._hide(scalar)
            pieces += [self._hide(text[position : found.start()]), found[0] if hidden == scalar else json.dumps(hidden)]
            position = found.end()
        return _encode("".join(pieces) + self._hide(text[position:]))

    def _hide(self, text: str) -> str:
        for pattern in self._rules.patterns:
            pieces = PLACEHOLDER.split(text)
            pieces[::2] = [
                pattern.sub(lambda found: found[0] and HIDDEN_PREFIX + self._digest(found[0]), piece)
                for piece in pieces[::2]
            ]
            text = "".join(pieces)
        return text

    def _in_url(self, text: str) -> str:
        """Piece by piece and decoded, so that percent-encoding hides nothing."""

        def redact(found: re.Match[str]) -> str:
            for decode in (unquote, unquote_plus):
                decoded = decode(found[0], errors="surrogateescape")
                if (redacted := self.text(decoded)) != decoded:
                    return quote(_encode(redacted), safe="")
            return found[0]

        return re.sub(r"[^/&=]+", redact, _decode(self._known_values(_encode(text))))

    def _in_headers(self, headers: Headers) -> Headers:
        return [(name, value if name.lower() == "content-type" else self.text(value)) for name, value in headers]
