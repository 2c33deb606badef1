"""Judges one of a scenario's expectations from the pods that the API server shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cluster import Json
from player.objects import Objects, app_of, node_of, request_of


@dataclass(frozen=True)
class Outcome:
    """The unfinished pods, and the evictions and refusals that pods have shown so far."""

    pods: list[Json]
    evictions: int
    rejected: set[str]

    def running(self, apps: str) -> list[Json]:
        return [pod for pod in self.pods if node_of(pod) and fnmatchcase(app_of(pod), apps)]


def missed(expectation: Json, outcome: Outcome, objects: Objects) -> list[str]:
    parts = comparisons(expectation, outcome, objects)
    return [f"{what}: wanted {wanted}, found {found}" for what, wanted, found in parts if wanted != found]


def comparisons(expectation: Json, outcome: Outcome, objects: Objects) -> Iterator[tuple[str, object, object]]:
    for apps, count in expectation.get("running", {}).items():
        yield f"running {apps}", count, len(outcome.running(apps))
    for apps, nodes in expectation.get("nodes", {}).items():
        found = {str(node_of(pod)).removeprefix(objects.name("")) for pod in outcome.running(apps)}
        yield f"nodes of {apps}", sorted(nodes), sorted(found)
    for apps, amounts in expectation.get("granted", {}).items():
        for name, amount in amounts.items():
            yield f"{name} of {apps}", [amount], sorted({request_of(pod).get(name, 0) for pod in outcome.running(apps)})
    if "evictions" in expectation:
        yield "evictions", expectation["evictions"], outcome.evictions
    if "rejected" in expectation:
        yield "rejected", sorted(expectation["rejected"]), sorted(outcome.rejected)
