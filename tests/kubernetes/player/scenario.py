"""Reads a scenario file. Times are milliseconds since its start, and amounts are base units."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from cluster import Json

MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
SUFFIXES = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{letter: Decimal(1000) ** power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
# Cpus and GPUs are counted in thousandths.
WHOLE = 1000


@dataclass(frozen=True)
class Scenario:
    """`nodes` and `apps` have a table for each copy. Every table's `at` is a number."""

    text: str
    config: Json
    nodes: list[Json]
    apps: list[Json]
    events: list[Json]
    expectations: list[Json]


def read(text: str) -> Scenario:
    config = parse(text)
    nodes, apps, events, expectations = (config.pop(key, []) for key in ("node", "app", "event", "expect"))
    return Scenario(text, config, copies(nodes, "count"), copies(apps, "repeat"), timed(events), timed(expectations))


def parse(text: str) -> Json:
    # A label such as 12.10 keeps its last zero, and an amount gets no rounding error.
    return tomllib.loads(text, parse_float=Decimal)


def unparse(tables: Json, rename: Callable[[str], str] = str) -> str:
    """TOML, with every key passed through `rename`."""

    def toml(value: object) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(entries(value)) + " }"
        if isinstance(value, list):
            return "[" + ", ".join(map(toml, value)) + "]"
        return json.dumps(value) if isinstance(value, str | bool) else str(value)

    def entries(table: Json) -> list[str]:
        return [f"{json.dumps(rename(key))} = {toml(value)}" for key, value in table.items()]

    return "\n".join(entries(tables))


def timed(tables: list[Json]) -> list[Json]:
    return [{**table, "at": milliseconds(table.get("at", "0s"))} for table in tables]


def copies(tables: list[Json], key: str) -> list[Json]:
    def of(table: Json) -> Iterator[Json]:
        if key not in table:
            yield table
        for number in range(table.get(key, 0)):
            at = table["at"] + number * milliseconds(table.get("every", "0s"))
            yield {**table, "name": f"{table['name']}{number + 1}", "at": at}

    return [copy for table in timed(tables) for copy in of(table)]


def milliseconds(duration: str) -> int:
    if not re.fullmatch(r"(\d+ ?(ms|[smhd]) ?)+", duration):
        raise ValueError(f"cannot read the duration {duration}")
    return sum(int(number) * MILLISECONDS[unit] for number, unit in re.findall(r"(\d+) ?(ms|[smhd])", duration))


def base_units(resource: str, quantity: object) -> int:
    parts = re.fullmatch(r"([\d.]+(?:[eE]\d+)?) ?(\w*?)B?", str(quantity))
    if not parts or parts[2] not in SUFFIXES:
        raise ValueError(f"cannot read the quantity {quantity}")
    return int(Decimal(parts[1]) * SUFFIXES[parts[2]] * (WHOLE if resource in ("cpu", "gpu") else 1))


def several(value: object) -> list[Json]:
    """A key that takes one table or a list of them, as a list."""
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def queue_path(name: str) -> str:
    name = name.lower()
    return name if name.split(".")[0] == "root" else f"root.{name}"


def default_partition(config: Json) -> Json:
    return next((each for each in config.get("partition", []) if each.get("name", "default") == "default"), {})


def reloads(scenario: Scenario) -> list[Json]:
    return [parse(event["reload"]) for event in scenario.events if "reload" in event]


def task_count(group: Json) -> int:
    return int(group.get("count", 1))


def minimum(group: Json) -> int:
    return int(group["min"]) if "min" in group else task_count(group)
