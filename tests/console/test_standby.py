"""The console of a standby on Kubernetes, which passes reads on to the leader but has a file of its own."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

import pytest
from playwright.sync_api import Page, expect

from rig import Server, serving
from test_tenants import TOKEN, ApiServer

REPLICA_TOKEN = "the-token-of-the-replicas"
FAULTY = '[[queue]]\nnmae = "root.x"\n'


class ApiServerWithLease(ApiServer):
    """It has no pods, and lets the replicas do anything."""

    lease: ClassVar[dict[str, Any]] = {}

    def do_GET(self) -> None:
        if "/leases/" in self.path and self.lease:
            self.answer(self.lease)
        elif "/leases/" in self.path:
            self.send_response(HTTPStatus.NOT_FOUND)
            self.end_headers()
            self.wfile.write(json.dumps({"status": "Failure", "reason": "NotFound", "code": 404}).encode())
        elif "/pods?" in self.path and "watch=true" not in self.path:
            self.answer({"metadata": {"resourceVersion": "1"}, "items": []})
        else:
            super().do_GET()

    def do_POST(self) -> None:
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/leases" in self.path:
            self.lease.update(sent)
        elif sent["kind"] == "TokenReview":
            user = {TOKEN: "ann", REPLICA_TOKEN: "replica"}[sent["spec"]["token"]]
            sent["status"] = {
                "authenticated": True,
                "user": {"username": user},
                "audiences": sent["spec"].get("audiences"),
            }
        else:
            sent["status"] = {"allowed": sent["spec"].get("user") == "replica"}
        self.answer(sent)

    def do_PUT(self) -> None:
        self.do_POST()


@pytest.fixture
def replicas(tmp_path: Path) -> Iterator[tuple[Server, Server]]:
    """The leader and the standby."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ApiServerWithLease) as cluster, ExitStack() as stack:
        threading.Thread(target=cluster.serve_forever, daemon=True).start()
        stack.callback(cluster.shutdown)
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{cluster.server_port}"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        (tmp_path / "token").write_text(REPLICA_TOKEN)
        peers = f'{{ listen = "127.0.0.1:0", token_file = "{tmp_path}/token" }}'
        config = f'[kubernetes]\nlease_duration = "10m"\npeers = {peers}\n'

        def start() -> Server:
            binary, file = os.environ["ALLOTTER_BINARY"], str(tmp_path / "kubeconfig")
            replica = stack.enter_context(serving(binary, config, "--kubernetes", KUBECONFIG=file))
            # It is answered only once there is a leader.
            replica.call("GET /v1/console/context")
            return replica

        yield start(), start()


@pytest.fixture
def server(replicas: tuple[Server, Server]) -> Server:
    return replicas[1]


def test_a_standby_notes_its_own_faulty_file_and_the_leaders(replicas: tuple[Server, Server], page: Page) -> None:
    leader, standby = replicas
    notice = page.locator(".banner.config")
    (standby.folder / "config.toml").write_text(FAULTY)
    expect(notice).to_contain_text("This standby's configuration file was not applied")
    expect(notice).to_contain_text("nmae")
    (leader.folder / "config.toml").write_text(FAULTY)
    expect(notice).to_contain_text("The configuration file was not applied")
    expect(notice).to_contain_text("nmae")
    for replica in replicas:
        context = replica.call("GET /v1/console/context", token=TOKEN)
        assert (context["tenant"], context["refused_config"]) == (True, {"on_standby": False, "cause": None})
