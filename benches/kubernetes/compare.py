"""Times Allotter and kube-scheduler on the same waiting pods. ALLOTTER_BINARY names a release build.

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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "kubernetes"))

from cluster import HOSTNAME, PATIENCE_SECONDS, ZONE, Client, ControlPlane, Json, control_plane, node, pod, wait_for
from peer import SCHEDULERS, in_parallel

WORKLOADS = ["plain", "anti-affinity", "spread"]
CEILING = "bare-binds"
NODE_CPUS = 32
ZONES = 3
GROUP_SIZE = 100
BINDS_IN_FLIGHT = 48
POLL_SECONDS = 0.1
EVENTS_QUIET_SECONDS = 1
PODS = "/api/v1/namespaces/default/pods"


def make_pod(workload: str, number: int) -> Json:
    labels = {"group": f"g{number // GROUP_SIZE}"}
    made = pod(f"p{number}", "1", "1Gi", labels=labels)
    peers = {"labelSelector": {"matchLabels": labels}}
    if workload == "anti-affinity":
        terms = [{**peers, "topologyKey": HOSTNAME}]
        made["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    elif workload == "spread":
        rule = {**peers, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        made["spec"]["topologySpreadConstraints"] = [rule]
    return made


def fill(api: Client, workload: str, nodes: int, pods: int) -> None:
    in_parallel(api.create, (node(f"n{n}", str(NODE_CPUS), "128Gi", {ZONE: f"z{n % ZONES}"}) for n in range(nodes)))
    in_parallel(lambda number: api.send("POST", PODS, make_pod(workload, number)), range(pods))


def audit(api: Client, workload: str) -> None:
    """A quick schedule counts only if it is a right one."""
    groups: dict[str, list[int]] = {}
    for each in api.items(PODS):
        groups.setdefault(each["metadata"]["labels"]["group"], []).append(int(each["spec"]["nodeName"][1:]))
    if max(Counter(host for hosts in groups.values() for host in hosts).values()) > NODE_CPUS:
        raise RuntimeError("a node is overfull")
    for group, hosts in groups.items():
        if workload == "anti-affinity" and len(set(hosts)) < len(hosts):
            raise RuntimeError(f"two pods of {group} share a node")
        counts = [sum(host % ZONES == zone for host in hosts) for zone in range(ZONES)]
        if workload == "spread" and max(counts) - min(counts) > 1:
            raise RuntimeError(f"the zones of {group} have {counts} pods")


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def events(api: Client) -> str:
    """Counts Events by reason, once no more are coming."""
    before = None
    while (now := Counter(each["reason"] for each in api.items("/api/v1/namespaces/default/events"))) != before:
        before = now
        time.sleep(EVENTS_QUIET_SECONDS)
    return ", ".join(f"{count} {reason}" for reason, count in now.most_common()) or "none"


def schedule(plane: ControlPlane, name: str, pods: int, seconds_max: float) -> tuple[float, str]:
    """Pods bound a second, and the rest of the row."""

    def all_bound() -> bool:
        # A watch would have the API server encode every pod once more, on the cores that are being measured.
        time.sleep(POLL_SECONDS)
        scheduler.check_alive()
        return not plane.admin.items(f"{PODS}?fieldSelector=spec.nodeName%3D&limit=1")

    started = time.monotonic()
    with SCHEDULERS[name](plane) as scheduler:
        wait_for(f"{name} to bind every pod", all_bound, seconds_max)
        seconds = time.monotonic() - started
        pid = scheduler.process.pid
        cpu, peak = cpu_seconds(pid), peak_mib(pid)
        return pods / seconds, f"{1000 * cpu / pods:.3f} | {peak:.0f} | {events(plane.admin)}"


def bind_bare(plane: ControlPlane, nodes: int, pods: int) -> tuple[float, str]:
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
    return pods / (time.monotonic() - started), " | | none"


def main() -> None:
    contenders = [*SCHEDULERS, CEILING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--schedulers", nargs="+", choices=contenders, default=contenders)
    parser.add_argument("--timeout", type=float, default=600, help="seconds that one scheduler may take")
    options = parser.parse_args()
    if options.nodes < GROUP_SIZE or not 0 < options.pods <= options.nodes * NODE_CPUS // 2:
        parser.error(
            f"so that every pod fits, give {GROUP_SIZE} nodes or more, and 1 to {NODE_CPUS // 2} pods for each"
        )
    if "allotter" in options.schedulers and "ALLOTTER_BINARY" not in os.environ:
        parser.error("set ALLOTTER_BINARY to a release build")

    runs = [(workload, name) for workload in options.workloads for name in options.schedulers if name != CEILING]
    runs += [("plain", CEILING)] if CEILING in options.schedulers else []
    print("| Pods | Scheduler | Bound/s | CPU ms a pod | Peak MiB | Events |\n|---|---|---|---|---|---|", flush=True)
    for workload, name in runs:
        # Making the nodes anew is quicker than deleting the pods, and no run inherits another's history in etcd.
        with control_plane() as plane:
            fill(plane.admin, workload, options.nodes, options.pods)
            if name == CEILING:
                rate, rest = bind_bare(plane, options.nodes, options.pods)
            else:
                rate, rest = schedule(plane, name, options.pods, options.timeout)
            audit(plane.admin, workload)
            print(f"| {workload} | {name} | {rate:.0f} | {rest} |", flush=True)


if __name__ == "__main__":
    main()
