"""What a run was given, by dotted path."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilespad.reports.common.wording import Document

OpKey = tuple[str, int]  # an op's name, and how many before it have the same

_STEP_KEYS = ("batch", "tokens", "context", "cache")


def settings_of(result: Document) -> dict[str, str]:
    """What a run was given, by dotted path. Of an op's own schedule, only what it overrides."""
    settings = shared_settings(result)
    for key, op in keyed_ops(result["ops"]):
        for path, value in flattened("schedule", op.get("schedule", {})):
            if value != settings.get(path):
                settings[f"{op_path(key)}.{path}"] = value
    return {path: value_text(value) for path, value in settings.items()}


def shared_settings(result: Document) -> dict[str, Any]:
    """Those of the whole run, as they were saved."""
    return {
        "workload": result["workload"],
        "tilespad version": result["program"]["version"],
        "precision": result.get("precision") or "as stored",
        **{f"model.{key}": result["model"][key] for key in _STEP_KEYS if "model" in result},
        "weights": result.get("weights", "as stored"),
        "hardware.base": result["hardware_name"],
        "schedule.plan": "ops",  # all that format 1 had, so it does not say
        **dict(flattened("schedule", result["schedule"])),
        **dict(flattened("hardware", result["hardware"])),
    }


def op_path(key: OpKey) -> str:
    """A repeated name is numbered from its second use."""
    name, repeat = key
    return f"ops.{name}{f' #{repeat + 1}' if repeat else ''}"


def keyed_ops(ops: list[Document]) -> Iterator[tuple[OpKey, Document]]:
    """Names may repeat."""
    seen: Counter[str] = Counter()
    for op in ops:
        yield (op["name"], seen[op["name"]]), op
        seen[op["name"]] += 1


def flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The values that are set, by dotted path."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flattened(f"{path}.{key}", inner)
    elif value is not None:
        yield path, value


def value_text(value: Any) -> str:
    """As it is typed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
