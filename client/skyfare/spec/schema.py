"""A JSON Schema of the task file, for editors. It is as forgiving of types as the reader is."""

from typing import Any

from skyfare.spec.base import Part
from skyfare.spec.task import Task

SCALAR = {"type": ["string", "number", "boolean", "null"]}


def task_schema() -> dict[str, Any]:
    schema = _loosened(Task.model_json_schema())
    parts = {part.__name__: part for part in Part.__subclasses__()}
    for name, definition in [("Task", schema), *schema["$defs"].items()]:
        properties = definition["properties"]
        properties |= {old: properties[new] for old, new in parts[name].RENAMED.items()}
        definition["patternProperties"] = {"^x-": {}}
        definition["type"] = ["object", *SCALAR["type"]] if parts[name].SHORT_FORM else ["object", "null"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Skyfare task"}


def _loosened(node: Any) -> Any:
    if isinstance(node, list):
        return [_loosened(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _loosened(value) for key, value in node.items() if not (key == "title" and isinstance(value, str))}
    kind = node.get("type")
    if "enum" in node:  # any letter case will do
        return {**SCALAR, "examples": node["enum"]}
    if kind in ("string", "integer", "number", "boolean", "null"):
        return {**node, **SCALAR}
    if kind == "array":  # one item may stand alone
        return {**node, "type": ["array", *SCALAR["type"]]}
    if kind == "object" and "properties" not in node:
        return {**node, "type": ["object", "array", "null"]}
    return node
