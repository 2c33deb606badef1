"""A throw-away control plane, a client for it, and Allotter running against it. Standard library only."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

HERE = Path(__file__).resolve().parent
CHART = HERE.parent.parent / "config" / "helm" / "allotter"
PATIENCE_SECONDS = float(os.environ.get("ALLOTTER_TEST_PATIENCE", "60"))
START_SECONDS_MAX = 900  # The first start may install the control plane.
POLL_SECONDS = 0.05
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = PATIENCE_SECONDS) -> T:
    """The first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(POLL_SECONDS)
    return value


class ApiError(Exception):
    def __init__(self, call: str, status: int, body: str) -> None:
        super().__init__(f"{call}: {status} {body}")
        self.status = status
        self.body = body


class Client:
    """REST calls as one user, on a kept-alive connection for each thread."""

    def __init__(self, port: int, tls: ssl.SSLContext, token: str, headers: Mapping[str, str] | None = None) -> None:
        self.port, self.tls, self.token = port, tls, token
        self.headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        self.local = threading.local()

    def send(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> bytes:
        # Compact, as kubectl sends it: the API server refuses any JSON patch of a claim whose `parameters` had spaces.
        data = body if body is None or isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
        headers = {**self.headers, "Content-Type": content_type}
        reused = hasattr(self.local, "connection")
        if not reused:
            self.local.connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, context=self.tls, timeout=PATIENCE_SECONDS
            )
        connection: http.client.HTTPSConnection = self.local.connection
        try:
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            answer = response.read()
        except OSError as error:
            connection.close()
            del self.local.connection
            # The server closes idle connections, and all of them when it restarts.
            if reused and not isinstance(error, TimeoutError):
                return self.send(method, path, body, content_type)
            raise
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise ApiError(f"{method} {path}", response.status, answer.decode())
        return answer

    def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Json:
        answer: Json = json.loads(self.send(method, path, body, content_type))
        return answer

    def get(self, path: str) -> Json:
        return self.call("GET", path)

    def items(self, path: str) -> list[Json]:
        return list(self.get(path)["items"])

    def post(self, path: str, body: Json) -> Json:
        return self.call("POST", path, body)

    def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> Json:
        return self.call("PATCH", path, body, content_type)

    def delete(self, path: str) -> None:
        """Deletes an object or a collection at once, as there is no kubelet to end a grace period."""
        try:
            self.send("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != http.HTTPStatus.NOT_FOUND:
                raise

    def create(self, thing: Json) -> Json:
        """Creates an object from its `apiVersion`, `kind` and `metadata.namespace`."""
        return self.post(collection_of(thing), thing)

    def create_namespace(self, name: str, **metadata: object) -> None:
        self.post("/api/v1/namespaces", {"metadata": {"name": name, **metadata}})
        try:
            self.post(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
        except ApiError as error:
            if error.status != http.HTTPStatus.CONFLICT:  # A controller manager was quicker.
                raise


def collection_of(thing: Json) -> str:
    version, kind = thing["apiVersion"], thing["kind"].lower()
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    namespace = thing["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"


def path_of(thing: Json) -> str:
    return f"{collection_of(thing)}/{thing['metadata']['name']}"


class ControlPlane:
    """A running etcd and API server. `admin` is exempt from RBAC and rate limits."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.port = int((directory / "url").read_text().rsplit(":", 1)[1])
        self.tls = ssl.create_default_context(cafile=directory / "ca.crt")
        rows = (line.split(",") for line in (directory / "tokens.csv").read_text().splitlines())
        self.tokens = {row[2]: row[0] for row in rows}
        self.admin = self.client("admin")

    def client(self, user: str) -> Client:
        return Client(self.port, self.tls, self.tokens[user])

    def tool(self, name: str, *arguments: str, stdin: str | None = None) -> str:
        command = [f"{self.directory}/{name}", f"--kubeconfig={self.directory}/kubeconfig", *arguments]
        environment = {**os.environ, "KUBECACHEDIR": f"{self.directory}/cache"}
        done = subprocess.run(
            command, input=stdin, env=environment, capture_output=True, text=True, timeout=START_SECONDS_MAX
        )
        if done.returncode:
            raise RuntimeError(f"{name} {' '.join(arguments)}: {done.stderr}")
        return done.stdout

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return self.tool("kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments: str) -> str:
        return self.tool("helm", *arguments)

    def pid(self, program: str) -> int:
        return int((self.directory / f"{program}.pid").read_text().split()[0])

    def restart_api_server(self) -> None:
        script("restart", self.directory)

    def install(self, *options: str) -> None:
        """Installs or upgrades the chart as the manual does. `options` go to Helm."""
        if not self.admin.items("/api/v1/namespaces?fieldSelector=metadata.name%3Dallotter"):
            self.admin.create_namespace("allotter", labels={"pod-security.kubernetes.io/enforce": "restricted"})
        self.helm("upgrade", "--install", "allotter", str(CHART), "--namespace=allotter", *options)
        account = acting_as(self, "system:serviceaccount:allotter:allotter")
        wait_for("the role to take effect", lambda: allowed(account, "list", "pods"))


def acting_as(plane: ControlPlane, user: str) -> Client:
    return Client(plane.port, plane.tls, plane.tokens["admin"], {"Impersonate-User": user})


def allowed(client: Client, verb: str, resource: str, **attributes: str) -> bool:
    spec = {"resourceAttributes": {"verb": verb, "resource": resource, **attributes}}
    review = client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
    return bool(review["status"]["allowed"])


def script(action: str, directory: Path, *flags: str, api_server: Sequence[str] = ()) -> None:
    command = [str(HERE / "control-plane.sh"), action, str(directory), *flags]
    environment = {**os.environ, "APISERVER_ARGS": " ".join([os.environ.get("APISERVER_ARGS", ""), *api_server])}
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL, timeout=START_SECONDS_MAX)


@contextmanager
def control_plane(*flags: str, api_server: Sequence[str] = (), bare: bool = False) -> Iterator[ControlPlane]:
    """A new control plane with the chart installed, unless `bare`. `flags` are those of control-plane.sh."""
    with tempfile.TemporaryDirectory(prefix="allotter-control-plane-") as name:
        directory = Path(name)
        try:
            script("up", directory, "--no-node-taint", *flags, api_server=api_server)
            plane = ControlPlane(directory)
            if not bare:
                plane.install()
            yield plane
        finally:
            script("down", directory)


def imported(source: str, name: str = "queues.yaml") -> str:
    """The configuration that `allotter config import` makes of another scheduler's file."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / name
        file.write_text(source)
        command = [os.environ["ALLOTTER_BINARY"], "config", "import", "--accept-loss", str(file)]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


class Allotter:
    """`allotter serve --kubernetes` as the chart's service account, from the binary that ALLOTTER_BINARY names.

    Leaving a `with` block stops it. It may not yet lead, or have listed anything, when this returns.
    """

    def __init__(
        self,
        plane: ControlPlane,
        config: str = "",
        flags: Sequence[str] = (),
        kubeconfig: Path | None = None,
        volume_of: "Allotter | None" = None,
    ) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="allotter-", dir=plane.directory))
        if volume_of:
            (volume_of.directory / "data").rename(self.directory / "data")
        self.config = self.directory / "config" / "allotter.toml"
        self.config.parent.mkdir()
        self.config.symlink_to("..data/allotter.toml")
        self.configure(config)
        self.port = free_port()
        command = [str(Path(os.environ["ALLOTTER_BINARY"]).resolve()), "serve", "--kubernetes", *flags]
        command += ["--config", str(self.config), "--listen", f"127.0.0.1:{self.port}"]
        command += ["--data-dir", str(self.directory / "data")]
        environment = {
            "KUBECONFIG": str(kubeconfig or plane.directory / "kubeconfig-scheduler"),
            "HOME": str(self.directory),
            "NO_COLOR": "1",
            **{name: os.environ[name] for name in ("PATH", "RUST_LOG", "RUST_BACKTRACE") if name in os.environ},
        }
        with (self.directory / "log").open("wb") as log:
            self.process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def configure(self, config: str) -> None:
        """Replaces the file as a kubelet updates a mounted ConfigMap: by swapping a link to its directory."""
        mount = self.config.parent
        version = Path(tempfile.mkdtemp(prefix="..", dir=mount))
        (version / self.config.name).write_text(config)
        (mount / "..data_tmp").symlink_to(version.name)
        (mount / "..data_tmp").replace(mount / "..data")

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def command(self, *arguments: str) -> str:
        """Runs a client command as `kubectl exec` would in the shipped pod."""
        environment = {"ALLOTTER_DATA_DIR": str(self.directory / "data"), "HOME": str(self.directory)}
        command = [os.environ["ALLOTTER_BINARY"], *arguments]
        return subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE_SECONDS)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"allotter exited with {self.process.returncode}:\n{self.log()}")

    def healthy(self, port: int | None = None) -> bool:
        self.check_alive()
        connection = http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == http.HTTPStatus.OK
        except ConnectionError:
            return False
        finally:
            connection.close()

    def stop(self) -> int:
        """Sends SIGTERM, which releases the Lease, and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> "Allotter":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def node(
    name: str,
    cpu: str = "4",
    memory: str = "16Gi",
    labels: Mapping[str, str] | None = None,
    resources: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    """A ready node. Other keywords, such as `taints`, go in its spec."""
    room = {"cpu": cpu, "memory": memory, "pods": "110", **(resources or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, "kubernetes.io/os": "linux", **(labels or {})}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def container(name: str = "main", requests: Mapping[str, str] | None = None, **fields: object) -> Json:
    # The API server wants a limit equal to the request for whatever cannot be overcommitted.
    limits = {key: value for key, value in (requests or {}).items() if "/" in key or key.startswith("hugepages-")}
    return {"name": name, "image": "pause", "resources": {"requests": dict(requests or {}), "limits": limits}, **fields}


def pod(
    name: str,
    cpu: str = "100m",
    memory: str = "64Mi",
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    resources: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    """A pod for Allotter. Other keywords, such as `nodeName`, `schedulerName` or `containers`, go in its spec."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": "allotter",
            "automountServiceAccountToken": False,
            "containers": [container(requests={"cpu": cpu, "memory": memory, **(resources or {})})],
            **spec,
        },
    }


def condition(of: Json, kind: str = "PodScheduled") -> Json:
    """A pod's condition of that type, or nothing."""
    return next((each for each in of.get("status", {}).get("conditions", []) if each["type"] == kind), {})
