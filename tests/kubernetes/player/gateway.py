"""Stands between one scenario's Allotter and the API server, and decides what it sees and when."""

import contextlib
import http.client
import json
import socket
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from urllib.parse import urlsplit

from cluster import PATIENCE_SECONDS, ApiError, ControlPlane, Json
from player.objects import RUN_LABEL
from proxy import Proxy, Relay, failure

# Allotter sees only its own scenario's objects of these kinds.
SEPARATED = ("pods", "nodes", "podgroups")
EXPIRED = json.dumps({"type": "ERROR", "object": failure(HTTPStatus.GONE)}).encode() + b"\n"


class Gateway(Proxy):
    """It calls as the admin, since the shipped role allows one Lease and each scenario needs its own."""

    def __init__(self, plane: ControlPlane, run: str, marker: str) -> None:
        super().__init__(plane)
        self.RequestHandlerClass = GatewayRelay
        self.run, self.marker = run, marker
        self.changed = threading.Condition()
        self.watches: dict[str, socket.socket] = {}
        self.held: set[str] = set()
        self.listing: set[str] = set()
        # The version of the marker pod that Allotter last gave a condition.
        self.marker_version = ""

    @contextlib.contextmanager
    def holding(self, kinds: set[str]) -> Iterator[Callable[[], None]]:
        """Makes the changes in the block reach Allotter together. Gives a function that waits until it has paused.

        The watches of `kinds` expire, and the lists that follow are answered when the block ends. Allotter
        decides nothing while it lists pods or nodes.
        """
        with self.changed:
            self.held, self.listing = kinds, set()
            for kind in kinds & self.watches.keys():
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self.watches.pop(kind), socket.SHUT_RDWR)
        try:
            yield lambda: self.wait_until(f"a list of {kinds}", lambda: self.listing == kinds)
        finally:
            with self.changed:
                self.held = set()
                self.changed.notify_all()

    def wait_until(self, what: str, is_so: Callable[[], bool]) -> None:
        with self.changed:
            if not self.changed.wait_for(is_so, PATIENCE_SECONDS):
                raise TimeoutError(f"waited {PATIENCE_SECONDS:g} s for {what}")


class GatewayRelay(Relay):
    server: Gateway
    disable_nagle_algorithm = True

    def relay(self) -> None:
        gateway, path = self.server, self.path
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        resource = urlsplit(path).path
        kind = resource.rsplit("/", 1)[1]
        if self.command == "GET" and kind in SEPARATED:
            path += f"{'&' if '?' in path else '?'}labelSelector={RUN_LABEL}%3D{gateway.run}"
        if "watch=true" in path:
            self.watch(kind, path)
        elif resource.endswith(f"/{gateway.marker}/status"):
            with gateway.changed:
                gateway.marker_version = body["metadata"]["resourceVersion"]
                gateway.changed.notify_all()
            self.answer(HTTPStatus.OK, b"{}")
        elif kind == "events":
            # No expectation is about Events, and they would be a third of the API server's work.
            self.answer(HTTPStatus.CREATED, json.dumps(body).encode())
        else:
            self.await_release(kind)
            self.forward(path, body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def await_release(self, kind: str) -> None:
        gateway = self.server
        with gateway.changed:
            if kind in gateway.held:
                gateway.listing.add(kind)
                gateway.changed.notify_all()
                gateway.changed.wait_for(lambda: kind not in gateway.held)

    def forward(self, path: str, body: Json | None) -> None:
        content_type = self.headers.get("Content-Type", "application/json")
        try:
            self.answer(HTTPStatus.OK, self.server.plane.admin.send(self.command, path, body, content_type))
        except ApiError as error:
            self.answer(error.status, error.body.encode())

    def watch(self, kind: str, path: str) -> None:
        gateway, plane = self.server, self.server.plane
        upstream = http.client.HTTPSConnection("127.0.0.1", plane.port, context=plane.tls)
        with contextlib.closing(upstream):
            upstream.request("GET", path, headers=plane.admin.headers)
            response = upstream.getresponse()
            if response.status != HTTPStatus.OK:
                self.answer(response.status, response.read())
                return
            with gateway.changed:
                gateway.upstreams.append(upstream.sock)
                gateway.watches[kind] = upstream.sock
                is_held = kind in gateway.held
            if is_held:
                self.answer(HTTPStatus.OK, EXPIRED)
                return
            self.stream(response)
        if kind in gateway.held:
            self.wfile.write(EXPIRED)
