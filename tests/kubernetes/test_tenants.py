"""Who may call Allotter with a Kubernetes token, what they see, and which replica answers."""

import http.client
import json
import re
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

import pytest

from cluster import HERE, PATIENCE_SECONDS, Allotter, Json, allowed, wait_for
from proxy import Proxy
from tenancy import ask, grant, run, tenant, token_of
from test_chart import render
from world import World, in_queue

LEASE = "/apis/coordination.k8s.io/v1/namespaces/allotter/leases/allotter"
# Every name of the other tenant has this in it.
SECRET = "secret"
SHARED = """
[[partition]]
preemption_delay = "0s"
hold_after = "0s"

[[queue]]
name = "root.secret-queue"
guaranteed = { cpu = 2 }
priority = 1

[[queue]]
name = "root.shared"
order = "fair"
limits = [{ users = ["secret-user", "*"], max_apps = 50 }, { groups = ["secret-group"], max_apps = 50 }]
"""


def routes() -> list[tuple[str, str]]:
    """The method and the path of each row of the server's route table."""
    table = (HERE.parent.parent / "src/server/api/routes.rs").read_text()
    rows = re.findall(r'\(\s*"(/[^"]*)",\s*[\w:]+,\s*(?:write\()?(\w+)\(\)', table)
    assert len(rows) == table.count("().to(")
    return [(method.upper(), path) for path, method in rows if path != "/healthz"]


def open_to_tenants() -> set[str]:
    manual = (HERE.parent.parent / "docs/kubernetes-tenants.md").read_text()
    rows = manual.split("| `GET` | A tenant gets |")[1].split("\n\n")[0]
    return set(re.findall(r"`(/[^`]*)`", rows))


def peers(world: World, directory: Path, audience: str = "allotter", lease: str = "15s") -> str:
    """A `[kubernetes]` table as the chart writes it, with the token that the kubelet would project."""
    file = directory / f"token-for-{audience}"
    file.write_text(token_of(world, "allotter", audience, namespace="allotter"))
    return f'[kubernetes]\nlease_duration = "{lease}"\npeers = {{ listen = "127.0.0.1:0", token_file = "{file}" }}\n'


def leader_and_standby(world: World, config: str) -> tuple[Allotter, Allotter]:
    leader = world.start(config)
    wait_for("a leader", lambda: "read the cluster" in leader.log())
    standby = world.start(config)
    wait_for("a standby", lambda: "standing by" in standby.log())
    return leader, standby


def why(pod: Json) -> str:
    return "/v1/pods/{namespace}/{name}/why".format(**pod["metadata"])


def test_no_route_of_either_replica_shows_a_tenant_another_namespace(world: World, tmp_path: Path) -> None:
    """The other tenant evicts this one's pod, fills the node, holds it for more, and is ahead in line."""
    world.node("n", "4")
    other, ann = world.other_namespace(SECRET), tenant(world)
    grant(world, "ann", "list", "nodes", None)
    replicas = leader_and_standby(world, peers(world, tmp_path) + SHARED)

    def theirs(name: str, cpu: str, queue: str) -> Json:
        return world.pod(f"{SECRET}-{name}", cpu, namespace=other, labels=in_queue(queue, f"{SECRET}-{name}"))

    world.foreign_pod(f"{SECRET}-foreign", "n", "500m", namespace=other)
    world.run(world.pod("stays", "500m", labels=in_queue("shared", "own"), priorityClassName="system-node-critical"))
    victim = world.run(world.pod("victim", "2", labels=in_queue("shared", "own")))
    world.run(theirs("fellow", "500m", "shared"))
    owed = theirs("owed", "2", "secret-queue")
    (event,) = wait_for("an Event", lambda: [it for it in world.events(victim) if it["reason"] == "Preempted"])
    world.waits(theirs("large", "3", "secret-queue"))
    waiter = world.pod("waiter", "1", labels=in_queue("shared", "own"))
    world.waits(waiter)
    world.delete(victim)
    world.run(owed)
    small = world.pod("small", "400m", labels=in_queue("shared", "late"))
    assert "held for an app of another namespace" in world.waits(small)
    assert "evicted for an app of another namespace" in event["message"]
    world.bound(world.pod(f"{SECRET}-created", "0", namespace=other))
    misspelt = world.waits(world.pod("misspelt", labels=in_queue("nowhere")), "Rejected")
    assert other not in misspelt

    admin = world.plane.tokens["admin"]
    apps = [app["name"] for app in ask(replicas[0], admin, "/v1/apps").json()["items"]]
    own = [app for app in apps if app.startswith(f"{world.namespace}:")]
    assert "kubernetes:others" in apps
    for replica in replicas:
        assert [app["name"] for app in ask(replica, ann, "/v1/apps").json()["items"]] == own
        shown_to_admin = set()
        for method, route in routes():
            is_open = method == "GET" and route in open_to_tenants()
            names = own if "/apps/" in route else ["small", "waiter"] if "/pods/" in route else ["n"]
            for name in names:
                path = route.format(
                    name=name, namespace=world.namespace, id="x", task=0, partition="default", queue="root"
                )
                answer = ask(replica, ann, path, method)
                assert answer.status == (HTTPStatus.OK if is_open else HTTPStatus.FORBIDDEN), (method, path)
                assert SECRET not in answer.text or route == "/openapi.json", (path, answer.text)
                if is_open and SECRET in ask(replica, admin, path).text:
                    shown_to_admin.add(route)
        # So the search has had something to find, on each route that could name another tenant.
        harmless = {"/v1/apps/{name}/tasks", "/v1/console/context", "/v1/profiles", "/v1/resources"}
        harmless |= {"/v1/nodes", "/v1/nodes/{name}", "/v1/console/nodes", "/openapi.json"}
        assert shown_to_admin >= open_to_tenants() - harmless

        for route in ("/v1/apps/{}", "/v1/apps/{}/tasks", "/v1/apps/{}/why", "/v1/console/apps/{}"):
            real, absent = (ask(replica, ann, route.format(f"{other}:{name}")) for name in ("secret-owed", "none"))
            assert (real.status, real.text) == (HTTPStatus.FORBIDDEN, absent.text)
            assert ask(replica, ann, route.format("kubernetes:others")).status == HTTPStatus.FORBIDDEN
        assert ask(replica, ann, why(owed)).status == HTTPStatus.FORBIDDEN
        assert ask(replica, ann, f"/v1/console/apps?search={SECRET}").json()["matching"] == 0
        assert ask(replica, ann, "/v1/queues?limit=1").json()["next"] == "default/root.shared"


def test_a_namespace_called_kubernetes_does_not_show_the_other_schedulers_pods(world: World) -> None:
    world.node("n")
    world.foreign_pod("foreign", "n")
    world.api.create_namespace("kubernetes")
    ann, allotter = tenant(world), world.start()
    grant(world, "ann", "list", "pods", "kubernetes")
    assert ask(allotter, world.plane.tokens["admin"], "/v1/apps/kubernetes:others").json()["running"] == 1
    assert ask(allotter, ann, "/v1/apps/kubernetes:others").status == HTTPStatus.NOT_FOUND
    assert ask(allotter, ann, "/v1/apps").json()["items"] == []


def test_rights_in_kubernetes_decide_what_is_shown(world: World) -> None:
    pod, allotter = world.pod("p"), world.start()
    getter, everywhere = tenant(world, "getter", "get"), tenant(world, "everywhere")
    grant(world, "everywhere", "list", "pods", None)
    world.waits(pod)

    assert ask(allotter, getter, why(pod)).json()["state"] == "waiting"
    assert ask(allotter, getter, "/v1/apps").json()["items"] == []
    assert "may not list the cluster's nodes" in ask(allotter, getter, "/v1/nodes").text
    assert ask(allotter, token_of(world, "default"), why(pod)).status == HTTPStatus.FORBIDDEN

    for path in ("/v1/nodes", "/v1/decisions", "/v1/tasks", "/v1/usage", "/metrics", "/ws/v1/partitions"):
        assert ask(allotter, everywhere, path).status == HTTPStatus.OK, path
    for method, route in routes():
        if method != "GET" or route in ("/v1/tokens", "/v1/history"):
            path = route.format(name=f"{world.namespace}:autogen", id="x", task=0)
            assert ask(allotter, world.plane.tokens["admin"], path, method).status == HTTPStatus.FORBIDDEN, path


@pytest.mark.parametrize(("setting", "taken"), [("any", ["api", "allotter"]), ("audience", ["allotter"]), ("none", [])])
def test_a_token_counts_only_for_an_audience_that_is_taken(world: World, setting: str, taken: list[str]) -> None:
    tokens = {"api": tenant(world), "false": "not-a-token-of-anyone"}
    tokens |= {audience: token_of(world, "ann", audience) for audience in ("allotter", "vault")}
    allotter = world.start(f'[kubernetes]\ntenant_tokens = "{setting}"\n')
    statuses = {kind: ask(allotter, token, "/v1/apps").status for kind, token in tokens.items()}
    assert statuses == {kind: HTTPStatus.OK if kind in taken else HTTPStatus.UNAUTHORIZED for kind in tokens}
    static = ask(allotter, world.plane.tokens["alice"], "/v1/apps")
    assert (static.status == HTTPStatus.OK) == (setting == "any")
    assert not any(token in allotter.log() for token in tokens.values())


def test_reviews_are_shared_between_calls_and_a_lost_right_ends(world: World, proxy: Proxy) -> None:
    world.make_here("v1", "ServiceAccount", "ann")
    binding, ann = grant(world, "ann", "list", "pods", world.namespace), token_of(world, "ann")
    pod, allotter = world.pod("p"), world.start(kubeconfig=proxy.kubeconfig)
    world.waits(pod)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: ask(allotter, ann, "/v1/apps").json(), range(40)))
    assert all(len(answer["items"]) == 1 for answer in answers)
    assert (len(proxy.seen("/tokenreviews")), len(proxy.seen("/subjectaccessreviews"))) == (1, 2)
    world.delete(binding)
    wait_for("the right to end", lambda: ask(allotter, ann, "/v1/apps").json()["items"] == [])


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda it: it.name)
def test_a_call_to_a_standby_outlasts_a_failover(world: World, tmp_path: Path, ending: signal.Signals) -> None:
    ann, pod = tenant(world), world.pod("p")
    leader, standby = leader_and_standby(world, peers(world, tmp_path, lease="8s"))
    world.waits(pod)
    assert ask(standby, ann, why(pod)).json()["state"] == "waiting"
    assert f"{world.namespace}:autogen" in standby.command("apps")
    world.expect_exit(leader)
    leader.process.send_signal(ending)
    assert ask(standby, ann, why(pod)).json()["why"]["blockers"][0]["reason"] == "the cluster has no nodes"

    wait_for("the standby to lead", lambda: "read the cluster" in standby.log())
    successor = world.start(peers(world, tmp_path))
    assert ask(successor, ann, "/v1/apps").json()["items"][0]["waiting"] == 1


def test_a_standby_passes_a_stream_on(world: World, tmp_path: Path) -> None:
    world.node("n")
    _, standby = leader_and_standby(world, peers(world, tmp_path))
    connection = http.client.HTTPConnection("127.0.0.1", standby.port, timeout=PATIENCE_SECONDS)
    headers = {"Authorization": f"Bearer {world.plane.tokens['admin']}", "Accept": "text/event-stream"}
    connection.request("GET", "/v1/decisions", headers=headers)
    stream = connection.getresponse()
    assert stream.headers["Content-Type"] == "text/event-stream"
    world.pod("p")
    data = next(line for line in stream if line.startswith(b"data: "))
    connection.close()
    assert json.loads(data.removeprefix(b"data: "))["app"] == f"{world.namespace}:autogen"


def test_the_leader_takes_only_a_replicas_word_for_who_is_calling(world: World, tmp_path: Path) -> None:
    ann = tenant(world)
    grant(world, "ann", "list", "pods", None)
    leader = world.start(peers(world, tmp_path))
    standby_config = peers(world, tmp_path, audience="vault")
    wait_for("a leader", lambda: "read the cluster" in leader.log())
    annotations = world.api.get(LEASE)["metadata"]["annotations"]
    pem = f"-----BEGIN CERTIFICATE-----\n{annotations['allotter.dev/peer-certificate']}\n-----END CERTIFICATE-----\n"
    tls = ssl.create_default_context(cadata=pem)
    tls.check_hostname = False

    def status(token: str) -> int:
        connection = http.client.HTTPSConnection(annotations["allotter.dev/peer-address"], context=tls)
        caller = "eyJrZXlyaW5nIjp7InVzZXIiOiJ4In19"  # {"keyring":{"user":"x"}}
        connection.request("GET", "/v1/apps", headers={"Authorization": f"Bearer {token}", "Allotter-Caller": caller})
        try:
            return connection.getresponse().status
        finally:
            connection.close()

    assert status((tmp_path / "token-for-allotter").read_text()) == HTTPStatus.OK
    for token in (token_of(world, "ann", "allotter"), (leader.directory / "data/admin.token").read_text().strip()):
        assert status(token) == HTTPStatus.BAD_GATEWAY

    refusal = ask(world.start(standby_config), ann, "/v1/apps")
    assert (refusal.status, "kubernetes.peers.token_file" in refusal.text) == (HTTPStatus.BAD_GATEWAY, True)


def test_a_standby_without_peers_says_what_is_missing(world: World) -> None:
    ann = tenant(world)
    _, standby = leader_and_standby(world, "")
    refusal = ask(standby, ann, "/v1/apps")
    assert (refusal.status, "set `kubernetes.peers`" in refusal.text) == (HTTPStatus.SERVICE_UNAVAILABLE, True)


def test_the_command_sends_a_kubeconfigs_token_only_where_it_is_told_to(world: World, tmp_path: Path) -> None:
    ann, pod, allotter = tenant(world), world.pod("p"), world.start()
    world.waits(pod)
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": ann}})
    (tmp_path / "token").write_text(ann)

    def plugin(script: str) -> Json:
        return {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}}

    users = {
        "static": {"token": ann},
        "file": {"tokenFile": str(tmp_path / "token")},
        "plugin": plugin(f"echo '{credential}'"),
        "failing": plugin(f"echo '{credential}'; exit 3"),
        "bare": {},
    }
    kubeconfig = {
        "current-context": "plugin",
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{world.plane.port}"}}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in users],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    server, question = f"localhost:{allotter.port}", ("why", f"{world.namespace}/p")

    def said(*options: str, **variables: str) -> str:
        done = run(*question, *options, KUBECONFIG=str(tmp_path / "kubeconfig"), **variables)
        assert ann not in done.stderr
        return " ".join((done.stdout + done.stderr).replace("│", " ").split())

    for context in ("static", "file", "plugin"):
        assert "is waiting" in said("--server", server, "--kube-context", context)
    assert "is waiting" in said(ALLOTTER_SERVER=server, ALLOTTER_KUBE_CONTEXT="plugin")
    assert "is waiting" in said(ALLOTTER_SERVER=server, ALLOTTER_TOKEN=ann)
    assert run("token", "kubeconfig", KUBECONFIG=str(tmp_path / "kubeconfig")).stdout == f"{ann}\n"

    assert "no token for" in said("--server", server)
    assert "no token for" in said("--server", server, ALLOTTER_KUBE_CONTEXT="plugin")
    assert "no token for" in said("--server", server, ALLOTTER_SERVER="localhost:1", ALLOTTER_KUBE_CONTEXT="plugin")
    assert "only to a server that you name" in said("--kube-context", "plugin")
    assert "its exec plugin has failed" in said("--server", server, "--kube-context", "failing")
    assert "has no bearer token" in said("--server", server, "--kube-context", "bare")
    assert "the context `lost`" in said("--server", server, "--kube-context", "lost")
    assert "kubectl create token" in said(ALLOTTER_SERVER=server, ALLOTTER_TOKEN="expired")


def test_the_chart_lets_the_named_groups_forward_a_port(world: World) -> None:
    alice, forward = world.plane.client("alice"), {"subresource": "portforward", "namespace": "allotter"}
    assert not allowed(alice, "create", "pods", **forward)
    manifests = render(world.plane, "--set=api.portForwardGroups={team-a}")
    for kind in ("Role", "RoleBinding"):
        world.create(manifests[f"{kind}/allotter-port-forward"])
    wait_for("the role to take effect", lambda: allowed(alice, "create", "pods", **forward))
    assert allowed(alice, "get", "services", name="allotter", namespace="allotter")
    assert not allowed(alice, "create", "pods", subresource="exec", namespace="allotter")
