"""Two real Spark apps, on a cluster that fits both drivers but only one app's executors."""

import json
from collections.abc import Callable

import pytest

import cluster
from cluster import Json, wait_for
from definitions import define
from live import WHOLE_NODE, Live
from world import OURS, name_of

IMAGE = "localhost/spark:test"
# The `kubernetes` Service's address, which is the API server's own here.
API_SERVER = "https://10.96.0.1:443"
JVM_SECONDS_MAX = 300
GATE = "/tmp/go"
POD_GROUP = "pod-group"
COUNT = 1000
EXECUTORS = 2
DRIVER = {"cpu": "500m", "memory": "1Gi"}
EXECUTOR = {"cpu": WHOLE_NODE, "memory": "1Gi"}
SETTINGS = {
    "spark.kubernetes.container.image": IMAGE,
    "spark.kubernetes.scheduler.name": "allotter",
    "spark.kubernetes.submission.waitAppCompletion": "false",
    "spark.executor.instances": str(EXECUTORS),
    "spark.kubernetes.driver.request.cores": DRIVER["cpu"],
    "spark.kubernetes.executor.request.cores": EXECUTOR["cpu"],
    **{f"spark.{role}.{part}": "512m" for role in ("driver", "executor") for part in ("memory", "memoryOverhead")},
    # The cluster has no DNS, so pods are given addresses in place of the names of Services.
    "spark.kubernetes.driver.master": API_SERVER,
    "spark.kubernetes.executor.useDriverPodIP": "true",
}


def task_groups(live: Live) -> dict[str, str]:
    groups = [
        {"name": "driver", "minMember": 1, "minResource": DRIVER},
        {"name": "executor", "minMember": EXECUTORS, "minResource": EXECUTOR},
    ]
    return {
        f"spark.kubernetes.driver.annotation.{OURS}task-groups": json.dumps(groups),
        **{f"spark.kubernetes.{role}.annotation.{OURS}task-group-name": role for role in ("driver", "executor")},
    }


def volcano(live: Live) -> dict[str, str]:
    """Spark's own feature step makes a PodGroup from this template, as it does for Volcano."""
    define(live.plane, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    millicores = sum(int(pod["cpu"].removesuffix("m")) for pod in [DRIVER, *[EXECUTOR] * EXECUTORS])
    spec = {"minMember": 1, "minResources": {"cpu": f"{millicores}m", "memory": f"{1 + EXECUTORS}Gi"}}
    template = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "spec": spec}
    live.make_here("v1", "ConfigMap", POD_GROUP, data={"template.json": json.dumps(template)})
    step = "org.apache.spark.deploy.k8s.features.VolcanoFeatureStep"
    return {
        "spark.kubernetes.scheduler.volcano.podGroupTemplateFile": f"/{POD_GROUP}/template.json",
        **{f"spark.kubernetes.{role}.pod.featureSteps": step for role in ("driver", "executor")},
    }


def submit(live: Live, app: str, settings: dict[str, str], priority: int) -> Json:
    """Runs spark-submit in a pod of the default scheduler, and returns the driver's pod."""
    priority_class = live.priority_class(app, priority, preemptionPolicy="Never")
    template = {"apiVersion": "v1", "kind": "Pod", "spec": {"priorityClassName": priority_class}}
    live.make_here("v1", "ConfigMap", app, data={"driver.json": json.dumps(template)})
    own = {
        "spark.kubernetes.namespace": live.namespace,
        "spark.kubernetes.driver.podTemplateFile": "/files/driver.json",
    }
    arguments = ["submit", "--master", f"k8s://{API_SERVER}", "--deploy-mode", "cluster", "--name", app]
    for key, value in (SETTINGS | settings | own).items():
        arguments += ["--conf", f"{key}={value}"]
    arguments += ["local:///opt/app.py", GATE, str(COUNT)]
    maps = {"files": app, POD_GROUP: POD_GROUP}
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in maps]
    volumes = [{"name": name, "configMap": {"name": source, "optional": True}} for name, source in maps.items()]
    main = cluster.container(image=IMAGE, args=arguments, volumeMounts=mounts)
    spec = {"restartPolicy": "Never", "containers": [main], "volumes": volumes}
    await_success(live, live.make_here("v1", "Pod", f"submit-{app}", spec=spec))
    (driver,) = live.pods(f"spark-app-name={app},spark-role=driver")
    return driver


def await_success(live: Live, pod: Json) -> None:
    def phase() -> str:
        return str(live.now(pod)["status"]["phase"])

    wait_for(f"{name_of(pod)} to end", lambda: phase() in ("Succeeded", "Failed"), JVM_SECONDS_MAX)
    assert phase() == "Succeeded"


def open_gate_and_finish(live: Live, driver: Json) -> None:
    wait_for("the driver to run", lambda: live.now(driver)["status"]["phase"] == "Running")
    live.execute(driver, "touch", GATE)
    await_success(live, driver)
    assert f"sum {sum(range(COUNT))} from {EXECUTORS} executors" in live.log(driver)


@pytest.mark.parametrize("gang", [task_groups, volcano])
def test_two_apps_finish_in_turn_though_the_leader_is_killed(
    live: Live, gang: Callable[[Live], dict[str, str]]
) -> None:
    live.grant(["*"], ["", "networking.k8s.io", "scheduling.volcano.sh"], ["*"])
    settings = gang(live)
    live.install()
    first = submit(live, "first", settings, priority=1)
    live.bound(first)
    # A second driver fits beside the first app, so only its gang can keep it waiting. What is held
    # for `minResources` may lie otherwise than the executors will, and leave it no node.
    if gang is task_groups:
        plain = live.pod("as-large-as-a-driver", DRIVER["cpu"], memory=DRIVER["memory"])
        live.bound(plain)
        live.delete(plain)
    # A new leader would serve this app first, unless it knew that the other has started.
    second = submit(live, "second", settings, priority=2)
    live.waits(second)

    live.kill_leader()
    live.catch_up()
    live.waits(second)
    assert not live.pods("spark-role=executor")

    open_gate_and_finish(live, first)
    open_gate_and_finish(live, second)
