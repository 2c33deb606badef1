"""Steps through a scenario in the simulator's order, and lets Allotter settle at each instant."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from cluster import ControlPlane, Json, condition
from player import bounds, configuration, expectations
from player.objects import NODES, RUN_LABEL, Objects, app_of, node_of
from player.scenario import MILLISECONDS, Scenario, parse
from player.scheduler import Scheduler
from player.workload import Workload
from world import name_of

DAY = MILLISECONDS["d"]


@dataclass(frozen=True)
class Verdict:
    """`details` has the reasons of the pods that waited at each failure, and Allotter's log."""

    failures: list[str]
    details: str


def play(directory: Path, scenario: Scenario, run: str) -> Verdict:
    """Plays on the control plane in `directory`, which has the PriorityClasses. `run` is unique there."""
    player = Player(ControlPlane(directory), Objects(scenario, run))
    with contextlib.closing(player.scheduler):
        try:
            player.play()
        except Exception as error:
            player.fail([f"{type(error).__name__}: {error}"])
    return Verdict(player.failures, player.reasons + player.scheduler.log)


class Player:
    def __init__(self, plane: ControlPlane, objects: Objects) -> None:
        self.api, self.objects, self.scenario = plane.admin, objects, objects.scenario
        self.workload = Workload(self.api, objects)
        self.scheduler = Scheduler(plane, objects)
        self.now = 0
        # The instants at which a timeout of the scheduler's may run out.
        self.timers: set[int] = set()
        self.pods: list[Json] = []
        self.failures: list[str] = []
        self.reasons = ""

    def play(self) -> None:
        scenario = self.scenario
        # Watches of different kinds are not ordered, and a PodGroup without pods does nothing.
        for app in scenario.apps:
            if app.get("gang"):
                self.api.create(self.objects.pod_group(app))
        instants = {table["at"] for table in scenario.nodes + scenario.apps + scenario.events + scenario.expectations}
        end = max(expectation["at"] for expectation in scenario.expectations)
        self.play_instant()
        while self.now < end:
            # Budgets renew at midnight.
            self.timers = {at for at in self.timers if at > self.now} | {self.now - self.now % DAY + DAY}
            due = [*instants, self.workload.next_end() or end, *(self.timers if self.workload.any_waits() else [])]
            self.now = min(at for at in due if at > self.now)
            self.play_instant()

    def due(self, tables: list[Json]) -> list[Json]:
        return [table for table in tables if table["at"] == self.now]

    def play_instant(self) -> None:
        events = self.due(self.scenario.events)
        is_timer_due = self.now in self.timers and self.workload.any_waits()
        self.plan(events)
        reloads = [parse(event["reload"]) for event in events if "reload" in event]
        if self.send(reloads, is_timer_due) or self.scheduler.decide():
            self.settle()
        if any(event.get("restart") for event in events):
            self.scheduler.restart()
            self.settle()
        for expectation in self.due(self.scenario.expectations):
            outcome = expectations.Outcome(self.pods, self.workload.evictions, self.workload.rejected)
            self.fail(expectations.missed(expectation, outcome, self.objects))

    def plan(self, events: list[Json]) -> None:
        workload, nodes = self.workload, self.due(self.scenario.nodes)
        workload.end_due(self.now)
        # A node whose name is taken replaces one that an event of this instant removes.
        replacements = [node for node in nodes if node["name"] in workload.nodes]
        for node in nodes:
            if node not in replacements:
                workload.add_node(node)
        for app in self.due(self.scenario.apps):
            workload.submit(app)
        for event in events:
            match event:
                case {"cancel": app}:
                    workload.cancel(app, self.now)
                case {"drain_node": name}:
                    workload.drain_node(name)
                case {"remove_node": name}:
                    workload.remove_node(name)
                case {"resize_node": resized}:
                    workload.resize_node(resized["name"], resized["resources"])
        for node in replacements:
            workload.add_node(node)

    def send(self, reloads: list[Json], is_timer_due: bool) -> bool:
        """Moves the clock to the present, and makes the planned changes. Returns whether there were any."""
        scheduler, changes = self.scheduler, self.workload.take_changes()
        count = len(changes.writes) + len(reloads)
        if not scheduler.allotter:
            changes.make()
            scheduler.start()
            for config in reloads:
                scheduler.reload(config)
            return True
        # The scheduler must not decide between two changes of one instant, and a timeout counts as one.
        # Only a pod's change is known to have been read when a later one of the marker pod has.
        if count + is_timer_due > 1 or changes.of_nodes or reloads:
            with scheduler.gateway.holding({"pods", "nodes"} if changes.of_nodes else {"pods"}) as await_pause:
                changes.make()
                await_pause()
                # A step starts the scheduler's sleep anew, so that no timeout wakes it ahead of the changes.
                scheduler.decide()
                scheduler.clock.set(self.now)
                for config in reloads:
                    scheduler.reload(config)
        else:
            scheduler.clock.set(self.now)
            changes.make()
        return count > 0

    def settle(self) -> None:
        """Pods that are evicted, refused or of no duration may go at once, which lets others start."""
        while True:
            self.pods = self.scheduler.settle()
            tasks = self.workload.tasks
            if new := {name_of(pod) for pod in self.pods if node_of(pod) and not tasks[name_of(pod)].node}:
                nodes = self.api.items(f"{NODES}?labelSelector={RUN_LABEL}%3D{self.objects.run}")
                self.fail(bounds.passed(self.pods, new, nodes, self.scheduler.config))
            self.workload.observe(self.pods, self.now)
            self.workload.end_due(self.now)
            if not self.send([], is_timer_due=False):
                break
        self.timers.update(self.now + timeout for timeout in configuration.timeouts(self.scheduler.config))

    def fail(self, failures: list[str]) -> None:
        if failures:
            when = f"at {self.now / 1000:.10g} s"
            self.failures += [f"{when}, {failure}" for failure in failures]
            waiting = {app_of(pod): condition(pod).get("message") for pod in self.pods if not node_of(pod)}
            self.reasons += "".join(f"{when}, {app} waits: {why}\n" for app, why in waiting.items())
