"""Stands between Allotter and the test's API server, to record calls and to make some of them fail."""

import contextlib
import http.client
import json
import re
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import ControlPlane, Json

# Sees "METHOD path" before it is passed on. A status that it returns is the answer instead.
Hook = Callable[[str], HTTPStatus | None]


def failure(status: HTTPStatus) -> Json:
    reason = "Expired" if status == HTTPStatus.GONE else status.phrase.replace(" ", "")
    fields = {"status": "Failure", "code": status, "reason": reason, "message": "made by the test"}
    return {"apiVersion": "v1", "kind": "Status", "metadata": {}, **fields}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.plane = plane
        self.calls: list[str] = []
        self.answered: list[str] = []
        self.hook: Hook = lambda _: None
        self.page_size: int | None = None
        self.deaf = False
        self.expiries = 0
        self.upstreams: list[socket.socket] = []
        self.kubeconfig = plane.directory / f"kubeconfig-{self.server_port}"
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "allotter"}}],
        }
        self.kubeconfig.write_text(json.dumps(settings))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def seen(self, pattern: str) -> list[str]:
        return [call for call in self.calls if re.search(pattern, call)]

    def unanswered(self, pattern: str) -> int:
        return len(self.seen(pattern)) - sum(bool(re.search(pattern, call)) for call in self.answered)

    def refuse(self, pattern: str, status: HTTPStatus, times: int | None = None) -> None:
        """Answers the next `times` matching calls, or all of them, with `status`."""
        before = len(self.seen(pattern))

        def hook(call: str) -> HTTPStatus | None:
            due = times is None or len(self.seen(pattern)) - before <= times
            return status if due and re.search(pattern, call) else None

        self.hook = hook

    def expire_watches(self) -> None:
        """Ends every open watch as the API server does one that has fallen too far behind."""
        self.expiries += 1
        self.cut()
        self.deaf = False

    def cut(self) -> None:
        upstreams, self.upstreams = self.upstreams, []
        for upstream in upstreams:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(upstream, socket.SHUT_RDWR)

    def server_close(self) -> None:
        self.shutdown()
        self.cut()
        super().server_close()


class Relay(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"

    def relay(self) -> None:
        proxy, path = self.server, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = f"{self.command} {path}"
        proxy.calls.append(call)
        if status := proxy.hook(call):
            self.answer(status, json.dumps(failure(status)).encode())
            return
        if proxy.page_size:
            path = re.sub(r"\blimit=\d+", f"limit={proxy.page_size}", path)
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        headers["Authorization"] = f"Bearer {proxy.plane.tokens['test-scheduler']}"
        upstream = http.client.HTTPSConnection("127.0.0.1", proxy.plane.port, context=proxy.plane.tls)
        with contextlib.closing(upstream):
            upstream.request(self.command, path, body, headers)
            watching = "watch=true" in path
            if watching:
                proxy.upstreams.append(upstream.sock)
            response = upstream.getresponse()
            if watching and response.status == HTTPStatus.OK:
                self.stream(response)
            else:
                self.answer(response.status, response.read())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def answer(self, status: int, body: bytes) -> None:
        self.server.answered.append(f"{self.command} {self.path}")
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def stream(self, response: http.client.HTTPResponse) -> None:
        expiries = self.server.expiries
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Connection", "close")
        self.end_headers()
        with contextlib.suppress(OSError, http.client.HTTPException):
            for line in response:
                if not self.server.deaf and self.server.expiries == expiries:
                    self.wfile.write(line)
        if self.server.expiries != expiries:
            self.wfile.write(json.dumps({"type": "ERROR", "object": failure(HTTPStatus.GONE)}).encode() + b"\n")

    def handle(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):  # Either side may hang up.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """`Proxy.calls` is the log."""
