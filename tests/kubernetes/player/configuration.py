"""A scenario's configuration as a file for `serve --kubernetes`, and the times at which its rules act."""

from pathlib import Path

from cluster import Json
from player.objects import kubernetes_name
from player.scenario import default_partition, milliseconds, parse, queue_path, unparse

DEFAULTS = default_partition(parse((Path(__file__).resolve().parents[3] / "config" / "default.toml").read_text()))
# The file leaves this key out, since it has another default for pods with no queue configured.
DEFAULTS["preemption_delay"] = "30s"

# Each lapse of a hold doubles its timeout, and is followed by as long a pause. This covers two of each.
HOLD_TIMEOUTS = 8


def file(config: Json, lease: str) -> str:
    """The names of declared resources change, since an extended resource needs a domain."""
    # The Lease runs on real time, and must outlast any stall of the machine.
    tables = {**config, "kubernetes": {"lease_name": lease, "lease_duration": "1h"}}
    # Without a key on some queue, pods would get kube-scheduler's defaults in place of the scenario's.
    queues = config.get("queue", [])
    if all(queue_path(queue["name"]) != "root" for queue in queues):
        tables["queue"] = [*queues, {"name": "root", "share_priorities": False}]
    return unparse(tables, lambda key: kubernetes_name(key) if key in config.get("resources", {}) else key)


def timeouts(config: Json) -> set[int]:
    """How long after a change the passing of time alone may lead to a decision."""
    partition = {**DEFAULTS, **default_partition(config)}
    hold_after, hold_timeout = milliseconds(partition["hold_after"]), milliseconds(partition["hold_timeout"])
    found = {start + count * hold_timeout for start in (0, hold_after) for count in range(HOLD_TIMEOUTS + 1)}
    found.add(milliseconds(partition["preemption_delay"]))
    for queue in config.get("queue", []):
        for terms in (queue, queue.get("template", {})):
            found.update(milliseconds(terms.get(key, "0s")) for key in ("min_runtime", "preemption_delay"))
    return found - {0}
