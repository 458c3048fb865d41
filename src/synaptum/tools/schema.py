"""JSON Schemas: making pydantic's into one that every model server takes, and looking into one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
PLAIN_TYPES = ((str, "string"), (int, "integer"), (float, "number"), (bool, "boolean"))
_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "not", "contains")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties")
# Titles repeat the names, and a discriminator points at definitions that are inlined away.
_DROPPED = ("title", "discriminator", "$defs", "$ref")


def simplify(schema: Schema) -> Schema:
    """Inline references, which several servers mishandle. Only recursive ones stay."""
    definitions: dict[str, Schema] = schema.get("$defs", {})
    recursive: list[str] = []

    def visit(node: Any, inside: tuple[str, ...]) -> Any:
        if not isinstance(node, dict):
            return node
        own = {key: value for key, value in node.items() if key not in _DROPPED}
        for key, value in own.items():
            if key in _ONE_SCHEMA:
                own[key] = visit(value, inside)
            elif key in _SCHEMA_LISTS:
                own[key] = [visit(item, inside) for item in value]
            elif key in _SCHEMA_MAPS:
                own[key] = {name: visit(item, inside) for name, item in value.items()}
        if "$ref" not in node:
            return own
        name = node["$ref"].removeprefix("#/$defs/")
        if name in definitions and name not in inside:
            return visit(definitions[name], (*inside, name)) | own
        if name in definitions and name not in recursive:
            recursive.append(name)
        return {"$ref": node["$ref"]} | own

    result: Schema = visit(schema, ())
    # Visiting one definition can find another, so the list may grow under this loop.
    for name in recursive:
        result.setdefault("$defs", {})[name] = visit(definitions[name], (name,))
    return result


def closed(schema: Any) -> Any:
    """A copy in which an object with named fields takes no others, unless it asks for them."""
    if not isinstance(schema, dict):
        return schema
    own = dict(schema)
    for key, value in schema.items():
        if key in _ONE_SCHEMA:
            own[key] = closed(value)
        elif key in _SCHEMA_LISTS:
            own[key] = [closed(item) for item in value]
        elif key in (*_SCHEMA_MAPS, "$defs"):
            own[key] = {name: closed(item) for name, item in value.items()}
    return (
        {**own, "additionalProperties": own.get("additionalProperties", False)}
        if "properties" in own
        else own
    )


def welcomes_unknown_fields(node: Any) -> bool:
    """Whether some object in a schema has named fields and asks for others too."""
    if isinstance(node, list):
        return any(map(welcomes_unknown_fields, node))
    if not isinstance(node, dict):
        return False
    if "properties" in node and node.get("additionalProperties"):
        return True
    return any(map(welcomes_unknown_fields, node.values()))


def options_of(schema: Any, root: Schema, inside: tuple[str, ...] = ()) -> Iterator[Schema]:
    """What a value other than `null` may be. An MCP server's schema can have any shape."""
    if not isinstance(schema, dict):
        yield {}
    elif isinstance(pointer := schema.get("$ref"), str):
        target: Any = None if pointer in inside else root
        for name in pointer.split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        yield from options_of(target if pointer[:1] == "#" else None, root, (*inside, pointer))
    elif isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        for choice in choices:
            yield from options_of(choice, root, inside)
    elif schema.get("type") != "null":
        yield schema


def schema_at(option: Schema, key: str | int) -> Any:
    """The schema of an object's field or of an array's item, or `None` if it has none."""
    if isinstance(key, str):
        fields, others = option.get("properties"), option.get("additionalProperties") or None
        return fields.get(key, others) if isinstance(fields, dict) else others
    fixed = option.get("prefixItems")
    return fixed[key] if isinstance(fixed, list) and key < len(fixed) else option.get("items")
