"""One test's share of the control plane: a namespace, the objects that it made, and its Allotters."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cluster
from cluster import Allotter, ApiError, Client, ControlPlane, Json, condition, path_of, wait_for

OURS = "allotter.dev/"
YUNIKORN = "yunikorn.apache.org/"
METERS = "/api/v1/namespaces/allotter/configmaps/allotter-meters"


class World:
    """Watches of different kinds are not ordered, so a test makes what must be known first, and then calls `start`."""

    def __init__(self, plane: ControlPlane, namespace: str) -> None:
        self.plane, self.api, self.namespace = plane, plane.admin, namespace
        self.made: list[str] = []
        self.replicas: list[Allotter] = []
        self.watched: list[Allotter] = []
        self.may_be_refused = False
        self.api.create_namespace(namespace)

    def start(
        self,
        config: str = "",
        flags: Sequence[str] = (),
        kubeconfig: Path | None = None,
        volume_of: Allotter | None = None,
    ) -> Allotter:
        allotter = Allotter(self.plane, config, flags, kubeconfig, volume_of)
        self.replicas.append(allotter)
        self.watched.append(allotter)
        return allotter

    def expect_exit(self, allotter: Allotter) -> None:
        self.watched.remove(allotter)

    def stop(self, allotter: Allotter) -> None:
        self.expect_exit(allotter)
        assert allotter.stop() == 0

    def close(self) -> None:
        for allotter in self.replicas:
            allotter.process.kill()
            allotter.process.wait()
        for path in reversed(self.made):
            if "/persistentvolume" in path:  # No controller removes their finalizers.
                with contextlib.suppress(ApiError):
                    self.api.patch(path, {"metadata": {"finalizers": None}})
            self.api.delete(path)
        self.api.delete("/apis/coordination.k8s.io/v1/namespaces/allotter/leases/allotter")
        self.api.delete(METERS)

    def create(self, thing: Json, creator: Client | None = None) -> Json:
        made = (creator or self.api).create(thing)
        self.made.append(path_of(made))
        return made

    def make(self, version: str, kind: str, name: str, metadata: Json | None = None, **fields: object) -> Json:
        return self.create(
            {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}
        )

    def make_here(self, version: str, kind: str, name: str, **fields: object) -> Json:
        return self.make(version, kind, name, {"namespace": self.namespace}, **fields)

    def other_namespace(self, suffix: str, **metadata: object) -> str:
        name = f"{self.namespace}-{suffix}"
        self.api.create_namespace(name, **metadata)
        return name

    def node(self, name: str, cpu: str = "4", **options: Any) -> Json:
        return self.create(cluster.node(name, cpu, **options))

    def pod(self, name: str, cpu: str = "100m", **options: Any) -> Json:
        return self.create(cluster.pod(name, cpu, **{"namespace": self.namespace, **options}))

    def foreign_pod(self, name: str, node: str, cpu: str = "100m", **options: Any) -> Json:
        return self.pod(name, cpu, nodeName=node, schedulerName="default-scheduler", **options)

    def priority_class(self, name: str, value: int, metadata: Json | None = None, **fields: object) -> str:
        name = f"{self.namespace}-{name}"
        self.make("scheduling.k8s.io/v1", "PriorityClass", name, metadata, value=value, **fields)
        self.await_priority_class(name)
        return name

    def await_priority_class(self, name: str) -> None:
        def admitted() -> bool:
            with contextlib.suppress(ApiError):
                trial = cluster.pod("trial", priorityClassName=name)
                return bool(self.api.post(cluster.collection_of(trial) + "?dryRun=All", trial))
            return False

        wait_for("admission to know the class", admitted)

    def now(self, thing: Json) -> Json:
        for allotter in self.watched:
            allotter.check_alive()
        return self.api.get(path_of(thing))

    def patch(self, thing: Json, **fields: object) -> Json:
        return self.api.patch(path_of(thing), fields)

    def set_status(self, thing: Json, **status: object) -> Json:
        kind = cluster.STRATEGIC_PATCH if thing["kind"] == "Pod" else cluster.MERGE_PATCH
        return self.api.patch(path_of(thing) + "/status", {"status": status}, kind)

    def delete(self, thing: Json) -> None:
        self.api.delete(path_of(thing))

    def node_of(self, pod: Json) -> str | None:
        name: str | None = self.now(pod)["spec"].get("nodeName")
        return name

    def bound(self, pod: Json) -> str:
        """Waits for the pod to be bound, and gives its node."""
        try:
            return wait_for(f"{name_of(pod)} to be bound", lambda: self.node_of(pod))
        except TimeoutError as error:
            raise AssertionError(f"{error}: {condition(self.now(pod))}") from None

    def run(self, pod: Json) -> Json:
        """Does a kubelet's part once the pod is bound."""
        self.bound(pod)
        return self.set_status(pod, phase="Running", conditions=[{"type": "Ready", "status": "True"}])

    def queue_of(self, pod: Json) -> str:
        self.bound(pod)
        return str(self.now(pod)["metadata"]["annotations"][OURS + "queue"])

    def waits(self, pod: Json, *reasons: str) -> str:
        """Waits for the pod to be held for one of `reasons`, or else as Unschedulable, and gives the message."""
        reasons = reasons or ("Unschedulable",)

        def verdict() -> Json | None:
            now = self.now(pod)
            assert "nodeName" not in now["spec"], f"{name_of(pod)} was bound to {now['spec']['nodeName']}"
            scheduled = condition(now)
            return scheduled if scheduled.get("status") == "False" and scheduled.get("reason") in reasons else None

        try:
            return str(wait_for(f"{name_of(pod)} to wait as {reasons}", verdict)["message"])
        except TimeoutError as error:
            raise AssertionError(f"{error}: {condition(self.now(pod))}") from None

    def settle(self, pods: Sequence[Json], count: int, *reasons: str) -> list[str]:
        """Waits until exactly `count` of the pods are bound and the others are held, and gives the nodes."""
        wait_for(f"{count} pods to be bound", lambda: sum(bool(self.node_of(pod)) for pod in pods) >= count)
        for pod in pods:
            if not self.node_of(pod):
                self.waits(pod, *reasons)
        nodes = sorted(node for pod in pods if (node := self.node_of(pod)))
        assert len(nodes) == count, nodes
        return nodes

    def catch_up(self) -> None:
        """Returns once Allotter has judged a pod that is newer than every other."""
        marker = self.pod(f"marker-{len(self.made)}", nodeSelector={"no": "where"})
        self.waits(marker, "Unschedulable", "Rejected", "QuotaExceeded")
        self.delete(marker)

    def events(self, pod: Json) -> list[Json]:
        metadata = pod["metadata"]
        query = f"fieldSelector=involvedObject.uid={metadata['uid']}"
        return self.api.items(f"/api/v1/namespaces/{metadata['namespace']}/events?{query}")


def name_of(thing: Json) -> str:
    return str(thing["metadata"]["name"])


def in_queue(queue: str, app: str | None = None) -> dict[str, str]:
    return {OURS + "queue": queue, **({OURS + "app-id": app} if app else {})}


def user_info(user: str, *groups: str, prefix: str = OURS) -> dict[str, str]:
    return {prefix + "user.info": json.dumps({"user": user, "groups": groups})}


def expression(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator, "values": list(values)}


def node_terms(*expressions: Json) -> Json:
    return {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}


def required(kind: str, rule: object) -> Json:
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}


def pod_term(labels: Mapping[str, str], topology: str = cluster.HOSTNAME, **fields: object) -> Json:
    return {"labelSelector": {"matchLabels": dict(labels)}, "topologyKey": topology, **fields}
