"""Kubernetes' own scheduler and claim controller, and what the comparisons with that scheduler share."""

import json
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from cluster import Allotter, ControlPlane

T = TypeVar("T")

CONNECTIONS = 24
UNLIMITED_QPS = 5000  # Its default of 50 would measure the limit, not the scheduler.

# The threads last, so that each keeps its connection.
_callers = ThreadPoolExecutor(CONNECTIONS)


def in_parallel(call: Callable[[T], object], things: Iterable[T]) -> None:
    for _ in _callers.map(call, things):
        pass


class Component:
    """A program of Kubernetes that serves no port, and runs until its `with` block ends."""

    def __init__(self, plane: ControlPlane, name: str, *flags: str) -> None:
        self.name = name
        command = [str((plane.directory / "kubectl").readlink().with_name(name)), *flags, "--secure-port=0"]
        self.log = plane.directory / f"peer-{name}.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.name} exited with {self.process.returncode}:\n{self.log.read_text()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


class ClaimController(Component):
    """The part of kube-controller-manager that makes resource claims from templates, and releases them."""

    def __init__(self, plane: ControlPlane) -> None:
        flags = [f"--kubeconfig={plane.directory}/kubeconfig", "--leader-elect=false"]
        super().__init__(plane, "kube-controller-manager", *flags, "--controllers=resourceclaim-controller")


class KubeScheduler(Component):
    """kube-scheduler with its default plugins. Unless it is given another name, it takes Allotter's pods."""

    def __init__(self, plane: ControlPlane, scheduler_name: str = "allotter") -> None:
        directory = plane.directory
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(directory / "kubeconfig-kube-scheduler"),
                "qps": UNLIMITED_QPS,
                "burst": 2 * UNLIMITED_QPS,
            },
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": scheduler_name}],
        }
        path = directory / f"peer-{scheduler_name}.json"
        path.write_text(json.dumps(config))
        super().__init__(plane, "kube-scheduler", f"--config={path}")


Scheduler = Allotter | KubeScheduler
SCHEDULERS: dict[str, Callable[[ControlPlane], Scheduler]] = {"kube-scheduler": KubeScheduler, "allotter": Allotter}
