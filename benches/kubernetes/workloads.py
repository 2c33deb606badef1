"""The nodes and pods of each workload, and the audit of a finished schedule."""

from collections import Counter
from dataclasses import dataclass

import claims
from cluster import HOSTNAME, ZONE, Client, Json, condition, node, pod
from peer import in_parallel

WORKLOADS = ["plain", "anti-affinity", "spread", "busy"]
DEVICES = "devices"  # Run only when it is named, since it needs a smaller size: --nodes 1000 --pods 1500.
NODE_CPUS = 32
ZONES = 3
GROUP_SIZE = 100
PODS = "/api/v1/namespaces/default/pods"
BACKLOG = "/api/v1/namespaces/backlog/pods"
BUSY_POD_CPUS = 4
SLOTS = NODE_CPUS // BUSY_POD_CPUS
# The first pod of a node never ends, so the backlog never fits. Every fourth node lacks the last.
ENDING_SLOTS = SLOTS - 2
NODE_DEVICES = 8
SELECTOR = f'device.capacity["{claims.GPU}"].memory.compareTo(quantity("40Gi")) >= 0'


def suitable_nodes(nodes: int) -> list[int]:
    """The nodes whose devices pass SELECTOR: three in four."""
    return [n for n in range(nodes) if n % 4]


@dataclass(frozen=True)
class Workload:
    name: str
    nodes: int
    pods: int

    def pod(self, number: int) -> Json:
        """One of the pods whose binding is timed."""
        labels = {"group": f"g{number // GROUP_SIZE}"}
        made = pod(f"p{number}", str(BUSY_POD_CPUS if self.name == "busy" else 1), "1Gi", labels=labels)
        peers = {"labelSelector": {"matchLabels": labels}}
        if self.name == "anti-affinity":
            terms = [{**peers, "topologyKey": HOSTNAME}]
            made["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        elif self.name == "spread":
            rule = {**peers, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            made["spec"]["topologySpreadConstraints"] = [rule]
        elif self.name == DEVICES:
            made["spec"]["resourceClaims"] = claims.references(f"p{number}")
        return made

    def fill_devices(self, api: Client) -> None:
        """The claims are made here, since a controller that made them from a template would share the cores."""
        suitable = set(suitable_nodes(self.nodes))

        def slice_of(n: int) -> Json:
            memory = {"memory": "80Gi" if n in suitable else "16Gi"}
            devices = [claims.device(f"d{index}", {"index": {"int": index}}, memory) for index in range(NODE_DEVICES)]
            return claims.resource_slice(f"n{n}", claims.GPU, f"n{n}", devices, nodeName=f"n{n}")

        api.create(claims.device_class("gpu", claims.GPU))
        in_parallel(api.create, map(slice_of, range(self.nodes)))
        request = claims.exactly("gpu", "gpu", SELECTOR)
        in_parallel(api.create, (claims.claim(f"p{number}", "default", request) for number in range(self.pods)))

    def fill(self, api: Client) -> None:
        """Makes what exists before the scheduler starts."""
        nodes = range(self.nodes)
        in_parallel(api.create, (node(f"n{n}", str(NODE_CPUS), "128Gi", {ZONE: f"z{n % ZONES}"}) for n in nodes))
        if self.name == DEVICES:
            self.fill_devices(api)
        if self.name != "busy":
            in_parallel(lambda number: api.send("POST", PODS, self.pod(number)), range(self.pods))
            return
        running = (
            pod(f"r{slot}-{n}", str(BUSY_POD_CPUS), "1Gi", nodeName=f"n{n}")
            for n in nodes
            for slot in range(SLOTS if n % 4 else SLOTS - 1)
        )
        in_parallel(api.create, running)
        api.create_namespace("backlog")
        backlog = (pod(f"b{n}", str(NODE_CPUS), f"{1024 + n}Mi", "backlog") for n in range(self.nodes // 2))
        in_parallel(api.create, backlog)

    def turn_over(self, api: Client) -> None:
        """Ends a running pod for each that it creates, as fast as the API server allows."""

        def replace(number: int) -> None:
            api.delete(f"{PODS}/r{1 + number // self.nodes}-{number % self.nodes}")
            api.send("POST", PODS, self.pod(number))

        in_parallel(replace, range(self.pods))

    def audit(self, api: Client) -> None:
        """A quick schedule counts only if it is a right one."""
        cpus: Counter[int] = Counter()
        groups: dict[str, list[int]] = {}
        for each in api.items(PODS):
            if "deletionTimestamp" in each["metadata"]:
                raise RuntimeError("a pod was evicted")
            host = int(each["spec"]["nodeName"][1:])
            cpus[host] += int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"])
            if group := each["metadata"].get("labels", {}).get("group"):
                groups.setdefault(group, []).append(host)
        if max(cpus.values()) > NODE_CPUS or any("nodeName" in each["spec"] for each in api.items(BACKLOG)):
            raise RuntimeError("a node is overfull")
        if sum(map(len, groups.values())) != self.pods:
            raise RuntimeError("a pod is missing")
        for group, hosts in groups.items():
            if self.name == "anti-affinity" and len(set(hosts)) < len(hosts):
                raise RuntimeError(f"two pods of {group} share a node")
            counts = [sum(host % ZONES == zone for host in hosts) for zone in range(ZONES)]
            if self.name == "spread" and max(counts) - min(counts) > 1:
                raise RuntimeError(f"the zones of {group} have {counts} pods")
        if self.name == DEVICES:
            self.audit_devices(api)

    def audit_devices(self, api: Client) -> None:
        found = {each["metadata"]["name"]: each for each in api.items(claims.claims_in("default"))}
        if twice := claims.given_twice(found.values()):
            raise RuntimeError(f"devices were given twice: {twice}")
        suitable = {f"n{n}" for n in suitable_nodes(self.nodes)}
        for each in api.items(PODS):
            name, host = each["metadata"]["name"], each["spec"]["nodeName"]
            if host not in suitable or [device.pool for device in claims.devices_of(found[name])] != [host]:
                raise RuntimeError(f"{name} lacks one suitable device on its node")
            if not claims.is_reserved(found[name], each):
                raise RuntimeError(f"the claim of {name} is not reserved for it")


def backlog_is_judged(api: Client) -> bool:
    return all(condition(each).get("status") == "False" for each in api.items(BACKLOG))
