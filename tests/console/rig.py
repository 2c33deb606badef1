"""A server of one's own on a free loopback port, and a headless Chromium."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

DEADLINE_SECONDS = 60
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    folder: Path
    url: str
    token: str

    def call(self, call: str, body: object = None, token: str | None = None) -> Any:
        """`call` is a method and a path."""
        method, path = call.split(" ")
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token or self.token}"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with DIRECT.open(request, timeout=DEADLINE_SECONDS) as answer:
            return json.load(answer)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(DEADLINE_SECONDS)


@contextmanager
def serving(binary: str, config: str, *options: str, **variables: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.toml").write_text(config)
        command = [os.path.abspath(binary), "serve", "--listen", "127.0.0.1:0", "--config", "config.toml", *options]
        environment = {"PATH": os.environ["PATH"], "HOME": name, "ALLOTTER_DATA_DIR": "data", **variables}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=environment, stderr=log)
        server = Server(process, folder, "", "")
        try:
            deadline = time.monotonic() + DEADLINE_SECONDS
            while "listening on" not in (said := (folder / "log").read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start: {said}")
                time.sleep(0.02)
            server.url, server.token = (
                (folder / "data" / file).read_text().strip() for file in ("server.url", "admin.token")
            )
            yield server
        finally:
            server.stop()


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        raise RuntimeError("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
