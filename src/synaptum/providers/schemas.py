"""JSON Schemas as servers accept them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from synaptum.providers.loose import Json, mapping, mappings
from synaptum.values.requests import OutputFormat

_NAMED_CHILDREN = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
# What OpenAI and Anthropic both enforce. Either refuses a strict schema that asks for more.
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items"}
_STRICT_KEYWORDS |= {"enum", "const", "anyOf", "title", "description"}
_STRICT_DEPTH, _STRICT_NODES, _STRICT_UNIONS = 5, 100, 16


def tool_schema(parameters: Json) -> Json:
    """A copy with the `properties` and `items` that JSON Schema lets out and servers demand."""
    return _completed(parameters if "type" in parameters else {"type": "object", **parameters})


def openai_format(output: OutputFormat) -> Json:
    """A typed answer as both of OpenAI's protocols describe it."""
    return {
        "name": legal_name(output.name),
        "strict": is_strict(output.schema),
        "schema": _completed(output.schema),
    }


def legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


def is_strict(schema: Json) -> bool:
    """Whether a server can be asked to enforce the schema with no risk that it refuses it."""
    nodes = list(_walk(schema, 0))
    unions = sum("anyOf" in node or len(_types(node)) > 1 for node, _ in nodes)
    return (
        len(nodes) <= _STRICT_NODES
        and unions <= _STRICT_UNIONS
        and all(depth <= _STRICT_DEPTH and _is_closed(node) for node, depth in nodes)
    )


def _is_closed(node: Json) -> bool:
    types = _types(node)
    if not node.keys() <= _STRICT_KEYWORDS or not (types or "anyOf" in node):
        return False
    if "object" in types:
        all_required = set(node.get("required", ())) == set(mapping(node.get("properties")))
        return all_required and node.get("additionalProperties") is False
    return "array" not in types or isinstance(node.get("items"), dict)


def _walk(node: Json, depth: int) -> Iterator[tuple[Json, int]]:
    yield node, depth
    children = mappings(list(mapping(node.get("properties")).values()))
    for child in children + mappings(node.get("items")) + mappings(node.get("anyOf")):
        yield from _walk(child, depth + 1)


def _types(node: Json) -> list[object]:
    declared = node.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def _completed(schema: Json) -> Json:
    copy = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_CHILDREN and isinstance(value, dict):
            copy[key] = {name: _child(child) for name, child in value.items()}
        elif key in _CHILDREN:
            copy[key] = _child(value)
    if "object" in _types(schema):
        copy.setdefault("properties", {})
    if "array" in _types(schema):
        copy.setdefault("items", {})
    return copy


def _child(value: object) -> object:
    if isinstance(value, list):
        return [_child(item) for item in value]
    return _completed(value) if isinstance(value, dict) else value
