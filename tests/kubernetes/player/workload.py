"""Does what kubelets, controllers and users would do to a scenario's nodes and pods."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from cluster import JSON_PATCH, STRATEGIC_PATCH, Client, Json, condition
from player.clock import timestamp
from player.objects import NODES, PODS, Objects, app_of, is_refused, node_of, node_status
from player.scenario import milliseconds, task_count
from world import name_of


@dataclass
class Changes:
    """The writes of one instant, in order. They are planned first, since their number decides how they are sent."""

    writes: list[Callable[[], object]] = field(default_factory=list)
    of_nodes: bool = False

    def make(self) -> None:
        for write in self.writes:
            write()


@dataclass
class Task:
    """A pod that has not ended. `ends_at` is when its duration, or else its time to stop, is over."""

    app: Json
    position: int
    node: str | None = None
    ends_at: int | None = None
    is_evicted: bool = False
    is_cancelled: bool = False

    @property
    def group(self) -> Json:
        group: Json = self.app["tasks"][self.position]
        return group

    def stop(self, now: int) -> None:
        self.ends_at = now + milliseconds(self.group.get("stop_time", "0s"))


class Workload:
    def __init__(self, api: Client, objects: Objects) -> None:
        self.api, self.objects = api, objects
        self.serials = itertools.count()
        self.tasks: dict[str, Task] = {}
        self.nodes: set[str] = set()
        self.rejected: set[str] = set()
        self.evictions = 0
        self.changes = Changes()

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def next_end(self) -> int | None:
        return min((task.ends_at for task in self.tasks.values() if task.ends_at is not None), default=None)

    def any_waits(self) -> bool:
        return any(task.node is None for task in self.tasks.values())

    def observe(self, pods: list[Json], now: int) -> None:
        """Starts the pods that have been bound, stops those evicted, and withdraws the apps that were refused."""
        for pod in pods:
            task = self.tasks[name_of(pod)]
            if node_of(pod) and not task.node:
                self.start(pod, task, now)
            if condition(pod, "DisruptionTarget") and not task.is_evicted and not task.is_cancelled:
                task.is_evicted = True
                task.stop(now)
                self.evictions += 1
        for app in {app_of(pod) for pod in pods if is_refused(pod)}:
            self.rejected.add(app)
            self.cancel(app, now)

    def start(self, pod: Json, task: Task, now: int) -> None:
        task.node = node_of(pod)
        if "duration" in task.group:
            task.ends_at = now + milliseconds(task.group["duration"])
        # The API server stamped the bind with real time, and a new leader reads the pod's start from that.
        scheduled = {"type": "PodScheduled", "lastTransitionTime": timestamp(now)}
        self.set_status(name_of(pod), phase="Running", conditions=[scheduled])

    def set_status(self, pod: str, **status: object) -> None:
        self.api.patch(f"{PODS}/{pod}/status", {"status": status}, STRATEGIC_PATCH)

    def end_due(self, now: int) -> None:
        for name, task in list(self.tasks.items()):
            if task.ends_at is None or task.ends_at > now:
                continue
            if task.is_evicted or task.is_cancelled:
                self.remove(name)
            else:
                del self.tasks[name]
                self.changes.writes.append(partial(self.set_status, name, phase="Succeeded"))

    def remove(self, name: str) -> None:
        """Deletes a pod and, as a Job would, makes another unless its app is cancelled."""
        task = self.tasks.pop(name)
        self.changes.writes.append(partial(self.api.delete, f"{PODS}/{name}"))
        if not task.is_cancelled:
            self.create(task.app, task.position)

    def create(self, app: Json, position: int) -> None:
        pod = self.objects.pod(next(self.serials), app, position)
        self.tasks[name_of(pod)] = Task(app, position)
        self.changes.writes.append(partial(self.api.create, pod))

    def submit(self, app: Json) -> None:
        for position, group in enumerate(app["tasks"]):
            for _ in range(task_count(group)):
                self.create(app, position)

    def cancel(self, app: str, now: int) -> None:
        for name, task in list(self.tasks.items()):
            if task.app["name"] != app or task.is_cancelled:
                continue
            task.is_cancelled = True
            if not task.is_evicted:
                task.stop(now)
            if not task.node or task.ends_at == now:
                self.remove(name)
            else:
                self.changes.writes.append(partial(self.api.send, "DELETE", f"{PODS}/{name}"))

    def add_node(self, node: Json) -> None:
        self.nodes.add(node["name"])
        self.change_node(partial(self.api.create, self.objects.node(node)))

    def drain_node(self, name: str) -> None:
        self.change_node(partial(self.api.patch, self.node_path(name), {"spec": {"unschedulable": True}}))

    def resize_node(self, name: str, resources: Json) -> None:
        patch = [{"op": "replace", "path": "/status", "value": node_status(resources)}]
        self.change_node(partial(self.api.patch, self.node_path(name) + "/status", patch, JSON_PATCH))

    def remove_node(self, name: str) -> None:
        self.nodes.remove(name)
        self.change_node(partial(self.api.delete, self.node_path(name)))
        for pod in [pod for pod, task in self.tasks.items() if task.node == self.objects.name(name)]:
            self.remove(pod)

    def node_path(self, name: str) -> str:
        return f"{NODES}/{self.objects.name(name)}"

    def change_node(self, write: Callable[[], object]) -> None:
        self.changes.writes.append(write)
        self.changes.of_nodes = True
