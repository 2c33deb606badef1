"""Opportunistic pods on real kubelets, whose own figures the metrics API serves."""

import json
import re
import threading
from dataclasses import dataclass

import cluster
from cluster import Client, Json, wait_for
from live import IMAGE, Live
from metrics_api import item, metrics_api
from world import OURS, name_of

NODE = "node1"
# `run` has each node offer 3Gi, so it lends up to 1.8Gi and evicts above 2.1Gi.
CONFIG = '[[partition]]\nname = "default"\novercommit = { admit = 0.6, evict = 0.7, warm_up = "5s" }\n'
TAKEN = "2200M"
UNTIL_STOPPED = "trap 'exit 143' TERM; sleep infinity & wait"
SERIES = re.compile(r"^(?:node|pod)_(cpu_usage_seconds_total|memory_working_set_bytes)(\{.*\})? (\S+) (\d+)$", re.M)


@dataclass
class Reading:
    taken: float = 0
    cpu_seconds: float = 0
    memory: float = 0


class Kubelet:
    """Works out use as metrics-server does: memory as it is, and cpu from two readings of its counter."""

    def __init__(self, api: Client) -> None:
        self.api, self.lock = api, threading.Lock()
        self.readings: dict[str, Reading] = {}
        self.samples: dict[str, tuple[float, Json]] = {}

    def read(self) -> dict[str, Reading]:
        """By the node's name, and by each pod's `namespace/name`."""
        readings: dict[str, Reading] = {}
        text = self.api.send("GET", f"/api/v1/nodes/{NODE}/proxy/metrics/resource").decode()
        for series, labels, value, milliseconds in SERIES.findall(text):
            pod = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            reading = readings.setdefault(f"{pod['namespace']}/{pod['pod']}" if pod else NODE, Reading())
            if series.startswith("cpu"):
                reading.taken, reading.cpu_seconds = int(milliseconds) / 1000, float(value)
            else:
                reading.memory = float(value)
        return readings

    def scrape(self) -> None:
        readings = self.read()
        self.samples = {name: sample for name, sample in self.samples.items() if name in readings}
        for name, new in readings.items():
            if (old := self.readings.get(name)) and old.taken < new.taken:
                cores = max(0, new.cpu_seconds - old.cpu_seconds) / (new.taken - old.taken)
                self.samples[name] = (new.taken, {"cpu": f"{cores * 1e9:.0f}n", "memory": f"{new.memory:.0f}"})
        self.readings = readings

    def items(self, kind: str) -> list[Json]:
        with self.lock:
            if kind == "nodes":
                self.scrape()
                return [item(name, at, usage=used) for name, (at, used) in self.samples.items() if name == NODE]
            pods = ((name, sample) for name, sample in self.samples.items() if name != NODE)
            return [item(name, at, containers=[{"name": "main", "usage": used}]) for name, (at, used) in pods]


def pod(live: Live, name: str, role: str, script: str, requests: dict[str, str], annotations: dict[str, str]) -> Json:
    """A pod on the node, whose files under /memory are held in memory."""
    mounts = [{"name": "memory", "mountPath": "/memory"}]
    main = cluster.container(requests=requests, image=IMAGE, command=["sh", "-c", script], volumeMounts=mounts)
    return live.pod(
        name,
        labels={"role": role},
        annotations=annotations,
        containers=[main],
        volumes=[{"name": "memory", "emptyDir": {"medium": "Memory"}}],
        nodeSelector={cluster.HOSTNAME: NODE},
        restartPolicy="Never",
    )


def amounts(live: Live, kind: str) -> Json:
    node = next(each for each in json.loads(live.command("nodes", "-o", "json")) if each["name"] == NODE)
    return dict(node[kind] or {})


def test_opportunistic_pods_start_beside_an_idle_pod_and_leave_when_it_takes_its_memory(live: Live) -> None:
    live.install(f"--set-literal=config={CONFIG}")
    live.catch_up()
    free = amounts(live, "resources")["memory"] - amounts(live, "requested").get("memory", 0)
    owner = pod(live, "owner", "owner", UNTIL_STOPPED, {"memory": str(free)}, {})
    live.await_pods("role=owner", 1, "Running")
    stated = {OURS + "opportunistic": json.dumps({"cpu": "100m", "memory": "128Mi"})}
    script = f"head -c 64M /dev/zero >/memory/taken; {UNTIL_STOPPED}"
    guests = [pod(live, f"guest-{number}", "guest", script, {}, stated) for number in range(2)]
    wait_for("the cause", lambda: "no metrics API" in live.waits(guests[0]))

    with metrics_api(live, Kubelet(live.api).items):
        live.await_pods("role=guest", 2, "Running")
        assert amounts(live, "opportunistic")["memory"] == 256 * 2**20
        live.execute(owner, "sh", "-c", f"head -c {TAKEN} /dev/zero >/memory/taken")
        wait_for("the opportunistic pods to leave", lambda: not live.pods("role=guest"))
    for guest in guests:
        (message,) = (event["message"] for event in live.events(guest) if event["reason"] == "Preempted")
        assert "memory" in message, name_of(guest)
    status = live.now(owner)["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)
