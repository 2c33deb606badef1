"""Checks that no bind has passed a node's capacity, a queue's maximum or a user's or group's limit.

A node that shrinks or a maximum that is lowered keeps its pods, so only what a new bind adds to is judged.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from cluster import Json
from player.objects import amounts, app_of, node_of, request_of
from player.scenario import WHOLE, base_units, queue_path
from world import OURS, name_of


@dataclass
class Account:
    """The bound pods of a node, a queue, or a user or group in a queue."""

    most: dict[str, int] = field(default_factory=dict)
    most_apps: int | None = None
    old: list[Json] = field(default_factory=list)
    new: list[Json] = field(default_factory=list)

    def excesses(self) -> Iterator[str]:
        added, used = total(self.new), total(self.old + self.new)
        for resource, most in self.most.items():
            if added[resource] and used[resource] > most:
                yield f"{used[resource]} {resource}, above {most}"
        before, apps = set(map(app_of, self.old)), set(map(app_of, self.old + self.new))
        if self.most_apps is not None and apps != before and len(apps) > self.most_apps:
            yield f"{len(apps)} apps, above {self.most_apps}"


def passed(pods: list[Json], new: set[str], nodes: list[Json], config: Json) -> list[str]:
    """`new` names the pods that have been bound since the last check."""
    offered = {name_of(node): Counter(amounts(node["status"]["allocatable"])) for node in nodes}
    capacity = sum(offered.values(), Counter[str]())
    accounts: dict[str, Account] = defaultdict(Account)
    for pod in pods:
        if not (node := node_of(pod)):
            continue
        charged = [accounts[f"the node {node}"]]
        charged[0].most |= {resource: offered.get(node, Counter())[resource] for resource in request_of(pod)}
        for name, terms in quotas(pod, config):
            account = accounts[name]
            account.most = {key: quota(key, most, capacity) for key, most in terms.get("max", {}).items()}
            account.most_apps = terms.get("max_apps")
            charged.append(account)
        for account in charged:
            (account.new if name_of(pod) in new else account.old).append(pod)
    return [f"{name} has {excess}" for name, account in accounts.items() for excess in account.excesses()]


def total(pods: list[Json]) -> Counter[str]:
    return sum((Counter(request_of(pod)) for pod in pods), Counter[str]())


def quota(resource: str, most: object, capacity: Counter[str]) -> int:
    if not str(most).endswith("%"):
        return base_units(resource, most)
    # A percentage never rounds down to nothing.
    return max(int(capacity[resource] * Decimal(str(most)[:-1]) / 100), WHOLE if resource == "gpu" else 1)


def quotas(pod: Json, config: Json) -> Iterator[tuple[str, Json]]:
    """Each queue and limit that the pod counts towards, by the queue that its bind recorded."""
    annotations = pod["metadata"]["annotations"]
    owner = json.loads(annotations[OURS + "user.info"])
    declared = {queue_path(queue["name"]): queue for queue in config.get("queue", [])}
    path = queue_path(annotations[OURS + "queue"])
    while path:
        parent = path.rpartition(".")[0]
        is_implied = any(name.startswith(f"{path}.") for name in declared)
        queue = declared.get(path, {} if is_implied else declared.get(parent, {}).get("template", {}))
        yield path, queue
        for key, names in (("users", [owner["user"]]), ("groups", owner["groups"])):
            for name in names:
                own, wildcard = (
                    [it for it in queue.get("limits", []) if who in it.get(key, [])] for who in (name, "*")
                )
                for number, limit in enumerate(own or wildcard, 1):
                    yield f"limit {number} on the {key[:-1]} {name} in {path}", limit
        path = parent
