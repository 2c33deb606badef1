"""Public workloads written for YuniKorn, read in place from the directory that ALLOTTER_MANIFESTS names."""

import os
from pathlib import Path

import pytest
import yaml

from cluster import Json, container, wait_for
from world import World, name_of

MANIFESTS = Path(os.environ["ALLOTTER_MANIFESTS"])
BASE = '[kubernetes]\nscheduler_names = ["yunikorn"]\ntrust_user_annotation = true\n'
SANDBOX = BASE + '[[queue]]\nname = "root.sandbox"\n'


def read(name: str) -> list[Json]:
    return [thing for thing in yaml.safe_load_all((MANIFESTS / f"{name}.yaml").read_text()) if thing]


def create_pod(world: World, template: Json, name: str) -> Json:
    metadata = {"namespace": world.namespace, **template["metadata"], "name": name}
    return world.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})


def apply(world: World, name: str) -> list[Json]:
    """Creates a file's objects, playing the Job controller, and gives the pods."""
    pods = []
    for thing in read(f"k8shim/{name}"):
        match thing["kind"]:
            case "Pod":
                pods.append(create_pod(world, thing, name_of(thing)))
            case "Job":
                names = (f"{name_of(thing)}-{number}" for number in range(thing["spec"]["parallelism"]))
                pods += [create_pod(world, thing["spec"]["template"], name) for name in names]
            case "Namespace":
                world.api.create_namespace(**thing["metadata"])
            case _:
                world.await_priority_class(name_of(world.create(thing)))
    return pods


def test_sleep(world: World) -> None:
    world.node("n", "8", memory="81500M")
    world.start(SANDBOX)
    assert [world.queue_of(pod) for pod in apply(world, "sleep/sleeppods")] == ["root.sandbox"] * 3
    world.settle(apply(world, "sleep/batch-sleep-job"), 40)


def test_namespaces(world: World) -> None:
    world.node("n")
    apply(world, "namespace/namespaces")
    world.start(BASE)
    pods = apply(world, "namespace/sleeppod_dev") + apply(world, "namespace/sleeppod_prod")
    assert [world.queue_of(pod) for pod in pods] == ["root.development", "root.production"]


@pytest.mark.parametrize(
    ("example", "rule", "queues"),
    [
        ("fixed", 'rule = "fixed", queue = "root.last_resort"', ["last_resort"]),
        ("provided", 'rule = "named"', ["my_special_queue"]),
        ("tag", 'rule = "tag", tag = "namespace"', ["{namespace}", "testing"]),
        ("username", 'rule = "user"', ["finance_dot_test", "developer"]),
    ],
)
def test_placement_rules(world: World, example: str, rule: str, queues: list[str]) -> None:
    world.node("n")
    if "testing" in queues:
        world.api.create_namespace("testing")
    world.start(BASE + f'[[partition]]\nplacement = [{{ {rule}, create = true }}]\n[[queue]]\nname = "root"\n')
    placed = [world.queue_of(pod) for pod in apply(world, f"placements/{example}/{example}_example")]
    assert placed == [f"root.{queue}".format(namespace=world.namespace) for queue in queues]


@pytest.mark.parametrize(
    ("example", "labels"),
    [
        ("node-affinity-example", {"kubernetes.io/e2e-az-name": "e2e-az2"}),
        ("pod-nodeselector-example", {"nodetype": "test"}),
    ],
)
def test_node_labels(world: World, example: str, labels: dict[str, str]) -> None:
    world.node("plain")
    world.start(SANDBOX)
    (pod,) = apply(world, f"predicates/{example}")
    world.waits(pod)
    world.node("labelled", labels=labels)
    assert world.bound(pod) == "labelled"


def test_pod_affinity(world: World) -> None:
    for name in "ab":
        world.node(name)
    world.start(SANDBOX)
    assert len(set(world.settle(apply(world, "predicates/pod-affinity-example"), 2))) == 1


@pytest.mark.parametrize("examples", [["example"], ["p0", "p1"]])
def test_pod_anti_affinity(world: World, examples: list[str]) -> None:
    world.node("a")
    world.start(SANDBOX)
    pods = [pod for example in examples for pod in apply(world, f"predicates/pod-anti-affinity-{example}")]
    world.settle(pods, 1)
    world.node("b")
    assert world.settle(pods, 2) == ["a", "b"]


def test_toleration(world: World) -> None:
    for value in ("value0", "value1"):
        world.node(value, taints=[{"key": "example-key", "value": value, "effect": "NoSchedule"}])
    # The file names no scheduler.
    world.start('[kubernetes]\nscheduler_names = ["default-scheduler"]\n')
    assert world.settle(apply(world, "predicates/pod-with-toleration"), 1) == ["value1"]


FENCED = """
[[partition]]
preemption_delay = "0s"
[[queue]]
name = "root.sandbox.system.system-low"
[[queue]]
name = "root.sandbox.tenants"
fence = true
[[queue]]
name = "root.sandbox.tenants.tenant-low"
[[queue]]
name = "root.sandbox.tenants.tenant-normal"
preempt_lower_priority = true
[[queue]]
name = "root.sandbox.tenants.tenant-high"
guaranteed = { cpu = 1 }
"""


def finish_evictions(world: World, pods: list[Json], count: int) -> list[str]:
    """Plays the kubelet until `count` of the pods have been evicted, and gives their names."""
    gone: list[str] = []

    def step() -> bool:
        for pod in pods:
            if name_of(pod) not in gone and "deletionTimestamp" in world.now(pod)["metadata"]:
                world.delete(pod)
                gone.append(name_of(pod))
        return len(gone) >= count

    wait_for(f"{count} evictions", step)
    return sorted(gone)


def test_preemption_stays_inside_a_fence(world: World) -> None:
    world.node("n", "1")
    world.start(BASE + FENCED)
    outside = [world.run(pod) for pod in apply(world, "preemption/low-priority-job-outside-fence")]
    inside = [world.run(pod) for pod in apply(world, "preemption/low-priority-job")]
    high = apply(world, "preemption/high-priority-job")
    assert finish_evictions(world, outside + inside, 5) == [name_of(pod) for pod in inside]
    world.settle(high, 5)
    assert [world.now(pod) for pod in outside] == outside


def test_preemption_by_priority_class(world: World) -> None:
    world.node("n", "1")
    world.start(BASE + FENCED)
    normal = [world.run(pod) for pod in apply(world, "preemption/normal-priority-job")]
    urgent = apply(world, "preemption/normal-priority-job-with-9999-priority-class")
    finish_evictions(world, normal, 10)
    world.settle(urgent, 10)


def test_spark_pod_templates(world: World) -> None:
    world.node("n")
    world.start(SANDBOX)
    for role in ("driver", "executor"):
        # As spark-submit completes them.
        (template,) = read(f"k8shim/spark/{role}")
        metadata = template["metadata"]
        metadata["labels"]["spark-app-selector"] = "spark-00001"
        metadata["annotations"] = {key: str(value) for key, value in metadata.get("annotations", {}).items()}
        template["spec"]["containers"] = [container(requests={"cpu": "1", "memory": "1408Mi"})]
        assert world.queue_of(create_pod(world, template, role)) == "root.sandbox"


def test_spark_operator_gang(world: World) -> None:
    (application,) = read("data-on-eks/yunikorn-gang-scheduling")
    spec = application["spec"]
    queue = spec["batchSchedulerOptions"]["queue"]

    def spark_pod(role: str, name: str) -> Json:
        """As the operator and the driver make them."""
        part = spec[role]
        memory = sum(int(part[key].removesuffix("g")) for key in ("memory", "memoryOverhead"))
        main = container(requests={"cpu": str(part["cores"]), "memory": f"{memory}Gi"})
        labels = {**part["labels"], "queue": queue, "spark-app-selector": "spark-1"}
        pod = {"schedulerName": spec["batchScheduler"], "nodeSelector": part["nodeSelector"], "containers": [main]}
        return create_pod(
            world, {"metadata": {"labels": labels, "annotations": part["annotations"]}, "spec": pod}, name
        )

    world.node("unlabelled", "64", memory="512Gi")
    world.node("on-demand", "2", memory="10Gi", labels=spec["driver"]["nodeSelector"])
    world.node("spot-1", "20", memory="90Gi", labels=spec["executor"]["nodeSelector"])
    world.start(BASE + f'[[queue]]\nname = "{queue}"\n')
    driver = spark_pod("driver", "driver")
    world.waits(driver, "Unschedulable", "WaitingForGang")
    world.node("spot-2", "20", memory="90Gi", labels=spec["executor"]["nodeSelector"])
    assert (world.bound(driver), world.queue_of(driver)) == ("on-demand", queue)
    executors = [spark_pod("executor", f"executor-{number}") for number in range(spec["executor"]["instances"])]
    assert world.settle(executors, 10) == ["spot-1"] * 5 + ["spot-2"] * 5
