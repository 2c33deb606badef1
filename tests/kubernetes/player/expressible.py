"""Which keys of a scenario have no equivalent on Kubernetes. A key that is not listed here has none."""

from collections.abc import Iterator

from cluster import Json
from player.delays import delay_matters
from player.scenario import WHOLE, Scenario, base_units, minimum, queue_path, reloads, several, task_count

NODE_KEYS = {"name", "count", "at", "resources", "labels"}
APP_KEYS = {"name", "at", "repeat", "every", "queue", "user", "groups", "priority", "gang", "preemptible", "tasks"}
TASK_KEYS = {"count", "min", "resources", "duration", "stop_time", "preemptible", "command"}
CONSTRAINT_KEYS = {"tags", "require", "avoid", "near", "at_most", "within", "prefer", "replica_set"}
EVENT_KEYS = {"at", "cancel", "drain_node", "remove_node", "resize_node", "reload", "restart"}
EXPECTATION_KEYS = {"at", "running", "nodes", "granted", "rejected", "evictions"}
QUEUE_BOUNDS = {"default_time_limit", "max_time_limit", "max_priority", "max_stop_grace"}
DEFAULT_CRASH_LIMIT = 5
BUILT_IN_RESOURCES = {"cpu", "memory", "gpu"}


def obstacles(scenario: Scenario) -> list[str]:
    """The keys that keep the scenario from being played as pods."""
    configs = [scenario.config, *reloads(scenario)]
    declared = {name: terms for config in configs for name, terms in config.get("resources", {}).items()}
    # Nothing rounds or bounds a pod's request, and extended resources are counted whole.
    found = [f"resources.{key}" for terms in declared.values() for key in terms.keys() - {"kind"}]
    found += ["resources.kind = device" for terms in declared.values() if terms.get("kind") == "device"]
    found += ["profiles.default" for config in configs if "default" in config.get("profiles", {})]
    queues = [queue for config in configs for queue in config.get("queue", [])]
    found += [f"queue.{key}" for queue in queues for key in {*queue, *queue.get("template", {})} & QUEUE_BOUNDS]
    found += [f"node.{key}" for node in scenario.nodes for key in node.keys() - NODE_KEYS]
    found += [f"event.{key}" for event in scenario.events for key in event.keys() - EVENT_KEYS]
    # The other pods of a gang run on when one is lost, since its operator replaces that one.
    if any("remove_node" in event for event in scenario.events) and any(app.get("gang") for app in scenario.apps):
        found.append("event.remove_node with a gang")
    # Pods have no crash limit, which five lost nodes could reach.
    if sum("remove_node" in event for event in scenario.events) >= DEFAULT_CRASH_LIMIT:
        found.append("event.remove_node up to the crash limit")
    found += [f"expect.{key}" for each in scenario.expectations for key in each.keys() - EXPECTATION_KEYS]
    for app in scenario.apps:
        found += of_app(app)
        for group in app.get("tasks", []):
            found += [f"tasks.{key}" for key in group.keys() - TASK_KEYS - CONSTRAINT_KEYS]
            found += of_request(group.get("resources", {}), declared)
            found += of_constraints(group, app, scenario)
            # The player does not write `allotter.dev/delay`, without which a pod does not hold out.
            if "prefer" in group and delay_matters(scenario.text):
                found.append("tasks.prefer with a delay")
    return sorted(set(found))


def of_app(app: Json) -> Iterator[str]:
    # A delay policy acts only through `prefer`, and is judged there.
    yield from (f"app.{key}" for key in app.keys() - APP_KEYS - {"delay"})
    groups = app.get("tasks", [])
    if not groups:
        yield "app without tasks"
    # A PodGroup has one minimum, which any of its pods count towards.
    if len(groups) > 1 and any(is_elastic(group) for group in groups):
        yield "tasks.min in a gang of several groups"


def of_request(resources: Json, declared: Json) -> Iterator[str]:
    for name, quantity in resources.items():
        try:
            amount = base_units(name, quantity)
        except ValueError:
            yield "tasks.resources with a quantity that the API server refuses"
            continue
        if name not in BUILT_IN_RESOURCES and name not in declared:
            yield "tasks.resources with an undeclared name"
        if name == "gpu" and amount % WHOLE:
            yield "tasks.resources.gpu with a fraction"


def of_constraints(group: Json, app: Json, scenario: Scenario) -> Iterator[str]:
    # Affinity keeps pods together, but only in a gang does it look for room for all of them.
    if "within" in group and (not app.get("gang") or is_elastic(group)):
        yield "tasks.within beyond a gang's minimum"
    # A pod with spread constraints of its own is no replica.
    if "replica_set" in group and "at_most" in group:
        yield "tasks.replica_set with at_most"
    # One pod must match all of a pod's affinity terms.
    if len({rule["tag"] for rule in several(group.get("near"))}) > 1:
        yield "tasks.near with several tags"
    # Anti-affinity keeps every newcomer away, and `avoid` only those of its own queue.
    avoided = {rule["tag"] for rule in several(group.get("avoid"))}
    for other in scenario.apps if avoided else []:
        has_tag = any(avoided.intersection(each.get("tags", [])) for each in other.get("tasks", []))
        if has_tag and other["at"] >= app["at"] and queue_of(other) != queue_of(app):
            yield "tasks.avoid with a newcomer from another queue"


def is_elastic(group: Json) -> bool:
    return minimum(group) < task_count(group)


def queue_of(app: Json) -> str:
    return queue_path(app.get("queue", "default"))
