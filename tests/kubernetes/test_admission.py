"""The manifests on an API server that has mutating policies, and that guards the system's priority classes."""

import json
from collections.abc import Iterator

import pytest

import cluster
from cluster import (
    ApiError,
    Client,
    ControlPlane,
    Json,
    acting_as,
    allowed,
    collection_of,
    control_plane,
    path_of,
    wait_for,
)
from test_install import RBAC, WORKLOADS, workload
from world import OURS, YUNIKORN, World, user_info

CRITICAL = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
ALICE = {"user": "alice", "groups": ["team-a", "system:authenticated"]}
ODD_USER = "https://issuer.example/#ann"


@pytest.fixture(scope="module")
def plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    version = "apiserver.config.k8s.io/v1"
    limited = [{"resource": "pods", "matchScopes": [CRITICAL]}]
    quotas = {"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quotas}]
    admission = tmp_path_factory.mktemp("admission") / "admission.json"
    admission.write_text(json.dumps({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins}))
    flags = [
        f"--admission-control-config-file={admission}",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    with control_plane(api_server=flags) as started:
        yield started


@pytest.fixture(scope="module")
def alice(plane: ControlPlane) -> Client:
    """She, and every other user, may write pods and workloads anywhere. They are stamped."""
    plane.install("--set=identity.recordCreator=true")
    world = World(plane, "stamp")
    rules = [{"apiGroups": ["", "apps", "batch"], "resources": ["*"], "verbs": ["create", "patch"]}]
    world.make(f"{RBAC}/v1", "ClusterRole", "writer", rules=rules)
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "writer"}
    everyone = [{"kind": "Group", "name": "system:authenticated"}]
    world.make(f"{RBAC}/v1", "ClusterRoleBinding", "writer", roleRef=role, subjects=everyone)
    client = plane.client("alice")
    wait_for("the role to take effect", lambda: allowed(client, "create", "pods"))
    for thing in (cluster.pod("p"), *(workload(kind, {}) for kind in WORKLOADS)):
        await_stamp(client, thing)
    return client


def await_stamp(client: Client, thing: Json) -> None:
    def stamped() -> Json | None:
        try:
            return claim_of(trial(client, thing))
        except ApiError as error:
            if error.status != 503:  # The API server has yet to load the kind's schema.
                raise
            return None

    wait_for("the stamp to take effect", stamped)


def trial(client: Client, thing: Json) -> Json:
    return client.post(collection_of(thing) + "?dryRun=All", thing)


def claim_of(thing: Json) -> Json | None:
    spec = thing["spec"].get("jobTemplate", thing)["spec"]
    text = spec.get("template", thing).get("metadata", {}).get("annotations", {}).get(OURS + "user.info")
    return json.loads(text) if text else None


def test_the_replicas_may_use_their_priority_class(plane: ControlPlane) -> None:
    deployment = plane.admin.get("/apis/apps/v1/namespaces/allotter/deployments/allotter")
    spec = deployment["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "namespace": "allotter"}, "spec": spec}
    trial(plane.admin, pod)
    with pytest.raises(ApiError, match="insufficient quota to match these scopes"):
        trial(plane.admin, cluster.pod("p", priorityClassName=spec["priorityClassName"]))


@pytest.mark.parametrize("annotations", [{}, {"note": "kept"}, user_info("alice"), user_info("alice", prefix=YUNIKORN)])
def test_a_pod_is_stamped_with_its_creator_and_all_her_groups(alice: Client, annotations: dict[str, str]) -> None:
    pod = trial(alice, cluster.pod("p", annotations=annotations))
    assert claim_of(pod) == ALICE
    assert pod["metadata"]["annotations"].keys() >= annotations.keys()


def test_other_schedulers_pods_are_left_alone(alice: Client) -> None:
    assert claim_of(trial(alice, cluster.pod("p", schedulerName="default-scheduler"))) is None


@pytest.mark.usefixtures("alice")
def test_an_admin_is_stamped_unless_another_user_is_named(plane: ControlPlane) -> None:
    assert (claim_of(trial(plane.admin, cluster.pod("p"))) or {})["user"] == "admin"
    assert claim_of(trial(plane.admin, cluster.pod("p", annotations=user_info("bob")))) == {"user": "bob", "groups": []}


def test_a_stamp_cannot_be_removed_and_outlasts_others_edits(world: World, alice: Client) -> None:
    path = path_of(world.create(cluster.pod("p", namespace=world.namespace), alice))
    for part in ("", "/status"):
        assert claim_of(alice.patch(path + part, {"metadata": {"annotations": {OURS + "user.info": None}}})) == ALICE
    assert claim_of(acting_as(world.plane, "bob").patch(path, {"metadata": {"labels": {"seen": "yes"}}})) == ALICE


@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_template_is_stamped(alice: Client, kind: str) -> None:
    thing = workload(kind, {})
    assert claim_of(trial(alice, thing)) == ALICE
    if "Job" in kind:
        del thing["spec"].get("jobTemplate", thing)["spec"]["template"]["metadata"]
        assert claim_of(trial(alice, thing)) == ALICE


def test_a_workload_is_his_who_last_changed_its_template(world: World, alice: Client) -> None:
    path, bob = path_of(world.create(workload("Deployment", {}), alice)), acting_as(world.plane, "bob")
    assert claim_of(bob.patch(path, {"spec": {"replicas": 3}})) == ALICE
    restart = {"spec": {"template": {"metadata": {"annotations": {"restartedAt": "now"}}}}}
    assert (claim_of(bob.patch(path, restart)) or {})["user"] == "bob"


@pytest.mark.usefixtures("alice")
def test_controllers_copy_templates_unchanged(plane: ControlPlane) -> None:
    controller = acting_as(plane, "system:serviceaccount:kube-system:deployment-controller")
    assert claim_of(trial(controller, workload("ReplicaSet", {}))) is None
    assert claim_of(trial(controller, workload("ReplicaSet", user_info("bob")))) == {"user": "bob", "groups": []}


@pytest.mark.parametrize(
    ("limit", "user"), [("users: [alice]", "alice"), ("groups: [team-a]", "alice"), ("users: ['*']", ODD_USER)]
)
def test_an_imported_limit_binds_plain_pods(world: World, alice: Client, limit: str, user: str) -> None:
    queue = f"{{name: default, limits: [{{{limit}, maxresources: {{vcore: 2}}}}]}}"
    source = f"partitions: [{{name: default, queues: [{{name: root, submitacl: '*', queues: [{queue}]}}]}}]"
    world.node("n", "8")
    world.start(cluster.imported(source))
    creator = alice if user == "alice" else acting_as(world.plane, user)
    # Each namespace has its own service account, so only the stamp makes them one user's.
    spaces = [world.other_namespace(name) for name in "pqr"]
    world.settle([world.create(cluster.pod("p", "1", namespace=it), creator) for it in spaces], 2, "QuotaExceeded")
    world.bound(world.create(cluster.pod("bobs", "1", namespace=spaces[0]), acting_as(world.plane, "bob")))
