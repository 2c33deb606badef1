"""Seeded cases for differential.py: a few nodes, the pods bound to them, and one new pod.

Many cases share a cluster. The new pod selects its own case's nodes, and label selectors name the case, so
no case changes another's answer. Nothing here knows the right answer: kube-scheduler gives it.
"""

from collections.abc import Callable
from random import Random

from cluster import HOSTNAME, ZONE, Json, container, node, pod

NODES = 4
NAMESPACES = {"red": {"tier": "front"}, "green": {"tier": "front"}, "blue": {"tier": "back"}}
OVERHEAD = {"cpu": 250, "memory": 1 << 27}
RUNTIME_CLASS = "sandbox"
# Requests are small multiples of these: millicores, bytes or devices.
STEPS = {
    "cpu": 250,
    "memory": 1 << 27,
    "ephemeral-storage": 10**9,
    "hugepages-2Mi": 1 << 21,
    "example.com/widget": 1,
}
APPS = ["web", "db"]
EFFECTS = ["NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"]
NODE_LABELS = {"disk": ["ssd", "hdd", ""], "generation": ["1", "2", "10", "old"]}


def slot(index: int) -> str:
    """The resource that only the node at `index` of each case has."""
    return f"example.com/slot-{index}"


def quantities(amounts: dict[str, int]) -> dict[str, str]:
    return {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in amounts.items()}


class Case:
    def __init__(self, seed: int, number: int) -> None:
        self.random = Random(f"{seed}/{number}")
        self.number = number
        self.name = f"c{number}"
        self.rack = f"{self.name}.example.com/rack"
        self.nodes = [self.new_node(index) for index in range(NODES)]
        self.bound: list[Json] = []
        self.terminating: list[Json] = []
        self.finished: list[Json] = []
        self.storage: list[Json] = []
        self.pod = self.new_pod(self.name, nodeSelector={"case": self.name})
        self.spec: Json = self.pod["spec"]
        # Every second lap has each feature alone, so that a refusal there can have no other cause.
        lap, turn = divmod(number, len(FEATURES))
        first = list(FEATURES)[turn]
        others = [name for name in FEATURES if name != first]
        self.features = [first, *self.random.sample(others, self.random.randint(1, 2) if lap % 2 else 0)]
        for name, add in FEATURES.items():
            if name in self.features:
                add(self)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def some(self, values: list[str]) -> list[str]:
        return self.random.sample(values, self.random.randint(1, len(values) - 1))

    def zones(self) -> list[str]:
        return [f"{self.name}-{letter}" for letter in "abc"]

    def new_node(self, index: int) -> Json:
        choices = {ZONE: self.zones(), self.rack: ["r1", "r2"], **NODE_LABELS}
        labels = {key: self.random.choice(values) for key, values in choices.items() if self.chance(0.85)}
        room = {slot(index): "1"}
        return node(f"{self.name}-n{index}", "64", "256Gi", {"case": self.name, **labels}, room)

    def new_pod(self, name: str, **spec: Json | str) -> Json:
        labels = {"case": self.name, "app": self.random.choice(APPS)}
        if self.chance(0.7):
            labels["version"] = self.random.choice(["v1", "v2"])
        made = pod(name, namespace=self.random.choice(["red"] * 5 + ["green", "blue"]), labels=labels)
        made["spec"].update(containers=[container()], **spec)
        return made

    def bind(self, host: Json | None = None, leaving: float = 0.1) -> Json:
        name = (host or self.random.choice(self.nodes))["metadata"]["name"]
        scheduler = self.random.choice(["allotter", "default-scheduler"])
        made = self.new_pod(f"{self.name}-b{len(self.bound)}", nodeName=name, schedulerName=scheduler)
        self.bound.append(made)
        if self.chance(leaving):
            self.random.choice([self.terminating, self.terminating, self.finished]).append(made)
        return made

    def populate(self, count: int, leaving: float = 0.1) -> None:
        while len(self.bound) < count:
            self.bind(leaving=leaving)

    def topology_key(self) -> str:
        return self.random.choice([HOSTNAME, ZONE, self.rack])

    def node_expression(self) -> Json:
        operator = self.random.choice(["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        if operator in ("Gt", "Lt"):
            return {"key": "generation", "operator": operator, "values": [self.random.choice(["1", "2", "9"])]}
        key, values = self.random.choice([(ZONE, self.zones()), *NODE_LABELS.items()])
        return {"key": key, "operator": operator, "values": self.some(values) if "In" in operator else []}

    def node_term(self) -> Json:
        return {"matchExpressions": [self.node_expression() for _ in range(self.random.choice([1, 1, 2]))]}

    def pod_selector(self) -> Json:
        if self.chance(0.6):
            return {"matchLabels": {"case": self.name, "app": self.random.choice(APPS)}}
        operator = self.random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = [self.random.choice(["v1", "v2"])] if "In" in operator else []
        expression = {"key": "version", "operator": operator, "values": values}
        return {"matchLabels": {"case": self.name}, "matchExpressions": [expression]}

    def pod_term(self) -> Json:
        term: Json = {"topologyKey": self.topology_key(), "labelSelector": self.pod_selector()}
        if self.chance(0.3):
            term["namespaces"] = self.some(list(NAMESPACES))
        if self.chance(0.35):
            term["namespaceSelector"] = self.random.choice([{}, *({"matchLabels": of} for of in NAMESPACES.values())])
        if self.chance(0.04):
            del term["labelSelector"]
        elif self.chance(0.2) and "matchExpressions" not in term["labelSelector"]:
            term[self.random.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["version"]
        return term


def require(spec: Json, kind: str, rule: object) -> None:
    spec.setdefault("affinity", {}).setdefault(kind, {})["requiredDuringSchedulingIgnoredDuringExecution"] = rule


def ask(case: Case, spec: Json, names: list[str], init: bool, overhead: bool) -> dict[str, int]:
    """Gives a pod requests, and returns their total, by which nodes are sized to the very edge."""

    def draw() -> dict[str, int]:
        return {name: STEPS[name] * case.random.randint(0, 4) for name in names}

    def made(name: str, amounts: dict[str, int], **fields: str) -> Json:
        # Huge pages are refused without cpu or memory beside them.
        return container(name, {"memory": "0", **quantities(amounts)}, **fields)

    mains = [draw() for _ in range(case.random.randint(1, 2))]
    spec["containers"] = [made(f"main-{index}", each) for index, each in enumerate(mains)]
    spec["initContainers"] = []
    sidecars, peak = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    for index in range(case.random.randint(1, 3) if init else 0):
        amounts = draw()
        if case.chance(0.5):
            spec["initContainers"].append(made(f"sidecar-{index}", amounts, restartPolicy="Always"))
            sidecars = {name: sidecars[name] + amounts[name] for name in names}
        else:
            amounts = {name: 2 * amount for name, amount in amounts.items()}
            spec["initContainers"].append(made(f"init-{index}", amounts))
            peak = {name: max(peak[name], sidecars[name] + amounts[name]) for name in names}
    total = {name: max(peak[name], sidecars[name] + sum(each[name] for each in mains)) for name in names}
    if overhead:
        if case.chance(0.4):
            whole = {name: total[name] + STEPS[name] for name in names if name in OVERHEAD}
            spec["resources"] = {"requests": quantities(whole)}
            total |= whole
        spec["runtimeClassName"] = RUNTIME_CLASS
        total = {name: total[name] + OVERHEAD.get(name, 0) for name in names}
    return total


def resources(case: Case) -> None:
    """Serves all the features that concern requests, once."""
    if "initContainers" in case.spec:
        return
    names = ["cpu", "memory"]
    if "extended resources" in case.features:
        names += case.some([name for name in STEPS if name not in names])
    init, overhead = "init containers" in case.features, "overhead" in case.features
    wanted = ask(case, case.spec, names, init, overhead)
    for host in case.nodes:
        room = dict(wanted)
        for _ in range(case.random.randint(0, 2)):
            held = ask(case, case.bind(host, leaving=0.25)["spec"], names, init, overhead)
            room = {name: room[name] + held[name] for name in names}
        short = case.random.choice(names[2:] or names)
        if case.chance(0.5):
            room[short] = max(0, room[short] - case.random.choice([1, 1, STEPS[short]]))
        host["status"]["allocatable"] = host["status"]["allocatable"] | quantities(room)
        if short not in OVERHEAD and case.chance(0.1):
            del host["status"]["allocatable"][short]


def pod_count(case: Case) -> None:
    case.populate(4, leaving=0.4)
    for host in case.nodes:
        host["status"]["allocatable"]["pods"] = str(case.random.randint(1, 2))


def node_selector(case: Case) -> None:
    labels = case.random.choice(case.nodes)["metadata"]["labels"]
    for key in case.random.sample([ZONE, *NODE_LABELS], case.random.choice([1, 1, 2])):
        case.spec["nodeSelector"][key] = labels.get(key, "")


def node_affinity(case: Case) -> None:
    terms = [case.node_term() if case.chance(0.9) else {} for _ in range(case.random.randint(1, 2))]
    if case.chance(0.3):
        name = case.random.choice(case.nodes)["metadata"]["name"]
        field = {"key": "metadata.name", "operator": case.random.choice(["In", "NotIn"]), "values": [name]}
        terms[0]["matchFields"] = [field]
    require(case.spec, "nodeAffinity", {"nodeSelectorTerms": terms})


def taints(case: Case) -> None:
    keys, values, draw = ["dedicated", "example.com/drain"], ["a", "b", ""], case.random.choice
    for host in case.nodes:
        effects = {(draw(keys), draw(EFFECTS)): draw(values) for _ in range(draw([0, 1, 1, 2]))}
        host["spec"]["taints"] = [{"key": key, "effect": how, "value": value} for (key, how), value in effects.items()]
    for _ in range(case.random.randint(0, 3)):
        match = draw([{"operator": "Exists"}, {"operator": "Equal", "value": draw(values)}, {"value": draw(values)}])
        match = {"key": draw(keys), **match} if case.chance(0.9) else {"operator": "Exists"}
        case.spec.setdefault("tolerations", []).append({**match, "effect": draw(["", "", *EFFECTS])})


def unschedulable(case: Case) -> None:
    for host in case.nodes:
        host["spec"]["unschedulable"] = case.chance(0.6)
    if case.chance(0.5):
        effect = case.random.choice(["", "NoSchedule", "NoExecute"])
        toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect}
        case.spec.setdefault("tolerations", []).append(toleration)


def host_ports(case: Case) -> None:
    draw = case.random.choice
    for spec in [case.spec, *(case.bind(host)["spec"] for host in case.nodes)]:
        number = draw([80] * 7 + [443])
        port = {"containerPort": number, "hostPort": number, "protocol": draw(["TCP"] * 7 + ["UDP"])}
        port["hostIP"] = draw(["", "0.0.0.0", "192.0.2.1", "192.0.2.2"])
        listener = container("listener", ports=[port])
        if case.chance(0.7):
            spec["containers"].append(listener)
        else:
            sidecar = {"restartPolicy": "Always"} if case.chance(0.7) else {}
            spec.setdefault("initContainers", []).append(listener | sidecar)


def pod_affinity(case: Case) -> None:
    case.populate(case.random.choice([0, 3, 6, 6]))
    require(case.spec, "podAffinity", [case.pod_term() for _ in range(case.random.choice([1, 1, 2]))])


def pod_anti_affinity(case: Case) -> None:
    case.populate(4)
    require(case.spec, "podAntiAffinity", [case.pod_term() for _ in range(case.random.randint(1, 2))])


def bound_anti_affinity(case: Case) -> None:
    for _ in range(3):
        require(case.bind()["spec"], "podAntiAffinity", [case.pod_term() for _ in range(case.random.randint(1, 2))])


def spread(case: Case, keys: list[str] | None = None) -> list[Json]:
    case.populate(7)
    rules: list[Json] = []
    for key in case.random.sample(keys or [HOSTNAME, ZONE, case.rack], case.random.choice([1, 1, 2])):
        selector = case.pod_selector() if case.chance(0.5) else {"matchLabels": {"case": case.name}}
        rule: Json = {"topologyKey": key, "labelSelector": selector, "maxSkew": case.random.choice([1, 1, 1, 2])}
        rule["whenUnsatisfiable"] = "DoNotSchedule"
        if case.chance(0.25):
            rule["minDomains"] = case.random.randint(2, 4)
        if case.chance(0.2) and "matchExpressions" not in selector:
            rule["matchLabelKeys"] = ["version"]
        rules.append(rule)
    case.spec["topologySpreadConstraints"] = rules
    return rules


def spread_policies(case: Case) -> None:
    """The policies matter only beside a rule that keeps the pod from some nodes."""
    shunned, tainted = (case.random.choice(case.nodes) for _ in range(2))
    # Under Ignore, a key that other cases share brings in their empty domains, so most cases use their own keys.
    own_host = f"{case.name}.example.com/host"
    keys = [own_host, case.rack] if case.chance(0.8) else None
    for host in case.nodes:
        pool = "other" if host is shunned else "main"
        host["metadata"]["labels"] |= {"pool": pool, own_host: host["metadata"]["name"]}
    case.spec["nodeSelector"]["pool"] = "main"
    tainted["spec"].setdefault("taints", []).append({"key": "reserved", "effect": case.random.choice(EFFECTS)})
    for rule in spread(case, keys):
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            rule[policy] = case.random.choice(["Honor", "Ignore"])


def terminating(case: Case) -> None:
    case.populate(6, leaving=0.6)
    FEATURES[case.random.choice(["spread", "pod affinity", "pod anti-affinity"])](case)


def volumes(case: Case) -> None:
    namespace = case.pod["metadata"]["namespace"]
    for index in range(case.random.choice([1, 1, 2])):
        name = f"{case.name}-v{index}"
        shared: Json = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        size = {"storage": "1Gi"}
        volume: Json = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        volume["spec"] = {**shared, "capacity": size, "csi": {"driver": "example.com", "volumeHandle": name}}
        volume["spec"]["claimRef"] = {"namespace": namespace, "name": name}
        if case.chance(0.7):
            terms = [case.node_term() for _ in range(case.random.randint(1, 2))]
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        else:
            volume["metadata"]["labels"] = {ZONE: "__".join(case.some(case.zones()))}
        metadata = {"name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        claim: Json = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
        claim["spec"] = {**shared, "volumeName": name, "resources": {"requests": size}}
        case.storage += [volume, claim]
        case.spec.setdefault("volumes", []).append({"name": name, "persistentVolumeClaim": {"claimName": name}})


# Applied in this order: requests come first, as they replace a pod's containers.
FEATURES: dict[str, Callable[[Case], object]] = {
    "requests": resources,
    "init containers": resources,
    "overhead": resources,
    "extended resources": resources,
    "pod count": pod_count,
    "node selector": node_selector,
    "node affinity": node_affinity,
    "taints": taints,
    "unschedulable": unschedulable,
    "host ports": host_ports,
    "terminating pods": terminating,
    "pod affinity": pod_affinity,
    "pod anti-affinity": pod_anti_affinity,
    "bound anti-affinity": bound_anti_affinity,
    "spread": spread,
    "spread policies": spread_policies,
    "volumes": volumes,
}
