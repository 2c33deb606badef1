"""A scenario's nodes and apps as Kubernetes objects, and those objects in the scenario's terms again."""

from dataclasses import dataclass

import cluster
from cluster import Json
from player.scenario import WHOLE, Scenario, base_units, minimum, several
from world import OURS, expression, node_terms, pod_term, required, user_info

# A pod that names no queue goes to its namespace's, which is thus `root.default`, as in a scenario.
NAMESPACE = "default"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
NODES = "/api/v1/nodes"

DOMAIN = "scenario.test/"
RUN_LABEL = DOMAIN + "run"
GROUP_LABEL = DOMAIN + "group"
APP_LABEL = OURS + "app-id"
POD_GROUP_API = "scheduling.x-k8s.io"

BUILT_IN_NAMES = {"cpu": "cpu", "memory": "memory", "gpu": "nvidia.com/gpu", "slots": "pods"}
UNLIMITED = 1_000_000


def kubernetes_name(resource: str) -> str:
    return BUILT_IN_NAMES.get(resource, DOMAIN + resource)


def quantities(resources: Json) -> dict[str, str]:
    def written(name: str, amount: int) -> str:
        return f"{amount}m" if name == "cpu" else str(amount // WHOLE if name == "gpu" else amount)

    units = {name: base_units(name, quantity) for name, quantity in resources.items()}
    return {kubernetes_name(name): written(name, amount) for name, amount in units.items() if amount or name == "slots"}


def amounts(listed: Json) -> dict[str, int]:
    """A list of Kubernetes' quantities in the scenario's names and base units."""
    own = {theirs: name for name, theirs in BUILT_IN_NAMES.items()}
    named = {own.get(name, name.removeprefix(DOMAIN)): quantity for name, quantity in listed.items()}
    return {name: base_units(name, quantity) for name, quantity in named.items()}


def request_of(pod: Json) -> dict[str, int]:
    return {**amounts(pod["spec"]["containers"][0]["resources"].get("requests", {})), "slots": 1}


def app_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"][APP_LABEL])


def node_of(pod: Json) -> str | None:
    name: str | None = pod["spec"].get("nodeName")
    return name


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_refused(pod: Json) -> bool:
    """Whether the pod's condition says that it will not run however long it waits."""
    scheduled = cluster.condition(pod)
    return scheduled.get("reason") == "Rejected" or "could never run" in scheduled.get("message", "")


def node_status(resources: Json) -> Json:
    offered = quantities({"slots": UNLIMITED, **resources})
    return {"capacity": offered, "allocatable": offered, "conditions": [{"type": "Ready", "status": "True"}]}


def priority_class(value: int) -> Json:
    name = f"priority-{value}".replace("--", "-minus-")
    return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def label_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def topology(per: str) -> str:
    return cluster.HOSTNAME if per == "node" else per


def tag_label(tag: str) -> dict[str, str]:
    return {f"{DOMAIN}tag-{tag}": "true"}


@dataclass(frozen=True)
class Objects:
    """Scenarios share an API server, so each object has its `run` as a label and at the start of its name."""

    scenario: Scenario
    run: str

    def name(self, own: str) -> str:
        return f"{self.run}-{own}"

    def metadata(self, own_name: str, labels: Json | None = None, **fields: object) -> Json:
        return {"name": self.name(own_name), "labels": {**(labels or {}), RUN_LABEL: self.run}, **fields}

    def node(self, node: Json) -> Json:
        labels = {key: label_value(value) for key, value in node.get("labels", {}).items()}
        metadata = self.metadata(node["name"], {**labels, cluster.HOSTNAME: self.name(node["name"])})
        return {**cluster.node(node["name"]), "metadata": metadata, "status": node_status(node.get("resources", {}))}

    def pod_group(self, app: Json) -> Json:
        return {
            "apiVersion": f"{POD_GROUP_API}/v1alpha1",
            "kind": "PodGroup",
            "metadata": self.metadata(app["name"].lower(), namespace=NAMESPACE),
            "spec": {"minMember": sum(map(minimum, app["tasks"]))},
        }

    def pod(self, serial: int, app: Json, position: int) -> Json:
        """Creation times are whole seconds, and Allotter takes pods of one age by name. So the name is `serial`."""
        group = app["tasks"][position]
        own_group = {GROUP_LABEL: f"{app['name']}.{position}"}
        labels = {APP_LABEL: app["name"], **own_group}
        for tag in group.get("tags", []):
            labels |= tag_label(tag)
        if "queue" in app:
            labels[OURS + "queue"] = app["queue"]
        if app.get("gang"):
            labels[f"{POD_GROUP_API}/pod-group"] = self.pod_group(app)["metadata"]["name"]
        annotations = user_info(app.get("user", "nobody"), *app.get("groups", []))
        if not group.get("preemptible", app.get("preemptible", True)):
            annotations[OURS + "allow-preemption"] = "false"
        pod = cluster.pod(
            "",
            containers=[cluster.container(requests=quantities(group.get("resources", {})))],
            priorityClassName=priority_class(app.get("priority", 0))["metadata"]["name"],
            affinity={**self.node_affinity(group), **pod_affinity(group, own_group)},
            topologySpreadConstraints=[at_most(rule, own_group) for rule in several(group.get("at_most"))],
        )
        metadata = self.metadata(f"{serial:07}", labels, namespace=NAMESPACE, annotations=annotations)
        if name := group.get("replica_set"):
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
            metadata["ownerReferences"] = [owner]
        return {**pod, "metadata": metadata}

    def node_affinity(self, group: Json) -> Json:
        tests = [
            expression(key, "In", *map(label_value, values if isinstance(values, list) else [values]))
            for key, values in group.get("require", {}).items()
        ]
        affinity = required("nodeAffinity", node_terms(*tests)) if tests else {"nodeAffinity": {}}
        if names := group.get("prefer", {}).get("nodes"):
            labels = (node.get("labels", {}) for node in self.scenario.nodes if node["name"] in names)
            racks = [label_value(each["rack"]) for each in labels if "rack" in each]
            affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = [
                {"weight": weight, "preference": {"matchExpressions": [expression(key, "In", *values)]}}
                for weight, key, values in ((2, cluster.HOSTNAME, [*map(self.name, names)]), (1, "rack", racks))
                if values
            ]
        return affinity


def pod_affinity(group: Json, own_group: dict[str, str]) -> Json:
    def terms(key: str) -> list[Json]:
        return [pod_term(tag_label(rule["tag"]), topology(rule.get("per", "node"))) for rule in several(group.get(key))]

    within = [pod_term(own_group, topology(group["within"]))] if "within" in group else []
    return {**required("podAffinity", terms("near") + within), **required("podAntiAffinity", terms("avoid"))}


def at_most(rule: Json, own_group: dict[str, str]) -> Json:
    """With fewer domains than `minDomains`, the emptiest counts as having no pod. So `maxSkew` bounds each."""
    term = pod_term(own_group, topology(rule.get("per", "node")))
    return {**term, "maxSkew": rule["count"], "minDomains": UNLIMITED, "whenUnsatisfiable": "DoNotSchedule"}
