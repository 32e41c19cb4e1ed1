"""Read elsewise.toml. Every error names the file, the key and the fix."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..recordings.calls import RESERVED_NAMES
from ..recordings.errors import ElsewiseError, UsageError, did_you_mean
from ..recordings.files import read_text
from .config import Config, Emulator, PriceOverride, Redact, Stub, Table, Tool, Upstream, check_url
from .presets import with_presets
from .providers import PROVIDERS
from .toml_text import toml_path

DEFAULT_PATH = Path("elsewise.toml")
UPSTREAM_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")

_TABLES: dict[str, type[Table]] = {
    "upstreams": Upstream,
    "tools": Tool,
    "emulator": Emulator,
    "redact": Redact,
    "prices": PriceOverride,
}
# An MCP server on stdio is an upstream with no address.
_NEED_AN_ADDRESS = {"kind", "safe_methods", "match_headers", "sign", "ca_file"}
_EXPECTED = {
    "bool_type": "true or false, with no quotes",
    "string_type": "a string in quotes",
    "path_type": "a path in quotes",
    "list_type": "a list in square brackets",
    "dict_type": "a table",
    "model_type": "a table",
    "float_type": "a number, with no quotes",
    "int_type": "a whole number, with no quotes",
}


def _keys(table: type[Table]) -> list[str]:
    return [field.alias or name for name, field in table.model_fields.items()]


def _unknown_key(location: list[str]) -> str:
    *parents, key = location
    table = Config if not parents else Stub if parents[2:] == ["stub"] else _TABLES[parents[0]]
    if parents and key in _keys(Config):
        return "It belongs at the top of the file, above the first table."
    if suggestion := did_you_mean(key, _keys(table)):
        return "It is not a known key." + suggestion
    return f"It is not a known key. Known here: {', '.join(_keys(table))}."


def _describe(error: Mapping[str, Any]) -> str:
    location = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    kind = error["type"]
    if kind == "extra_forbidden":
        problem = _unknown_key(location)
    elif kind == "value_error":
        problem = str(error["ctx"]["error"])
    elif kind == "literal_error":
        choices = error["ctx"]["expected"]
        nearest = did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", choices))
        problem = f"{error['input']!r} is not one of {choices}.{nearest}"
    elif kind == "missing":
        problem = "It is required. Add it."
    else:
        problem = f"It must be {_EXPECTED[kind]}." if kind in _EXPECTED else f"{error['msg']}."
    return f"{toml_path(*location)}: {problem}"


def _cross_check(config: Config) -> Iterator[str]:
    variables: dict[str, str] = {}
    for name, upstream in config.upstreams.items():
        key = toml_path("upstreams", name)
        if name in RESERVED_NAMES or not UPSTREAM_NAME.fullmatch(name):
            yield f"{key}: Choose another name, of letters, digits, '-' and '_'. Reserved: {', '.join(RESERVED_NAMES)}."
        if upstream.url is None and upstream.env is None and upstream.model_fields_set & _NEED_AN_ADDRESS:
            yield f'{key}.url: It is required. Add url = "https://...".'
        if upstream.env and variables.setdefault(upstream.env, name) != name:
            yield f"{key}.env: {upstream.env} is also the variable of {variables[upstream.env]!r}. Give each its own."
    crossing = [*config.upstreams, *(name for name, tool in config.tools.items() if tool.match)]
    for name, tool in config.tools.items():
        key = toml_path("tools", name)
        if tool.upstream is not None and tool.upstream not in config.upstreams:
            hint = did_you_mean(tool.upstream, config.upstreams) or f" Add [{toml_path('upstreams', tool.upstream)}]."
            yield f"{key}.upstream: There is no upstream named {tool.upstream!r}.{hint}"
        for via in set(tool.via) - set(crossing):
            yield f"{key}.via: {via!r} must name an upstream, or a tool that has a match.{did_you_mean(via, crossing)}"


def _with_addresses(config: Config, environ: Mapping[str, str]) -> Config:
    """Add the built-in upstreams, and take an address that the file leaves out from its variable."""
    upstreams = dict(config.upstreams)
    taken = {upstream.env for name, upstream in upstreams.items() if name not in PROVIDERS}
    for name, provider in PROVIDERS.items():
        variable = provider.url_variables[0]
        defaults = {"kind": "model", "env": None if variable in taken else variable}
        given = upstreams.get(name, Upstream())
        upstreams[name] = given.model_copy(
            update={k: v for k, v in defaults.items() if k not in given.model_fields_set}
        )
    for name, upstream in upstreams.items():
        if upstream.url is not None:
            continue
        provider = PROVIDERS.get(name)
        variables = [upstream.env, *(provider.url_variables[1:] if provider else ())] if upstream.env else []
        variable = next((variable for variable in variables if environ.get(variable)), None)
        try:
            url = check_url(environ[variable]) if variable else provider and provider.url
        except ValueError as error:
            raise UsageError(f"The variable {variable} names the upstream {name!r}, but: {error}") from None
        upstreams[name] = upstream.model_copy(update={"url": url})
    return config.model_copy(update={"upstreams": upstreams})


def _beside(path: Path, tool: Tool) -> Tool:
    """A function's file is relative to the configuration."""
    is_file = tool.function and tool.function.rpartition(":")[0].endswith(".py")
    return tool.model_copy(update={"function": str(path.parent / (tool.function or ""))}) if is_file else tool


def parse_config(text: str, environ: Mapping[str, str], path: Path = DEFAULT_PATH) -> Config:
    try:
        document = tomllib.loads(text)
        presets = Config.model_validate(document).presets
        config = _with_addresses(Config.model_validate(with_presets(document, presets)), environ)
    except tomllib.TOMLDecodeError as error:
        twice = "twice" in str(error) or "overwrite" in str(error)
        fix = "Merge the two into one." if twice else "Check that line; text needs straight quotes around it."
        raise UsageError(f"{path}: It is not valid TOML: {error}. {fix}") from None
    except RecursionError:
        raise UsageError(f"{path}: It is nested too deeply. Flatten it.") from None
    except ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_describe(each)}" for each in error.errors())) from None
    if problems := list(_cross_check(config)):
        raise UsageError("\n".join(f"{path}: {problem}" for problem in problems))
    tools = {name: _beside(path, tool) for name, tool in config.tools.items()}
    upstreams = {
        name: each.model_copy(update={"ca_file": each.ca_file and path.parent / each.ca_file.expanduser()})
        for name, each in config.upstreams.items()
    }
    return config.model_copy(
        update={"store": path.parent / config.store.expanduser(), "tools": tools, "upstreams": upstreams}
    )


def config_text(path: Path | None) -> str:
    """The default file is optional; one that the user names is not."""
    try:
        return read_text(path or DEFAULT_PATH) if path or DEFAULT_PATH.exists() else ""
    except ElsewiseError as error:
        raise UsageError(str(error)) from None


def load_config(path: Path | None, environ: Mapping[str, str], store: Path | None = None) -> Config:
    config = parse_config(config_text(path), environ, path or DEFAULT_PATH)
    return config.model_copy(update={"store": store}) if store else config
