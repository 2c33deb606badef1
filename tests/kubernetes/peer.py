"""The real kube-scheduler, started in Allotter's place, and what both comparisons with it share."""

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


class KubeScheduler:
    """kube-scheduler with its default plugins, taking the pods that name `allotter`."""

    def __init__(self, plane: ControlPlane) -> None:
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
            "profiles": [{"schedulerName": "allotter"}],
        }
        path = directory / "peer.json"
        path.write_text(json.dumps(config))
        program = (directory / "kubectl").readlink().with_name("kube-scheduler")
        command = [str(program), f"--config={path}", "--secure-port=0"]
        self.log = directory / "peer.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"kube-scheduler exited with {self.process.returncode}:\n{self.log.read_text()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


Scheduler = Allotter | KubeScheduler
SCHEDULERS: dict[str, Callable[[ControlPlane], Scheduler]] = {"kube-scheduler": KubeScheduler, "allotter": Allotter}
