"""`allotter why NAMESPACE/POD`, as a tenant reads it."""

import json
import re
from collections.abc import Callable
from typing import Any

import pytest

from cluster import HOSTNAME, ZONE, Allotter, Json, container, wait_for
from tenancy import run, tenant
from test_gangs import pod_group
from test_preemption import CONFIG as PREEMPTING
from world import World, expression, in_queue, name_of, node_terms, pod_term, required

Why = Callable[..., str]
WEB = {"app": "web"}
# What the scheduler calls things, and a Kubernetes user would not know.
INNER_WORDS = re.compile(r"\btasks?\b|node:|pod:|taint:|port:|namespace:|anything|partition|slots|time.limit")


def why_of(world: World, allotter: Allotter) -> Why:
    token = tenant(world)
    wait_for("the server to listen", allotter.healthy)

    def why(pod: Json | str, *options: str) -> str:
        name = pod if isinstance(pod, str) else f"{world.namespace}/{name_of(pod)}"
        done = run("why", name, *options, ALLOTTER_SERVER=f"localhost:{allotter.port}", ALLOTTER_TOKEN=token)
        print(done.stdout, done.stderr)  # Shown if the test failed.
        assert options or not INNER_WORDS.search(done.stdout)
        return done.stdout + done.stderr

    return why


def test_each_rule_is_worded_as_the_pod_has_it(world: World) -> None:
    cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    world.node("cordoned", unschedulable=True, taints=cordon, labels={ZONE: "b"})
    world.node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}], labels={ZONE: "b"})
    world.node("plain", labels={ZONE: "a", "disk": "hdd", "cores": "8"})
    port = [container(ports=[{"containerPort": 80, "hostPort": 8080}])]
    loner = required("podAntiAffinity", [pod_term({"app": "noisy"})])
    world.foreign_pod("web", "plain", labels=WEB, containers=port, affinity=loner)
    why = why_of(world, world.start())
    here = f"in the namespace {world.namespace}"
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    either = [{"matchExpressions": [expression(ZONE, "In", "c", "d"), expression("spot", "DoesNotExist")]}]
    either += [{"matchExpressions": [expression("cores", "Gt", "16")]}]
    cases: list[tuple[dict[str, Any], str, str]] = [
        ({"cpu": "5"}, "1 too small in cpu", "add nodes with room for 1 pod of cpu 5, memory 64Mi\n"),
        (
            {"nodeSelector": {"disk": "ssd"}},
            "1 not matching `disk=ssd`",
            "To start it  stop requiring `disk=ssd` of its node\n",
        ),
        ({"nodeSelector": {ZONE: "b"}}, f"1 not matching `{ZONE}=b`", "uncordon a node"),
        (
            {"affinity": required("nodeAffinity", node_terms(expression("disk", "NotIn", "hdd")))},
            "1 not matching `disk!=hdd`",
            "labelled `disk!=hdd`",
        ),
        (
            {"affinity": required("nodeAffinity", {"nodeSelectorTerms": either})},
            f"1 not matching `{ZONE} in (c,d),!spot or cores>16`",
            "labelled `(",
        ),
        ({"os": {"name": "windows"}}, "1 not running windows", "labelled `kubernetes.io/os=windows`"),
        ({"containers": port}, "1 with the host port 8080/TCP in use", "ask for another host port than 8080/TCP"),
        (
            {"affinity": required("podAntiAffinity", [pod_term(WEB, HOSTNAME)])},
            f"1 ruled out by its anti-affinity to pods with `app=web` {here} on the same node",
            "drop its anti-affinity to pods with `app=web`",
        ),
        (
            {"affinity": required("podAffinity", [pod_term({"app": "db"}, ZONE, namespaceSelector={})])},
            f"1 ruled out by its affinity to pods with `app=db` in any namespace in the same {ZONE}",
            "or run such a pod",
        ),
        ({"labels": {"app": "noisy"}}, "1 ruled out by the anti-affinity of a pod that is there", "change its labels"),
        (
            {"labels": WEB, "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": WEB}}]},
            f"1 ruled out by its topology spread over {ZONE} with maxSkew 1",
            "raise the maxSkew",
        ),
    ]
    # They all wait in one app, so each answer must be about the pod that was asked for.
    pods = [world.pod(f"p{number}", **spec) for number, (spec, _, _) in enumerate(cases)]
    for pod, (_, obstacle, more) in zip(pods, cases, strict=True):
        message, answer = world.waits(pod), why(pod)
        reasons = message.removeprefix("0 of 3 nodes fit: ")
        assert all(part in reasons for part in (obstacle, "1 cordoned", "1 with an untolerated NoSchedule taint"))
        assert f"Blocked by   {message}\n" in answer
        assert more in answer


def test_each_state_of_a_pod_has_its_answer(world: World) -> None:
    world.node("n", "4")
    gang = pod_group(world, "job", 3, 2)
    large_gang = pod_group(world, "large", 9, 9)
    why = why_of(world, world.start('[[queue]]\nname = "small"\nmax = { cpu = 1 }\n[[partition]]\nmax_holds = 0\n'))

    def check(pod: Json, state: str, *parts: str) -> None:
        assert json.loads(why(pod, "-o", "json"))["state"] == state
        answer = why(pod)
        assert [part for part in parts if part not in answer] == []

    def held(name: str, reason: str, cpu: str = "100m", **spec: Any) -> Json:
        pod = world.pod(name, cpu, **spec)
        world.waits(pod, reason)
        return pod

    check(world.pod("gated", schedulingGates=[{"name": "example.com/wait"}]), "gated", "`example.com/wait`")
    check(held("rejected", "Rejected", labels=in_queue("smal")), "rejected", "did you mean `root.small`?")
    disk = [{"name": "d", "gcePersistentDisk": {"pdName": "d"}}]
    check(held("disk", "Unsupported", volumes=disk), "unsupported", "gcePersistentDisk volumes without a claim")
    claim = [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]
    check(held("claim", "WaitingForVolume", volumes=claim), "waiting-for-volume", "/data` does not exist")
    world.waits(gang[0], "WaitingForGang")
    check(gang[0], "waiting-for-gang", "Because", "3")
    world.waits(large_gang[-1])
    check(large_gang[-1], "waiting", "the gang needs 9 pods at once", "lower the gang's minimum to 4 pods")

    bound = world.pod("bound", "1", labels=in_queue("small", "first"))
    world.bound(bound)
    check(bound, "bound", "is bound to n, and its phase is Pending", "Queue        root.small")
    over = held("over", "QuotaExceeded", "500m", labels=in_queue("small"))
    check(over, "waiting", "uses 1 of its max of 1 cpu, and 500m more would pass it", f"`{world.namespace}:first` of")
    world.api.send("DELETE", f"/api/v1/namespaces/{world.namespace}/pods/bound")
    check(bound, "terminating", "is being deleted from n")
    world.set_status(bound, phase="Failed", message="the node was low on memory")
    check(bound, "ended", "its phase is Failed", "the node was low on memory")

    check(world.foreign_pod("theirs", "n"), "other-scheduler", "the scheduler `default-scheduler`, and is bound to n")
    check(
        world.pod("typo", schedulerName="alloter"), "other-scheduler", "has no node yet", "`schedulerName` `allotter`"
    )
    assert "has no pod `absent`" in why(f"{world.namespace}/absent")
    assert "does not take the name `../nodes`" in why(f"{world.namespace}/../nodes")
    assert "is not NAMESPACE/POD" in why("/p")


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_preemptor_and_its_victim_are_told_of_each_other(world: World, dry_run: bool) -> None:
    world.node("n", "2")
    victim = world.run(world.pod("victim", "2", nodeName="n"))
    why = why_of(world, world.start(PREEMPTING, ["--dry-run"] if dry_run else []))
    owed = world.pod("owed", "1", labels=in_queue("root.owed", "owed"))
    wait_for("a nomination", lambda: "is nominated to n, and is bound when its victims have gone" in why(owed))
    assert "it waits for 1 pod to stop" in why(owed)
    assert ("would be evicted from n" if dry_run else "is being evicted from n") in why(victim)
    world.delete(victim)
    wait_for("a bind", lambda: ("would be bound to n" if dry_run else "is bound to n") in why(owed))
