"""Times Allotter and kube-scheduler on the same pods. ALLOTTER_BINARY names a release build.

docs/performance.md has the method.
"""

import argparse
import http
import json
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "kubernetes"))

from cluster import PATIENCE_SECONDS, Client, ControlPlane, control_plane, wait_for
from peer import SCHEDULERS, Scheduler
from workloads import (
    DEVICES,
    ENDING_SLOTS,
    GROUP_SIZE,
    NODE_CPUS,
    NODE_DEVICES,
    PODS,
    WORKLOADS,
    Workload,
    backlog_is_judged,
    suitable_nodes,
)

PEER = "kube-scheduler"
CEILING = "bare-binds"
BINDS_IN_FLIGHT = 48
POLL_SECONDS = 0.1
QUIET_SECONDS = 1
EVENTS = "/api/v1/namespaces/default/events"
COLUMNS = [
    "Pods",
    "Scheduler",
    "Pods/s",
    "Times the peer",
    "Binds alone/s",
    "Created/s",
    "CPU ms a pod",
    "Peak MiB",
    "Events",
]


@dataclass(frozen=True)
class Sample:
    """A moment of a run. etcd numbers all writes in order, so `revision` tells which had been made."""

    time: float
    cpu_seconds: float
    revision: int
    events: int


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def sample(api: Client, scheduler: Scheduler) -> Sample:
    page = api.get(f"{EVENTS}?limit=1")
    events = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
    return Sample(
        time.monotonic(), cpu_seconds(scheduler.process.pid), int(page["metadata"]["resourceVersion"]), events
    )


def await_events(api: Client, scheduler: Scheduler, pods: int) -> tuple[Sample, Counter[str]]:
    """The first sample by which every pod had its `Scheduled` Event, and the count of Events by reason.

    Listing Events would slow their writer, so they are listed only once their number stands still.
    """
    samples = [sample(api, scheduler)]
    changed = samples[0].time
    while True:
        time.sleep(POLL_SECONDS)
        scheduler.check_alive()
        samples.append(now := sample(api, scheduler))
        if now.events != samples[-2].events:
            changed = now.time
        if now.time - changed < QUIET_SECONDS:
            continue
        events = api.items(EVENTS)
        written = {
            each["involvedObject"]["name"]: int(each["metadata"]["resourceVersion"])
            for each in events
            if each["reason"] == "Scheduled"
        }
        if len(written) == pods:
            samples.append(sample(api, scheduler))
            last = max(written.values())
            return next(it for it in samples if it.revision >= last), Counter(each["reason"] for each in events)
        if now.time - changed > PATIENCE_SECONDS:
            raise RuntimeError(f"only {len(written)} of {pods} pods have a Scheduled Event")
        time.sleep(QUIET_SECONDS)


def schedule(plane: ControlPlane, name: str, workload: Workload, seconds_max: float) -> tuple[float, dict[str, str]]:
    """Pods a second that were bound and had their Event, and the row's other cells."""
    api, pods, cells = plane.admin, workload.pods, {}

    def holds(probe: Callable[[], bool], pause: float) -> bool:
        # A watch would have the API server encode every pod once more, on the cores that are being measured.
        time.sleep(pause)
        scheduler.check_alive()
        return probe()

    def all_bound() -> bool:
        return not api.items(f"{PODS}?fieldSelector=spec.nodeName%3D&limit=1")

    started, cpu_before = time.monotonic(), 0.0
    with SCHEDULERS[name](plane) as scheduler:
        if workload.name == "busy":
            wait_for(
                f"{name} to try the backlog", lambda: holds(lambda: backlog_is_judged(api), QUIET_SECONDS), seconds_max
            )
            started, cpu_before = time.monotonic(), cpu_seconds(scheduler.process.pid)
            workload.turn_over(api)
            cells["Created/s"] = f"{pods / (time.monotonic() - started):.0f}"
        wait_for(f"{name} to bind every pod", lambda: holds(all_bound, POLL_SECONDS), seconds_max)
        cells["Binds alone/s"] = f"{pods / (time.monotonic() - started):.0f}"
        end, reasons = await_events(api, scheduler, pods)
        cells["CPU ms a pod"] = f"{1000 * (end.cpu_seconds - cpu_before) / pods:.3f}"
        cells["Peak MiB"] = f"{peak_mib(scheduler.process.pid):.0f}"
        cells["Events"] = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        return pods / (end.time - started), cells


def bind_bare(plane: ControlPlane, nodes: int, pods: int) -> float:
    """Sends ready-made bytes, since an HTTP library's own CPU would lower the ceiling."""

    def request(number: int) -> bytes:
        body = json.dumps({"metadata": {"name": f"p{number}"}, "target": {"name": f"n{number % nodes}"}})
        return (
            f"POST {PODS}/p{number}/binding HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Authorization: Bearer {plane.admin.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    requests = iter([request(number) for number in range(pods)])

    def send(_: int) -> None:
        plain = socket.create_connection(("127.0.0.1", plane.port), PATIENCE_SECONDS)
        with plane.tls.wrap_socket(plain, server_hostname="127.0.0.1") as tls, tls.makefile("rb") as answers:
            for each in requests:
                tls.sendall(each)
                status, length = answers.readline(), 0
                while header := answers.readline().strip():
                    if header.startswith(b"Content-Length:"):
                        length = int(header.split()[1])
                body = answers.read(length)
                if int(status.split()[1]) != http.HTTPStatus.CREATED:
                    raise RuntimeError(f"a bind got {status!r} {body!r}")

    started = time.monotonic()
    with ThreadPoolExecutor(BINDS_IN_FLIGHT) as senders:
        list(senders.map(send, range(BINDS_IN_FLIGHT)))
    return pods / (time.monotonic() - started)


def main() -> None:
    contenders = [*SCHEDULERS, CEILING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, DEVICES], default=WORKLOADS)
    parser.add_argument("--schedulers", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--timeout", type=float, default=600, help="seconds that one scheduler may take")
    options = parser.parse_args()
    if options.nodes < GROUP_SIZE or not 0 < options.pods <= options.nodes * NODE_CPUS // 2:
        parser.error(
            f"so that every pod fits, give {GROUP_SIZE} nodes or more, and 1 to {NODE_CPUS // 2} pods for each"
        )
    if "busy" in options.workloads and options.pods > options.nodes * ENDING_SLOTS:
        parser.error(f"busy ends a running pod for each new one, so give at most {ENDING_SLOTS} pods for each node")
    if DEVICES in options.workloads and options.pods > (most := NODE_DEVICES * len(suitable_nodes(options.nodes))):
        parser.error(f"only {most} devices suit the claims, so give at most that many pods")
    if "allotter" in options.schedulers and "ALLOTTER_BINARY" not in os.environ:
        parser.error("set ALLOTTER_BINARY to a release build")

    runs = [(kind, name) for kind in options.workloads for name in SCHEDULERS if name in options.schedulers]
    runs += [("plain", CEILING)] if CEILING in options.schedulers else []
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    rates: dict[tuple[str, str], float] = {}
    for kind, name in runs:
        workload = Workload(kind, options.nodes, options.pods)
        # Making the nodes anew is quicker than deleting the pods, and no run inherits another's history in etcd.
        with control_plane() as plane:
            workload.fill(plane.admin)
            if name == CEILING:
                cells = {"Binds alone/s": f"{bind_bare(plane, options.nodes, options.pods):.0f}"}
            else:
                rates[kind, name], cells = schedule(plane, name, workload, options.timeout)
                cells["Pods/s"] = f"{rates[kind, name]:.0f}"
                if name != PEER and (kind, PEER) in rates:
                    cells["Times the peer"] = f"{rates[kind, name] / rates[kind, PEER]:.2f}"
            workload.audit(plane.admin)
        cells |= {"Pods": kind, "Scheduler": name}
        print(f"| {' | '.join(cells.get(column, '') for column in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
