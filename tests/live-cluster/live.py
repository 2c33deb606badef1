"""One test's share of the live cluster, where kubelets run the pods and Helm has installed Allotter from its image."""

import subprocess
from http import HTTPStatus

import cluster
from cluster import PATIENCE_SECONDS, ApiError, Json, condition, wait_for
from world import World, name_of

LEASE = "/apis/coordination.k8s.io/v1/namespaces/allotter/leases"
RBAC = "rbac.authorization.k8s.io"
IMAGE = "localhost/base:test"
# A node offers 2 cpu. One pod of this size fits there and two do not, wherever the replicas are.
WHOLE_NODE = "1200m"


class Live(World):
    def install(self, *options: str) -> None:
        """Installs or upgrades the release, and waits until a replica leads. `options` go to Helm."""
        self.plane.install("--set=image.tag=test,resources.requests.cpu=100m", "--reset-values", *options)
        self.await_rollout()

    def await_rollout(self) -> None:
        timeout = f"--timeout={2 * PATIENCE_SECONDS:g}s"
        self.plane.kubectl("rollout", "status", "--namespace=allotter", "deployment/allotter", timeout)
        wait_for("a replica to lead", self.leader)

    def replica_pods(self) -> list[Json]:
        return self.pods("app.kubernetes.io/name=allotter", "allotter")

    def lease_holder(self) -> str:
        return next((lease["spec"].get("holderIdentity", "") for lease in self.api.items(LEASE)), "")

    def leader(self) -> Json | None:
        holder = self.lease_holder()
        return next((pod for pod in self.replica_pods() if holder.startswith(name_of(pod))), None)

    def command(self, *arguments: str) -> str:
        """Runs a client command as the manual does."""
        return self.plane.kubectl("exec", "--namespace=allotter", "deployment/allotter", "--", "allotter", *arguments)

    def kill_leader(self) -> None:
        """Sends SIGKILL to the leader, which thus saves nothing and keeps the Lease, and waits for the next."""
        holder, pod = self.lease_holder(), wait_for("a replica to lead", self.leader)
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        runtime = self.plane.directory / pod["spec"]["nodeName"] / "run/containerd/containerd.sock"
        command = ["ctr", f"--address={runtime}", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container]
        subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
        wait_for("another leader", lambda: self.lease_holder() not in ("", holder))

    def grant(self, verbs: list[str], groups: list[str], resources: list[str]) -> None:
        """Gives the namespace's default service account those rights there."""
        self.make_here(
            f"{RBAC}/v1", "Role", "granted", rules=[{"verbs": verbs, "apiGroups": groups, "resources": resources}]
        )
        role = {"apiGroup": RBAC, "kind": "Role", "name": "granted"}
        account = {"kind": "ServiceAccount", "name": "default", "namespace": self.namespace}
        self.make_here(f"{RBAC}/v1", "RoleBinding", "granted", roleRef=role, subjects=[account])

    def execute(self, pod: Json, *command: str) -> str:
        return self.plane.kubectl("exec", f"--namespace={pod['metadata']['namespace']}", name_of(pod), "--", *command)

    def log(self, pod: Json) -> str:
        """Nothing, if the pod has not started or has gone."""
        try:
            return self.api.send("GET", cluster.path_of(pod) + "/log").decode()
        except ApiError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
            return ""

    def pods(self, label: str = "", namespace: str = "") -> list[Json]:
        items = self.api.items(f"/api/v1/namespaces/{namespace or self.namespace}/pods?labelSelector={label}")
        return [{"apiVersion": "v1", "kind": "Pod", **item} for item in items]

    def await_pods(self, label: str, count: int, phase: str, seconds: float = PATIENCE_SECONDS) -> list[Json]:
        def found() -> list[Json] | None:
            pods = [pod for pod in self.pods(label) if pod["status"]["phase"] == phase]
            return pods if len(pods) == count else None

        return wait_for(f"{count} pods with {label} to be {phase}", found, seconds)

    def report(self) -> None:
        """Prints what pytest shows if the test has failed."""
        print(self.plane.kubectl("get", "pods", "--all-namespaces", "--output=wide"))
        print(self.plane.kubectl("get", "events", f"--namespace={self.namespace}"))
        for pod in [*self.pods(), *self.replica_pods()]:
            print(f"--- {name_of(pod)}\n{self.log(pod)[-6000:] or condition(pod)}")

    def close(self) -> None:
        for path in reversed(self.made):
            self.api.delete(path)
        self.api.delete(f"/api/v1/namespaces/{self.namespace}/pods")
