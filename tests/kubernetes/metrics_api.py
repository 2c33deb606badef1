"""A stand-in for metrics-server. The API server passes calls on to it, and checks the caller's rights itself."""

import contextlib
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import Json, condition, path_of, wait_for
from world import World

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
ROOT = f"/apis/{GROUP}/{VERSION}"
KINDS = {"nodes": "NodeMetrics", "pods": "PodMetrics"}

# Gives the items of `nodes` or of `pods`.
Source = Callable[[str], list[Json]]


def item(name: str, taken: float, **fields: object) -> Json:
    """`name` is a node's, or a pod's `namespace/name`."""
    namespace, _, own = name.rpartition("/")
    metadata = {"name": own, **({"namespace": namespace} if namespace else {})}
    timestamp = datetime.fromtimestamp(taken, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"metadata": metadata, "timestamp": timestamp, "window": "1s", **fields}


class MetricsApi(ThreadingHTTPServer):
    def __init__(self, source: Source) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.source = source
        self.listed: list[str] = []

    def await_lists(self, kind: str, count: int) -> None:
        goal = self.listed.count(kind) + count
        wait_for(f"{count} more lists of {kind}", lambda: self.listed.count(kind) >= goal)


class Handler(BaseHTTPRequestHandler):
    server: MetricsApi

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        kind = path.removeprefix(f"{ROOT}/")
        answer: Json
        if path == ROOT:
            resources = [
                {"name": name, "kind": each, "namespaced": name == "pods", "verbs": ["list"]}
                for name, each in KINDS.items()
            ]
            answer = {"kind": "APIResourceList", "groupVersion": f"{GROUP}/{VERSION}", "resources": resources}
        elif kind in KINDS:
            items = self.server.source(kind)
            answer = {"apiVersion": f"{GROUP}/{VERSION}", "kind": f"{KINDS[kind]}List", "items": items}
            self.server.listed.append(kind)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        body = json.dumps(answer).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The API server may hang up.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """`MetricsApi.listed` is the log."""


@contextlib.contextmanager
def metrics_api(world: World, source: Source) -> Iterator[MetricsApi]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(world.plane.directory / "tls.crt", world.plane.directory / "tls.key")
    with MetricsApi(source) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        world.make_here("v1", "Service", "metrics", spec={"type": "ExternalName", "externalName": "127.0.0.1"})
        spec = {
            "service": {"namespace": world.namespace, "name": "metrics", "port": server.server_port},
            "group": GROUP,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": True,
        }
        service = world.make("apiregistration.k8s.io/v1", "APIService", f"{VERSION}.{GROUP}", spec=spec)
        try:
            wait_for(
                "the metrics API to be available",
                lambda: condition(world.api.get(path_of(service)), "Available").get("status") == "True",
            )
            yield server
        finally:
            world.delete(service)
            server.shutdown()
