"""The console of a server for Kubernetes, as a tenant has it. A stand-in plays the API server."""

import json
import os
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Page, expect

from rig import Server, serving

TOKEN = "the-token-of-ann"


def pod(namespace: str, **spec: str) -> dict[str, Any]:
    container = {"name": "main", "resources": {"requests": {"cpu": "3"}}}
    metadata = {"name": "p", "namespace": namespace, "uid": namespace}
    return {"metadata": metadata, "spec": {"schedulerName": "allotter", "containers": [container], **spec}}


def with_quota(name: str, cpu: str) -> dict[str, Any]:
    return {"metadata": {"name": name, "annotations": {"allotter.dev/namespace.quota": json.dumps({"cpu": cpu})}}}


OBJECTS = {
    "/api/v1/namespaces": [with_quota("own", "5"), with_quota("secret", "3")],
    "/api/v1/nodes": [{"metadata": {"name": "n"}, "status": {"allocatable": {"cpu": "4", "pods": "9"}}}],
    "/api/v1/pods": [pod("secret", nodeName="n"), pod("own")],
}


class ApiServer(BaseHTTPRequestHandler):
    """Ann may list the pods of `own`, and nothing else. Nothing ever changes."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if "watch=true" in query:
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.rfile.read()
        else:
            self.answer({"metadata": {"resourceVersion": "1"}, "items": OBJECTS.get(path, [])})

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if review["kind"] == "TokenReview":
            status = {"authenticated": review["spec"]["token"] == TOKEN, "user": {"username": "ann"}}
        else:
            status = {"allowed": review["spec"]["resourceAttributes"].get("namespace") == "own"}
        self.answer({**review, "status": status})

    def answer(self, body: object) -> None:
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    with ThreadingHTTPServer(("127.0.0.1", 0), ApiServer) as cluster:
        threading.Thread(target=cluster.serve_forever, daemon=True).start()
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{cluster.server_port}"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        binary, file = os.environ["ALLOTTER_BINARY"], str(tmp_path / "kubeconfig")
        with serving(binary, "", "--kubernetes", "--dry-run", KUBECONFIG=file) as started:
            yield started
        cluster.shutdown()


def test_a_tenant_signs_in_and_sees_only_their_namespace(visitor: Page, tolerated: list[str]) -> None:
    tolerated += ["401", "403"]
    page = visitor
    page.goto("/")
    page.get_by_label("Token").fill("another-token")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("You see the namespaces whose pods you may list.")).to_be_visible()

    for address, shown in [
        ("", "own:autogen"),
        ("apps", "own:autogen"),
        ("apps/own:autogen", "work of other namespaces or schedulers: 1 pod with cpu 3"),
        ("queues", "own"),
        ("usage", "Not allowed"),
        ("nodes", "may not list the cluster's nodes"),
    ]:
        page.goto(f"/#/{address}")
        expect(page.get_by_role("main")).to_contain_text(shown)
        assert "secret" not in page.content()


def test_a_namespace_at_its_quota_is_marked_only_for_those_who_see_it(server: Server, page: Page) -> None:
    page.goto("/#/queues")
    expect(page.locator("p.reached")).to_have_text("Reached: namespace secret: cpu 3 of 3")
    rows = server.call("GET /v1/console/queues", token=TOKEN)["rows"]
    assert [(row["queue"]["name"], row["reached"], row["limited_below"]) for row in rows] == [
        ("root", [], 0),
        ("root.own", [], 0),
    ]
