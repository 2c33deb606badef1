"""Real Jobs, and the chart's options that only a kubelet can try."""

import http.client
import json
import ssl
import subprocess
from pathlib import Path

import cluster
from cluster import PATIENCE_SECONDS, Json, condition, wait_for
from live import IMAGE, WHOLE_NODE, Live
from world import OURS, in_queue, name_of

# Runs until the test creates /tmp/done, or until it is told to stop.
UNTIL_DONE = "trap 'exit 143' TERM; until [ -e /tmp/done ]; do sleep 0.2; done"
GUARANTEE = """
[[partition]]
name = "default"
preemption_delay = "1s"

[[queue]]
name = "root.batch"

[[queue]]
name = "root.urgent"
guaranteed = { cpu = 2, memory = "1Gi" }
"""


def job(live: Live, name: str, pods: int, script: str, queue: str = "", gang: bool = False, **spec: object) -> Json:
    """A Job whose pods each take a node, and all run at once if they can."""
    main = cluster.container(requests={"cpu": WHOLE_NODE}, image=IMAGE, command=["sh", "-c", script])
    template = {
        "metadata": {"labels": in_queue(queue) if queue else {}},
        "spec": {"schedulerName": "allotter", "restartPolicy": "Never", "containers": [main]},
    }
    metadata = {"namespace": live.namespace, "annotations": {OURS + "gang": "true"} if gang else {}}
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template, **spec}
    return live.make("batch/v1", "Job", name, metadata, spec=spec)


def pods_of(live: Live, job: Json, count: int, phase: str) -> list[Json]:
    return live.await_pods(f"job-name={name_of(job)}", count, phase)


def await_completion(live: Live, job: Json) -> None:
    wait_for(f"{name_of(job)} to complete", lambda: condition(live.now(job), "Complete"))


def endpoints(live: Live, port: str) -> list[tuple[str, int]]:
    """Where kube-proxy would send a call to that port of the Service."""
    query = "labelSelector=kubernetes.io/service-name%3Dallotter"
    return [
        (endpoint["addresses"][0], each["port"])
        for part in live.api.items(f"/apis/discovery.k8s.io/v1/namespaces/allotter/endpointslices?{query}")
        for each in part["ports"] or []
        for endpoint in part["endpoints"] or []
        if each["name"] == port and endpoint["conditions"]["ready"]
    ]


def test_a_job_of_more_pods_than_fit_runs_to_its_end(live: Live) -> None:
    live.install()
    sums = job(live, "sums", 3, "echo $((6 * 7))")
    await_completion(live, sums)
    for pod in pods_of(live, sums, 3, "Succeeded"):
        assert live.log(pod) == "42\n"
        assert live.queue_of(pod) == f"root.{live.namespace}"


def test_the_service_leads_to_the_metrics_of_both_replicas(live: Live) -> None:
    live.install()
    wait_for("two endpoints", lambda: len(endpoints(live, "metrics")) == 2)
    for address in endpoints(live, "metrics"):
        connection = http.client.HTTPConnection(*address, timeout=PATIENCE_SECONDS)
        connection.request("GET", "/metrics")
        assert b"allotter_config_last_reload_successful 1" in connection.getresponse().read()


def test_a_job_made_a_gang_starts_whole_even_under_a_new_leader(live: Live) -> None:
    live.install()
    (first,) = pods_of(live, job(live, "first", 1, UNTIL_DONE), 1, "Running")
    gang = job(live, "gang", 2, UNTIL_DONE, gang=True)
    members = pods_of(live, gang, 2, "Pending")
    live.settle(members, 0)
    live.kill_leader()
    live.catch_up()
    live.settle(members, 0)
    live.execute(first, "touch", "/tmp/done")
    for member in pods_of(live, gang, 2, "Running"):
        live.execute(member, "touch", "/tmp/done")
    await_completion(live, gang)


def test_a_new_guarantee_is_reloaded_and_preempts_a_running_job(live: Live, tmp_path: Path) -> None:
    live.install()
    replicas = list(map(name_of, live.replica_pods()))
    (tmp_path / "allotter.toml").write_text(GUARANTEE)
    live.install(f"--set-file=config={tmp_path}/allotter.toml")
    wait_for("the reload", lambda: "urgent" in live.command("queues"))
    assert list(map(name_of, live.replica_pods())) == replicas

    # With no retries, this Job outlasts the eviction only if its pod is marked as disrupted.
    disruptions = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    batch = job(live, "batch", 2, UNTIL_DONE, "root.batch", podFailurePolicy=disruptions)
    before = pods_of(live, batch, 2, "Running")
    await_completion(live, job(live, "urgent", 1, "true", "root.urgent"))
    after = pods_of(live, batch, 2, "Running")
    (victim,) = (pod for pod in before if name_of(pod) not in map(name_of, after))
    assert "Preempted" in [event["reason"] for event in live.events(victim)]
    for pod in after:
        live.execute(pod, "touch", "/tmp/done")
    await_completion(live, batch)


def test_a_tenant_learns_why_a_pod_waits_from_either_replica_over_tls(live: Live, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=allotter"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    live.install()
    secret = {"tls.key": key.read_text(), "tls.crt": certificate.read_text()}
    live.make("v1", "Secret", live.namespace, {"namespace": "allotter"}, type="kubernetes.io/tls", stringData=secret)
    live.install(f"--set=api.tlsSecret={live.namespace}")
    tls = ssl.create_default_context(cafile=certificate)
    tls.check_hostname = False  # The replicas are called by their addresses.
    live.grant(["get", "list"], [""], ["pods"])
    token = live.plane.kubectl("create", "token", "default", f"--namespace={live.namespace}", "--audience=allotter")
    live.waits(live.pod("large", "3"))

    def why(address: tuple[str, int], pod: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection(*address, context=tls, timeout=PATIENCE_SECONDS)
        connection.request("GET", f"/v1/pods/{pod}/why", headers={"Authorization": f"Bearer {token.strip()}"})
        return connection.getresponse()

    wait_for("two endpoints", lambda: len(endpoints(live, "api")) == 2)
    for address in endpoints(live, "api"):
        assert json.load(why(address, f"{live.namespace}/large"))["state"] == "waiting"
        assert why(address, f"allotter/{name_of(live.replica_pods()[0])}").status == http.HTTPStatus.FORBIDDEN


def test_the_history_outlasts_a_restart_on_a_persistent_volume(live: Live) -> None:
    disk = live.plane.directory / live.namespace
    disk.mkdir()
    on_node = {"matchExpressions": [{"key": cluster.HOSTNAME, "operator": "In", "values": ["node1"]}]}
    volume = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "local",
        "local": {"path": str(disk)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    }
    live.make("v1", "PersistentVolume", live.namespace, spec=volume)
    live.install("--set=replicas=1,persistence.enabled=true,persistence.storageClass=local")

    def usage() -> str:
        return live.command("usage", "--by", "queue")

    await_completion(live, job(live, "recorded", 1, "sleep 1"))
    wait_for("the run to be recorded", lambda: live.namespace in usage())
    live.plane.kubectl("rollout", "restart", "--namespace=allotter", "deployment/allotter")
    live.await_rollout()
    assert live.namespace in usage()
