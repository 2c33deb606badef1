"""Kubernetes users as callers of Allotter: their tokens and rights, and their calls and commands."""

import http.client
import json
import os
import subprocess
from dataclasses import dataclass

from cluster import PATIENCE_SECONDS, Allotter, Client, Json, allowed, wait_for
from world import World

RBAC = "rbac.authorization.k8s.io"


@dataclass
class Answer:
    status: int
    text: str

    def json(self) -> Json:
        assert self.status == http.HTTPStatus.OK, f"{self.status} {self.text}"
        body: Json = json.loads(self.text)
        return body


def ask(allotter: Allotter, token: str, path: str, method: str = "GET") -> Answer:
    wait_for("the server to listen", allotter.healthy)
    connection = http.client.HTTPConnection("127.0.0.1", allotter.port, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return Answer(response.status, response.read().decode())
    finally:
        connection.close()


def run(*arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """A client command on a machine that runs no server."""
    environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "NO_COLOR": "1", **variables}
    command = [os.environ["ALLOTTER_BINARY"], *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def token_of(world: World, account: str, *audiences: str, namespace: str | None = None) -> str:
    path = f"/api/v1/namespaces/{namespace or world.namespace}/serviceaccounts/{account}/token"
    return str(world.api.post(path, {"spec": {"audiences": list(audiences)}})["status"]["token"])


def grant(world: World, account: str, verb: str, resource: str, namespace: str | None) -> Json:
    """Gives an account of the test's namespace a right there, or with `None` everywhere. Returns the binding."""
    name = f"{world.namespace}-{account}-{verb}-{resource}"
    scope, metadata = ("", {"namespace": namespace}) if namespace else ("Cluster", {})
    rule = {"apiGroups": [""], "resources": [resource], "verbs": [verb]}
    world.make(f"{RBAC}/v1", f"{scope}Role", name, metadata, rules=[rule])
    binding = world.make(
        f"{RBAC}/v1",
        f"{scope}RoleBinding",
        name,
        metadata,
        roleRef={"apiGroup": RBAC, "kind": f"{scope}Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": world.namespace}],
    )
    holder = Client(world.plane.port, world.plane.tls, token_of(world, account))
    wait_for("the right to take effect", lambda: allowed(holder, verb, resource, namespace=namespace or ""))
    return binding


def tenant(world: World, account: str = "ann", verb: str = "list") -> str:
    """The token of a new account that may read the pods of the test's namespace."""
    world.make_here("v1", "ServiceAccount", account)
    grant(world, account, verb, "pods", world.namespace)
    return token_of(world, account)
