"""One scenario's Allotter. Its HTTP API serves only to learn when it has settled, and never to judge."""

import contextlib
import http.client
import itertools
import json
import os
import time
from collections import Counter
from http import HTTPStatus
from unittest import mock

import cluster
from cluster import PATIENCE_SECONDS, Allotter, ApiError, ControlPlane, Json, path_of, wait_for
from player import configuration
from player.clock import Clock
from player.gateway import Gateway
from player.objects import NAMESPACE, PODS, RUN_LABEL, Objects, is_refused, is_terminating, node_of
from world import OURS, name_of


class Scheduler:
    def __init__(self, plane: ControlPlane, objects: Objects) -> None:
        self.plane, self.run = plane, objects.run
        self.config = objects.scenario.config
        self.clock = Clock(plane.directory, self.run)
        # A pod whose queue has no valid name gets a condition at once, and becomes no app or task.
        metadata = objects.metadata("marker", namespace=NAMESPACE, annotations={OURS + "queue": "no such name"})
        self.marker = plane.admin.create({**cluster.pod(""), "metadata": metadata})
        self.marks = itertools.count()
        self.gateway = Gateway(plane, self.run, name_of(self.marker))
        self.allotter: Allotter | None = None
        self.log = ""

    def start(self) -> None:
        with mock.patch.dict(os.environ, ALLOTTER_BINARY=str(self.clock.program)):
            file = configuration.file(self.config, self.run)
            self.allotter = Allotter(self.plane, file, kubeconfig=self.gateway.kubeconfig)
        wait_for("Allotter to listen", self.allotter.healthy)
        self.token = (self.allotter.directory / "data" / "admin.token").read_text().strip()
        self.port = self.allotter.port
        self.latest = 0
        # The decision that placed each task which holds resources, and those tasks that were told to stop.
        self.placed: dict[tuple[str, str], Json] = {}
        self.stopping: set[tuple[str, str]] = set()
        if abs(self.call("GET", "/v1/console/context")["now"] - self.clock.seconds()) > 0.001:
            raise RuntimeError("Allotter does not read the scenario's clock: is it linked statically?")

    def restart(self) -> None:
        """A leader saves past use at intervals of real time, so only one that is asked to stop saves it all."""
        assert self.allotter
        self.allotter.stop()
        self.log += self.allotter.log()
        self.start()

    def close(self) -> None:
        if self.allotter:
            self.allotter.process.kill()
            self.allotter.process.wait()
            self.log += self.allotter.log()
        self.gateway.server_close()

    def call(self, method: str, path: str) -> Json:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, headers={"Authorization": f"Bearer {self.token}"})
            response = connection.getresponse()
            body = response.read().decode()
        if response.status != HTTPStatus.OK:
            raise ApiError(f"{method} {path}", response.status, body)
        answer: Json = json.loads(body)
        return answer

    def reload(self, config: Json) -> None:
        assert self.allotter
        self.allotter.configure(configuration.file(config, self.run))
        try:
            self.call("POST", "/v1/config/reload")
            self.config = config
        except ApiError as refusal:
            self.log += f"{refusal}\n"
            self.allotter.configure(configuration.file(self.config, self.run))

    def decide(self) -> bool:
        """Has the scheduler do all that is due, and returns whether it has made a decision since the last call."""
        before = self.latest
        while True:
            # The audit is answered after a step, and the second one after any round that the first asked for.
            for _ in range(2):
                self.call("POST", "/v1/audit")
            decisions = self.call("GET", f"/v1/decisions?after={self.latest}")["items"]
            if not decisions:
                return self.latest != before
            for decision in decisions:
                self.note(decision)

    def note(self, decision: Json) -> None:
        self.latest, task = decision["seq"], (decision.get("app", ""), decision.get("task", ""))
        if decision["kind"] == "placed":
            self.placed[task] = decision
        elif decision["kind"] == "stopping":
            self.stopping.add(task)
        elif decision["kind"] == "released":
            del self.placed[task]
            self.stopping.discard(task)

    def catch_up(self) -> str:
        """Changes the marker pod, and returns its version once Allotter has answered that and so read all before it."""
        change = {"metadata": {"annotations": {"mark": str(next(self.marks))}}}
        version: str = self.plane.admin.patch(path_of(self.marker), change)["metadata"]["resourceVersion"]
        self.gateway.wait_until("Allotter to read the marker", lambda: self.gateway.marker_version == version)
        return version

    def settle(self) -> list[Json]:
        """The scenario's unfinished pods, once Allotter has read every change and written every decision."""
        self.catch_up()
        self.decide()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            version = self.catch_up()
            if self.decide():
                unwritten = "it keeps deciding"
            else:
                query = f"labelSelector={RUN_LABEL}%3D{self.run}&fieldSelector=status.phase!%3DSucceeded"
                query += f"&resourceVersion={version}&resourceVersionMatch=NotOlderThan"
                pods = [pod for pod in self.plane.admin.items(f"{PODS}?{query}") if name_of(pod) != self.gateway.marker]
                if not (unwritten := self.unwritten(pods)):
                    return pods
            if time.monotonic() > deadline:
                raise TimeoutError(f"Allotter did not settle: {unwritten}")

    def unwritten(self, pods: list[Json]) -> str:
        """How the pods differ from what the scheduler has decided, if they do."""
        placed = Counter(decision["node"] for decision in self.placed.values())
        bound = Counter(node for pod in pods if (node := node_of(pod)))
        if placed != bound:
            return f"it has placed {dict(placed)}, and bound {dict(bound)}"
        stopping = Counter(self.placed[task]["node"] for task in self.stopping)
        if unevicted := stopping - Counter(node_of(pod) for pod in pods if is_terminating(pod)):
            return f"its victims on {list(unevicted)} are not evicted"
        unbound = [pod for pod in pods if not node_of(pod) and not is_refused(pod)]
        if not all(map(cluster.condition, unbound)):
            queues = self.call("GET", "/v1/queues")["items"]
            if next(queue["waiting"] for queue in queues if queue["name"] == "root") != len(unbound):
                return "a pod has neither a task nor a condition"
        return ""
