"""The chart's default manifests, as the API server takes them."""

from collections.abc import Iterator
from typing import Any

import pytest

import cluster
from cluster import ApiError, Client, ControlPlane, Json, acting_as, allowed, collection_of, path_of, wait_for
from world import OURS, YUNIKORN, World, user_info

RBAC = "rbac.authorization.k8s.io"
WORKLOADS = {
    "ReplicationController": "v1",
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
}


def service_account(plane: ControlPlane) -> Client:
    return Client(plane.port, plane.tls, plane.kubectl("create", "token", "allotter", "-n", "allotter").strip())


def test_the_pod_meets_the_restricted_standard(plane: ControlPlane) -> None:
    deployment = plane.admin.get("/apis/apps/v1/namespaces/allotter/deployments/allotter")
    assert deployment["spec"]["replicas"] == 2
    pod = {"metadata": {"name": "trial"}, "spec": deployment["spec"]["template"]["spec"]}
    path = "/api/v1/namespaces/allotter/pods?dryRun=All"
    plane.admin.post(path, pod)
    del pod["spec"]["securityContext"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        plane.admin.post(path, pod)


def test_a_rollout_needs_no_room_beyond_the_old_replicas(plane: ControlPlane) -> None:
    deployment = plane.admin.get("/apis/apps/v1/namespaces/allotter/deployments/allotter")
    assert deployment["spec"]["strategy"] == {"type": "Recreate"}


def test_the_config_map_is_valid_and_serves_the_probes(world: World) -> None:
    config = world.api.get("/api/v1/namespaces/allotter/configmaps/allotter")["data"]["allotter.toml"]
    deployment = world.api.get("/apis/apps/v1/namespaces/allotter/deployments/allotter")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    address = f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert address in config
    port = cluster.free_port()
    allotter = world.start(config.replace(address, f"127.0.0.1:{port}").replace("0.0.0.0:9082", "127.0.0.1:0"))
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"]["path"] == "/healthz"
    wait_for("the probes to be answered", lambda: allotter.healthy(port))


def test_the_service_account_may_schedule_and_no_more(plane: ControlPlane) -> None:
    client = service_account(plane)
    leases = {"group": "coordination.k8s.io", "namespace": "allotter"}
    assert allowed(client, "create", "pods", subresource="binding")
    assert allowed(client, "update", "leases", name="allotter", **leases)
    assert not allowed(client, "update", "leases", name="another", **leases)
    for call in ("patch pods", "deletecollection pods", "update nodes", "get secrets", "get configmaps"):
        assert not allowed(client, *call.split(), namespace="allotter"), call
    for verb in ("create", "delete"):
        assert not allowed(client, verb, "pods", namespace="default")
    assert not allowed(client, "create", "configmaps", namespace="allotter")
    for verb in ("get", "create", "patch"):
        assert allowed(client, verb, "configmaps", namespace="allotter", name="allotter-meters")
        assert not allowed(client, verb, "configmaps", namespace="allotter", name="allotter")


def test_the_service_account_may_allocate_devices_but_not_publish_them(plane: ControlPlane) -> None:
    client, group = service_account(plane), "resource.k8s.io"
    for resource in ("resourceclaims", "resourceslices", "deviceclasses"):
        for verb in ("get", "list", "watch"):
            assert allowed(client, verb, resource, group=group), (verb, resource)
        for verb in ("create", "delete"):
            assert not allowed(client, verb, resource, group=group), (verb, resource)
        for verb in ("patch", "update"):
            assert allowed(client, verb, resource, group=group) == (resource == "resourceclaims")
    for subresource in ("status", "binding"):
        for verb in ("patch", "update"):
            assert allowed(client, verb, "resourceclaims", group=group, subresource=subresource)


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        ("allotter", "/api/v1/nodes"),
        ("allotter-leader-election", "/apis/coordination.k8s.io/v1/namespaces/allotter/leases/allotter"),
    ],
)
def test_calls_fall_under_the_flow_schemas(plane: ControlPlane, schema: str, path: str) -> None:
    uid = plane.admin.get(f"/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{schema}")["metadata"]["uid"]
    client = service_account(plane)
    client.get("/version")

    def matched() -> bool:
        client.local.connection.request("GET", path, headers=client.headers)
        response = client.local.connection.getresponse()
        response.read()
        return bool(response.headers["X-Kubernetes-PF-FlowSchema-UID"] == uid)

    wait_for("the schema to match", matched)


def admitted(client: Client, method: str, path: str, body: Json) -> bool:
    kind = cluster.MERGE_PATCH if method == "PATCH" else "application/json"
    try:
        client.call(method, f"{path}?dryRun=All", body, kind)
    except ApiError as error:
        if not any(f"denied request: {start}" in error.body for start in ("the ", "Allotter may ")):
            raise
        return False
    return True


def may_create(client: Client, thing: Json) -> bool:
    return admitted(client, "POST", collection_of(thing), thing)


def placeholder(name: str, prefix: str = "placeholder-", **spec: Any) -> Json:
    """A pod of Allotter's namespace that meets the restricted standard."""
    pod = cluster.pod(prefix + name, namespace="allotter", **{"schedulerName": "allotter-placeholder", **spec})
    pod["spec"]["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    pod["spec"]["containers"][0]["securityContext"] = restricted
    return pod


def test_the_service_account_may_create_and_delete_only_placeholders_and_never_bind_them(world: World) -> None:
    client = service_account(world.plane)
    wait_for("the policy to take effect", lambda: not may_create(client, placeholder("p", nodeName="n")))
    for scheduler in ("allotter", "default-scheduler"):
        assert not may_create(client, placeholder("p", schedulerName=scheduler))
    assert not may_create(client, placeholder("p", prefix=""))
    own = world.create(placeholder("own"), client)
    ordinary = world.create(placeholder("ordinary", prefix="", schedulerName="allotter"))
    for pod, may_bind in ((own, False), (ordinary, True)):
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "n"}}
        assert admitted(client, "POST", path_of(pod) + "/binding", binding) == may_bind
    replica = world.create(placeholder("replica", schedulerName="default-scheduler"))
    assert not admitted(client, "DELETE", path_of(replica), {})
    assert admitted(world.api, "DELETE", path_of(replica), {"dryRun": ["All"]})
    assert admitted(client, "DELETE", path_of(own), {})


def test_the_service_account_may_change_only_three_annotations_of_a_node(world: World) -> None:
    client = service_account(world.plane)
    node = cluster.node("n", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    path = path_of(world.create(node))
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"}
    wait_for("the policy to take effect", lambda: not admitted(client, "PATCH", path, {"spec": {"taints": None}}))
    keys = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt", OURS + "held")
    for value in ("true", None):
        patched = client.patch(path, {"metadata": {"annotations": dict.fromkeys(keys, value)}})
        assert patched["metadata"].get("annotations", {}) == (dict.fromkeys(keys, value) if value else {})
    world.api.patch(path, {"metadata": {"annotations": {"note": "kept"}}})
    assert admitted(client, "PATCH", path, {"metadata": {"annotations": {keys[0]: "true"}}})
    changes: list[Json] = [
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"new": "label"}}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
        {"metadata": {"ownerReferences": [owner]}},
        {"metadata": {"annotations": {"new": "annotation"}}},
        {"metadata": {"annotations": {"note": "changed"}}},
        {"metadata": {"annotations": {"note": None}}},
    ]
    for change in changes:
        assert not admitted(client, "PATCH", path, change), change
        assert admitted(world.api, "PATCH", path, change)


@pytest.fixture(scope="module")
def alice(plane: ControlPlane) -> Iterator[Client]:
    """She may write pods and workloads in `default`."""
    world = World(plane, "policy")
    here = {"namespace": "default"}
    rules = [{"apiGroups": ["", "apps", "batch"], "resources": ["*"], "verbs": ["create", "patch"]}]
    world.make(f"{RBAC}/v1", "Role", "writer", here, rules=rules)
    role = {"apiGroup": RBAC, "kind": "Role", "name": "writer"}
    world.make(f"{RBAC}/v1", "RoleBinding", "writer", here, roleRef=role, subjects=[{"kind": "User", "name": "alice"}])
    client = plane.client("alice")
    wait_for("the role to take effect", lambda: allowed(client, "create", "pods", namespace="default"))
    wait_for(
        "the policy to take effect", lambda: not may_create(client, cluster.pod("p", annotations=user_info("bob")))
    )
    yield client
    world.close()


@pytest.mark.parametrize("prefix", [OURS, YUNIKORN])
def test_a_user_may_claim_only_what_is_true(alice: Client, prefix: str) -> None:
    claims = {
        '{"user": "alice"}': True,
        '{"user":"alice","groups":["team-a","system:authenticated"]}': True,
        '{"groups": ["team-a"], "user": "alice"}': True,
        '{\n  "user": "alice",\n  "groups": []\n}\n': True,
        '{"user": "alice", "groups": null}': True,
        '{"user": "bob"}': False,
        '{"user": "alice", "groups": ["team-b"]}': False,
        '{"user": "alice", "groups": ["team-a", "groups"]}': False,
        '{"groups": ["team-a", "team-b"], "user": "alice"}': False,
        '{"user": "alice", "user": "bob"}': False,
        '{"user": "alice", "User": "bob"}': False,
        '{"user": "alice", "\\u0067roups": ["team-b"]}': False,
        '["bob", []]': False,
        "alice": False,
    }
    verdicts = {
        claim: may_create(alice, cluster.pod("p", annotations={prefix + "user.info": claim})) for claim in claims
    }
    assert verdicts == claims
    assert may_create(alice, cluster.pod("p"))
    assert not may_create(alice, cluster.pod("p", annotations=user_info("alice") | user_info("bob", prefix=YUNIKORN)))


def test_an_update_cannot_bring_a_false_claim(world: World, alice: Client) -> None:
    plain = world.pod("plain", namespace="default")
    bobs = world.pod("bobs", namespace="default", annotations=user_info("bob"))
    for path in (path_of(plain), path_of(plain) + "/status", path_of(bobs)):
        assert not admitted(alice, "PATCH", path, {"metadata": {"annotations": user_info("carol")}})
    assert admitted(alice, "PATCH", path_of(bobs), {"metadata": {"labels": {"seen": "yes"}}})


def test_a_bound_pod_keeps_its_queue_and_user(world: World, alice: Client) -> None:
    marks = user_info("alice") | {OURS + "queue": "root.a"}
    waiting = path_of(world.pod("waiting", namespace="default", annotations=marks))
    bound = path_of(world.pod("bound", namespace="default", annotations=marks, nodeName="n"))
    for change in ({OURS + "queue": "root.b"}, {OURS + "queue": None}, {OURS + "user.info": None}):
        patch = {"metadata": {"annotations": change}}
        assert admitted(alice, "PATCH", waiting, patch)
        assert not admitted(alice, "PATCH", bound, patch)
        assert not admitted(alice, "PATCH", bound + "/status", patch)
    assert admitted(alice, "PATCH", bound, {"metadata": {"annotations": {"note": "fine"}}})


def test_only_the_controller_gives_a_pod_to_a_daemon_set(world: World, alice: Client) -> None:
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": True}

    def owned(by: Json, **spec: Any) -> Json:
        pod = cluster.pod("owned", **spec)
        pod["metadata"]["ownerReferences"] = [by]
        return pod

    assert not may_create(alice, owned(owner))
    assert may_create(alice, owned(owner | {"kind": "ReplicaSet"}))
    assert may_create(alice, owned(owner, schedulerName="default-scheduler"))
    assert may_create(acting_as(world.plane, "system:serviceaccount:kube-system:daemon-set-controller"), owned(owner))
    plain = path_of(world.pod("plain", namespace="default"))
    assert not admitted(alice, "PATCH", plain, {"metadata": {"ownerReferences": [owner]}})
    assert admitted(alice, "PATCH", path_of(world.create(owned(owner))), {"metadata": {"labels": {"seen": "yes"}}})


def workload(kind: str, annotations: dict[str, str]) -> Json:
    labels = {"app": "a"}
    pod = cluster.pod("p", restartPolicy="Never" if "Job" in kind else "Always")["spec"]
    spec: Json = {"template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    elif kind != "Job":
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    return {
        "apiVersion": WORKLOADS[kind],
        "kind": kind,
        "metadata": {"name": "w", "namespace": "default"},
        "spec": spec,
    }


@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_template_is_checked_like_a_pod(alice: Client, kind: str) -> None:
    assert may_create(alice, workload(kind, {}))
    assert may_create(alice, workload(kind, user_info("alice", "team-a")))
    assert not may_create(alice, workload(kind, user_info("bob")))


def test_anothers_workload_may_be_scaled_but_not_rewritten(world: World, alice: Client) -> None:
    path = path_of(world.create(workload("Deployment", user_info("bob"))))
    assert admitted(alice, "PATCH", path, {"spec": {"replicas": 3}})
    template: Json = {"spec": {"containers": [cluster.container("hers")]}}
    assert not admitted(alice, "PATCH", path, {"spec": {"template": template}})
    template["metadata"] = {"annotations": user_info("alice")}
    assert admitted(alice, "PATCH", path, {"spec": {"template": template}})


@pytest.mark.usefixtures("alice")
@pytest.mark.parametrize(
    ("controller", "kind"),
    [
        ("cronjob", "Job"),
        ("deployment", "ReplicaSet"),
        *((name, "Pod") for name in ("daemon-set", "job", "replicaset", "replication", "statefulset")),
    ],
)
def test_controllers_pass_claims_on(plane: ControlPlane, controller: str, kind: str) -> None:
    thing = cluster.pod("p", annotations=user_info("bob")) if kind == "Pod" else workload(kind, user_info("bob"))
    assert may_create(acting_as(plane, f"system:serviceaccount:kube-system:{controller}-controller"), thing)
