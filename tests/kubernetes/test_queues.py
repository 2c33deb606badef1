"""Queues, apps, identity, and the reasons that a waiting pod is given."""

import json

import pytest

from cluster import condition, wait_for
from world import OURS, YUNIKORN, World, in_queue, user_info

BY_GROUP = """
[kubernetes]
trust_user_annotation = true

[[partition]]
placement = [
  { rule = "fixed", queue = "root.bobs", users = ["bob"] },
  { rule = "fixed", queue = "root.staff", groups = ["staff"] },
  { rule = "user", parent = "root.users", create = true },
]

[[queue]]
name = "root.bobs"
[[queue]]
name = "root.staff"
[[queue]]
name = "root.users"
template = { order = "fair" }
"""


def queues(*names: str, keys: str = "") -> str:
    return "".join(f'[[queue]]\nname = "root.{name}"\n{keys}\n' for name in names)


def test_a_namespace_that_has_a_parents_name_gets_a_leaf_under_its_quota(world: World) -> None:
    world.node("n")
    config = queues(world.namespace, keys="max = { cpu = 2 }") + queues(f"{world.namespace}.train", "a.b")
    first = world.start(config)
    assert world.queue_of(world.pod("p", "1")) == f"root.{world.namespace}.default"
    world.stop(first)
    world.start(config)
    world.settle([world.pod(name, "1") for name in "qr"], 1, "QuotaExceeded")


def test_each_namespace_has_a_queue_by_default(world: World) -> None:
    world.node("n")
    other = world.other_namespace("other")
    world.start()
    assert world.queue_of(world.pod("p")) == f"root.{world.namespace}"
    assert world.queue_of(world.pod("p", namespace=other, labels={"queue": "root.sandbox"})) == f"root.{other}"


def test_declaring_a_queue_leaves_each_namespace_its_own(world: World) -> None:
    config = '[[queue]]\nname = "root"\ntemplate = { max = { cpu = 2 } }\n'
    world.node("n")
    first = world.start(config)
    world.run(world.pod("before", "1"))
    first.configure(config + queues("ml"))
    wait_for("the reload", lambda: "added queue root.ml" in first.log())
    assert world.queue_of(world.pod("named", labels=in_queue("root.ml"))) == "root.ml"
    assert world.queue_of(world.pod("after", "1")) == f"root.{world.namespace}"
    # A new leader finds both pods in a queue that it has yet to create.
    world.stop(first)
    world.start(config + queues("ml"))
    world.waits(world.pod("one-too-many", "1"), "QuotaExceeded")


def test_the_strongest_source_names_the_queue(world: World) -> None:
    world.node("n")
    world.start(queues("strong", "weak", "default"))
    strong, weak = "root.strong", "root.weak"
    cases = [
        ({OURS + "queue": strong, "queue": weak}, {}),
        ({"queue": weak}, {OURS + "queue": strong}),
        ({YUNIKORN + "queue": strong}, {YUNIKORN + "queue": weak}),
        ({"queue": weak}, {YUNIKORN + "queue": strong}),
        ({"queue": strong}, {}),
    ]
    for number, (labels, annotations) in enumerate(cases):
        pod = world.pod(f"p{number}", labels=labels | {"applicationId": f"a{number}"}, annotations=annotations)
        assert world.queue_of(pod) == strong, (labels, annotations)
    assert world.queue_of(world.pod("unnamed")) == f"root.{world.namespace}"


def test_pods_without_an_app_go_to_the_queues_that_they_name(world: World) -> None:
    world.node("n")
    world.start(queues("a", "b"))
    assert [world.queue_of(world.pod(name, labels=in_queue(f"root.{name}"))) for name in "ab"] == ["root.a", "root.b"]


def test_pods_with_one_id_are_one_app(world: World) -> None:
    world.node("n")
    other = world.other_namespace("other")
    world.start(queues("default", keys="max_apps = 1"))
    keys = (OURS + "app-id", YUNIKORN + "app-id", "applicationId", "spark-app-selector")
    first = [world.pod(f"p{number}", labels={key: "first"}) for number, key in enumerate(keys)]
    first.append(world.pod("annotated", annotations={YUNIKORN + "app-id": "first"}, labels={"applicationId": "weak"}))
    world.settle(first, len(first))
    stranger = world.pod("stranger", namespace=other, labels={"applicationId": "first"})
    world.waits(stranger, "QuotaExceeded")
    for pod in first:
        world.set_status(pod, phase="Succeeded")
    world.bound(stranger)


def test_quota_is_never_called_unschedulable(world: World) -> None:
    world.node("n", "2")
    world.start(queues("default", keys="max = { cpu = 2 }"))
    first = world.pod("first", "2")
    world.bound(first)
    # The node is full too, but another one would not help.
    second = world.pod("second", "1")
    assert "root.default" in world.waits(second, "QuotaExceeded")
    world.waits(world.pod("never", "3"), "QuotaExceeded", "Rejected")
    world.delete(first)
    world.bound(second)


def test_the_reason_follows_the_cause(world: World) -> None:
    world.node("n", "1")
    allotter = world.start(queues("default", keys="max = { cpu = 1 }"))
    world.bound(world.pod("first", "1"))
    second = world.pod("second", "1")
    world.waits(second, "QuotaExceeded")
    allotter.configure(queues("default", keys="max = { cpu = 2 }"))
    world.waits(second, "Unschedulable")
    world.node("bought", "1")
    assert world.bound(second) == "bought"
    world.catch_up()
    assert condition(world.now(second))["status"] == "True"


def test_describe_says_why_a_pod_waits(world: World) -> None:
    world.node("n", "1")
    world.start()
    pod = world.pod("p", "2")
    assert "cpu" in world.waits(pod)
    wait_for("an Event", lambda: world.events(pod))
    lines = world.plane.kubectl("describe", "pod", "p", "-n", world.namespace).splitlines()
    assert any("FailedScheduling" in line and "cpu" in line for line in lines), lines


def test_a_pod_for_a_missing_queue_is_taken_once_a_reload_adds_it(world: World) -> None:
    world.node("n")
    allotter = world.start(queues("a"))
    pod = world.pod("p", labels=in_queue("root.b", "app"))
    assert "root.b" in world.waits(pod, "Rejected")
    allotter.configure(queues("a", "b"))
    assert world.queue_of(pod) == "root.b"


def test_a_bad_reload_changes_nothing(world: World) -> None:
    world.node("n")
    allotter = world.start(queues("a"))
    world.bound(world.pod("before", labels=in_queue("root.a", "before")))
    allotter.configure(queues("b", keys="misspelt = 1"))
    wait_for("the fault to be logged", lambda: "misspelt" in allotter.log())
    assert world.queue_of(world.pod("after", labels=in_queue("root.a", "after"))) == "root.a"


def test_a_namespace_annotation_sets_its_quota(world: World) -> None:
    world.node("n")
    limited = world.other_namespace("limited", annotations={YUNIKORN + "namespace.quota": json.dumps({"cpu": "2"})})
    world.start()
    world.settle([world.pod(name, "1", namespace=limited) for name in "pqr"], 2, "QuotaExceeded")


def test_a_namespace_quota_spans_queues_follows_edits_and_is_named_by_why(world: World) -> None:
    def set_quota(text: str | None) -> None:
        annotations = {OURS + "namespace.quota": text}
        world.api.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"annotations": annotations}})

    world.node("n", "8")
    world.foreign_pod("theirs", "n", "1")
    set_quota('{"cpu": "1"}')
    allotter = world.start(queues("a", "b"))
    world.bound(world.pod("p", "1", labels=in_queue("root.a", "p")))
    pods = [world.pod(name, "1", labels=in_queue("root.b", "late")) for name in "qrs"]
    reason = f"namespace {world.namespace} uses 1 of its max of 1 cpu"
    assert reason in world.waits(pods[0], "QuotaExceeded")
    assert reason in allotter.command("why", f"{world.namespace}:late")
    set_quota('{"cpu": "2"}')
    world.settle(pods, 1, "QuotaExceeded")
    set_quota("{")
    world.settle(pods, 1, "Rejected")
    set_quota(None)
    world.settle(pods, 3)


def test_a_running_pod_whose_queue_is_gone_counts_towards_its_namespace_quota(world: World) -> None:
    world.node("n")
    limited = world.other_namespace("limited", annotations={OURS + "namespace.quota": json.dumps({"cpu": "2"})})
    world.pod("orphan", "1", namespace=limited, nodeName="n", labels=in_queue("root.gone", "orphan"))
    pods = [world.pod(name, "1", namespace=limited, labels=in_queue("root.a")) for name in "pq"]
    world.start(queues("a"))
    world.settle(pods, 1, "QuotaExceeded")


def test_recovery_has_one_app_but_for_namespaces_with_a_quota_and_no_limit_on_apps_counts_them(world: World) -> None:
    def set_quota(namespace: str, text: str | None) -> None:
        annotations = {OURS + "namespace.quota": text}
        world.api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"annotations": annotations}})

    world.node("n", "8")
    namespaces = [world.other_namespace(suffix) for suffix in "abc"]
    orphans = [world.pod("orphan", "1", namespace=it, nodeName="n", labels=in_queue("root.gone")) for it in namespaces]
    limits = '[scheduler]\napps_per_user = 2\n[[queue]]\nname = "root"\nmax_apps = 1\n'
    allotter = world.start(limits + queues("a"))
    world.catch_up()
    assert allotter.command("apps").count(":recovery") == 1
    assert "kubernetes:recovery" in allotter.command("apps")

    for namespace in namespaces:
        set_quota(namespace, '{"cpu": "2"}')
    wait_for("an app each", lambda: all(f"{it}:recovery" in allotter.command("apps") for it in namespaces))
    for orphan in orphans:
        world.patch(orphan, metadata={"labels": {"changed": "yes"}})
    pods = [world.pod(name, "1", namespace=namespaces[-1], labels=in_queue("root.a")) for name in "pq"]
    world.settle(pods, 1, "QuotaExceeded")
    set_quota(namespaces[-1], None)
    world.settle(pods, 2)
    assert "kubernetes:recovery" in allotter.command("apps")


def test_a_namespace_names_its_parent_queue(world: World) -> None:
    world.node("n")
    child = world.other_namespace("child", annotations={YUNIKORN + "parentqueue": "research"})
    world.start('[[partition]]\nplacement = [{ rule = "tag", tag = "namespace.parentqueue" }]\n' + queues("research"))
    assert world.queue_of(world.pod("p", namespace=child)) == "root.research"


def test_the_command_line_shows_pods_as_apps(world: World) -> None:
    world.node("n", "1")
    allotter = world.start()
    world.waits(world.pod("p", "2", labels={OURS + "app-id": "train"}))
    app = f"{world.namespace}:train"
    assert f"root.{world.namespace}" in allotter.command("queues", "-o", "json")
    assert app in allotter.command("apps")
    assert "cpu" in allotter.command("why", app)


def test_higher_priority_goes_first(world: World) -> None:
    world.node("n", "1")
    holder = world.foreign_pod("holder", "n", "1")
    low = world.pod("low", "1")
    high = world.pod("high", "1", priorityClassName=world.priority_class("high", 100))
    world.start()
    world.settle([low, high], 0)
    world.delete(holder)
    world.bound(high)
    assert not world.node_of(low)


@pytest.mark.parametrize("prefix", [OURS, YUNIKORN])
def test_a_claim_is_believed_under_the_policy(world: World, prefix: str) -> None:
    world.node("n")
    world.start(BY_GROUP)
    assert world.queue_of(world.pod("p", annotations=user_info("bob", prefix=prefix))) == "root.bobs"
    assert world.queue_of(world.pod("q", annotations=user_info("eve", "staff", prefix=prefix))) == "root.staff"
    assert world.queue_of(world.pod("r")) == f"root.users.system:serviceaccount:{world.namespace}:default"


@pytest.mark.parametrize("missing", ["validatingadmissionpolicies", "validatingadmissionpolicybindings"])
def test_a_claim_is_ignored_without_the_policy(world: World, missing: str) -> None:
    collection = f"/apis/admissionregistration.k8s.io/v1/{missing}"
    spec = world.api.get(f"{collection}/allotter-user-info")["spec"]
    world.api.delete(f"{collection}/allotter-user-info")
    try:
        world.node("n")
        world.start(BY_GROUP)
        pod = world.pod("p", annotations=user_info("bob", "staff"))
        assert world.queue_of(pod) == f"root.users.system:serviceaccount:{world.namespace}:default"
    finally:
        world.api.post(collection, {"metadata": {"name": "allotter-user-info"}, "spec": spec})


def test_an_app_id_lends_no_right_to_a_queue(world: World) -> None:
    world.node("n")
    world.start("[kubernetes]\ntrust_user_annotation = true\n" + queues("closed", keys='submit = { users = ["bob"] }'))
    labels = in_queue("root.closed", "app")
    world.bound(world.pod("bobs", labels=labels, annotations=user_info("bob")))
    world.waits(world.pod("strangers", labels=labels, namespace=world.other_namespace("other")), "Rejected")
