"""The JSON Schema that a tool's real replies share, and checks against a schema."""

import re
from collections.abc import Iterable
from typing import Any

from ..recordings.trees import shorten

Schema = dict[str, Any]


def infer(values: Iterable[Any]) -> Schema:
    from genson import SchemaBuilder

    builder = SchemaBuilder(schema_uri=None)  # pyright: ignore[reportArgumentType]
    for value in values:
        builder.add_object(value)
    return _loosened(builder.to_schema())


def _loosened(schema: Schema) -> Schema:
    """Examples show that a field can be null, not that it must; and a map by id has no fixed keys."""
    if schema.get("type") == "null":
        return {}
    schema = dict(schema)
    if "items" in schema:
        schema["items"] = _loosened(schema["items"])
    if "anyOf" in schema:
        schema["anyOf"] = [each if each.get("type") == "null" else _loosened(each) for each in schema["anyOf"]]
    if properties := schema.get("properties"):
        if all(re.search(r"\d{3}", name) for name in properties):
            return {"type": schema["type"]}
        schema |= {
            "properties": {name: _loosened(each) for name, each in properties.items()},
            "additionalProperties": False,
        }
    return schema


def fault(value: Any, schema: Schema) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # With a registry of its own, the validator fetches no `$ref` from the network.
        error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    except Unresolvable as reference:
        return f"the schema refers to {reference.ref}, which is not in it"
    return error and f"at {error.json_path}, {shorten(error.message)}"
