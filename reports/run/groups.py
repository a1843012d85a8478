"""Fused groups: which op carries whose cycles and error, and what the group is called."""

from collections.abc import Iterator, Sequence

from tilespad.reports.common.wording import Document

_LONGEST_NAME = 44
_MOST_TYPES = 6


def fusions(ops: Sequence[Document]) -> Iterator[tuple[int, int]]:
    """The places of each fused op and of the one that it joins. If names repeat, the start decides."""
    named: dict[str, int] = {}
    started: dict[tuple[str, int], int] = {}
    for index, op in enumerate(ops):
        if op["placement"] in ("accelerator", "host"):
            name = str(op.get("own_name", op["name"]))
            named[name] = started[name, op["start_cycle"]] = index
    for index, op in enumerate(ops):
        if "fused_into" in op and (into := op["fused_into"]) in named:
            yield index, started.get((into, op["start_cycle"]), named[into])


def members_of(ops: Sequence[Document]) -> dict[int, list[int]]:
    """For each op that others join, their places."""
    members: dict[int, list[int]] = {}
    for member, leader in fusions(ops):
        members.setdefault(leader, []).append(member)
    return members


def with_group_names(result: Document) -> Document:
    """A copy in which an op that others join has the group's name and type, and an `own_name`."""
    ops = [op | {"own_name": op["name"]} for op in result["ops"]]
    for leader, members in members_of(result["ops"]).items():
        group = [result["ops"][index] for index in (leader, *members)]
        name = " + ".join(op["name"] for op in group)
        if len(name) > _LONGEST_NAME:
            name = f"{group[0]['name']} + {len(members)} more"
        types = list(dict.fromkeys(op["op"] for op in group))
        shown = types if len(types) <= _MOST_TYPES else [*types[: _MOST_TYPES - 1], "others"]
        ops[leader] |= {"name": name, "op": " + ".join(shown)}
    return result | {"ops": ops}
