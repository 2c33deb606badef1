"""One table: every kind of quota, by every kind of resource, by every way in.

Each quota allows two units, and its queue asks for three tasks of one unit each.
"""

import json
import os
import pwd
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pytest

import cluster
from cluster import PATIENCE_SECONDS, Json, condition, wait_for
from world import OURS, World, in_queue, user_info

ASKED, ALLOWED = 3, 2
CAPACITY = 40  # In units, so that 5% is two of them.
USER = pwd.getpwuid(os.getuid()).pw_name  # A command runs under its submitter's account.
GROUP = "ml"


@dataclass(frozen=True)
class Resource:
    name: str
    in_pods: str
    in_yunikorn: str
    in_yarn: str | None = None
    kind: str | None = None  # To declare it as.
    suffix: str = ""
    unit: int = 1

    def amount(self, units: int) -> str:
        return f"{units * self.unit}{self.suffix}"

    def request(self, name: str) -> dict[str, str]:
        return {} if self.name == "slots" else {name: self.amount(1)}


RESOURCES = [
    Resource("cpu", "cpu", "vcore", "vcores"),
    Resource("memory", "memory", "memory", "memory-mb", suffix="Gi"),
    Resource("slots", "pods", "pods"),
    Resource("gpu", "nvidia.com/gpu", "nvidia.com/gpu", "yarn.io/gpu"),
    Resource("gpu", "amd.com/gpu", "nvidia.com/gpu"),
    Resource("gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpu"),
    Resource("amd.com/gpu", "amd.com/gpu", "amd.com/gpu", kind="count"),
    Resource("ephemeral-storage", "ephemeral-storage", "ephemeral-storage", kind="bytes", suffix="Gi"),
    Resource("hugepages-2Mi", "hugepages-2Mi", "hugepages-2Mi", kind="bytes", suffix="Mi", unit=2),
    Resource("example.com/fpga", "example.com/fpga", "example.com/fpga", "example.com/fpga", kind="count"),
]

# By the leaf that each is tried in. TWO stands for two units of the resource, and PART for 5% of it.
QUOTAS = {
    "max": "max = TWO",
    "percent": "max = PART",
    "parent.leaf": "",
    "template.created": "",
    "user": f'limits = [{{ users = ["{USER}"], max = TWO }}]',
    "each-user": 'limits = [{ users = ["*"], max = TWO }]',
    "group": f'limits = [{{ groups = ["{GROUP}"], max = TWO }}]',
    "each-group": 'limits = [{ groups = ["*"], max = TWO }]',
}
# `rival` goes first, except for what `guaranteed` is owed.
OTHER_QUEUES = {
    "guaranteed": "guaranteed = TWO",
    "rival": "priority = 1",
    "parent": "max = TWO",
    "template": "template = { max = TWO }",
    "open": "",
}

YUNIKORN_FILE = """
partitions:
- name: default
  placementrules: [{name: provided, create: true}]
  queues:
  - name: root
    submitacl: '*'
    queues:
    - {name: guaranteed, resources: {guaranteed: TWO}}
    - {name: rival, properties: {priority.offset: '1'}}
    - {name: max, resources: {max: TWO}}
    - {name: parent, resources: {max: TWO}, queues: [{name: leaf}]}
    - {name: template, parent: true, childtemplate: {resources: {max: TWO}}}
    - {name: user, limits: [{users: [USER], maxresources: TWO}]}
    - {name: each-user, limits: [{users: ['*'], maxresources: TWO}]}
    - {name: group, limits: [{groups: [ml], maxresources: TWO}]}
    - {name: each-group, limits: [{groups: ['*'], maxresources: TWO}]}
    - {name: open}
"""

YARN_FILE = """<allocations>
<queue name="max"><maxResources>TWO</maxResources></queue>
<queue name="percent"><maxResources>PART</maxResources></queue>
<queue name="parent"><maxResources>TWO</maxResources><queue name="leaf"/></queue>
<queue name="template" type="parent"><maxChildResources>TWO</maxChildResources></queue>
<queue name="open"/>
</allocations>"""


def own_file(resource: Resource) -> str:
    text = '[[partition]]\nplacement = [{ rule = "named", create = true }]\n'
    if resource.kind:
        text += f'[resources."{resource.name}"]\nkind = "{resource.kind}"\n'
    for leaf, keys in (QUOTAS | OTHER_QUEUES).items():
        if leaf != "template.created":
            text += f'[[queue]]\nname = "{leaf}"\n{keys}\n'
    for word, amount in (("TWO", resource.amount(ALLOWED)), ("PART", "5%")):
        text = text.replace(word, f'{{ "{resource.name}" = "{amount}" }}')
    return text


def yunikorn_file(resource: Resource) -> str:
    two = json.dumps({resource.in_yunikorn: resource.amount(ALLOWED)})
    return cluster.imported(YUNIKORN_FILE.replace("TWO", two).replace("USER", USER))


def yarn_file(resource: Resource) -> str:
    two = {"vcores": "1000", "memory-mb": "1000000", resource.in_yarn: "2048" if resource.name == "memory" else "2"}
    part = {"vcores": "100%", "memory-mb": "100%", resource.in_yarn: "5%"}
    text = YARN_FILE
    for word, amounts in (("TWO", two), ("PART", part)):
        text = text.replace(word, ", ".join(f"{name}={amount}" for name, amount in amounts.items()))
    return cluster.imported(text, "fair-scheduler.xml")


class Way(Protocol):
    def add_node(self, name: str, units: int) -> None: ...

    def submit(self, leaf: str) -> None: ...

    def started(self, leaf: str) -> int:
        """How many of the leaf's tasks run, once the others wait."""


class Pods:
    def __init__(self, world: World, config: str, resource: Resource) -> None:
        self.world, self.resource = world, resource
        self.pods: dict[str, list[Json]] = {}
        world.start(config)

    def add_node(self, name: str, units: int) -> None:
        self.world.node(name, "64", resources={self.resource.in_pods: self.resource.amount(units)})
        self.world.catch_up()

    def submit(self, leaf: str, **options: str) -> None:
        marks: Json = {"labels": in_queue(leaf, leaf), "annotations": user_info(USER, GROUP)}
        asked = self.resource.request(self.resource.in_pods)
        self.pods[leaf] = [self.world.pod(f"{leaf}-{n}", resources=asked, **marks, **options) for n in range(ASKED)]

    def started(self, leaf: str) -> int:
        self.world.catch_up()
        # Only these two leaves run out of nodes. An autoscaler must buy none for the others.
        held = ("Unschedulable",) if leaf in ("guaranteed", "rival") else ("QuotaExceeded",)

        def is_judged(pod: Json) -> bool:
            return bool(self.world.node_of(pod)) or condition(self.world.now(pod)).get("reason") in held

        wait_for(f"the pods of {leaf} to be judged", lambda: all(map(is_judged, self.pods[leaf])))
        return sum(bool(self.world.node_of(pod)) for pod in self.pods[leaf])


class Http:
    """A server of its own, as a resource manager uses it."""

    def __init__(self, stack: ExitStack, home: Path, config: str, resource: Resource) -> None:
        self.stack, self.home, self.resource = stack, home, resource
        self.url = f"http://127.0.0.1:{cluster.free_port()}"
        (home / "allotter.toml").write_text(config)
        self.spawn("serve", "--no-local-node", "--config=allotter.toml", "--data-dir=data", f"--listen={self.url[7:]}")
        wait_for("the server", lambda: "listening on" in (home / "log").read_text())
        self.admin = (home / "data" / "admin.token").read_text().strip()
        # Only an admin's token may name the server's own account.
        self.user = self.call("POST /v1/tokens", {"user": USER, "groups": [GROUP], "admin": True})["token"]

    def spawn(self, *arguments: str, token: str | None = None) -> "subprocess.Popen[bytes]":
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        environment |= {"ALLOTTER_SERVER": self.url, "ALLOTTER_TOKEN": token} if token else {}
        command = [str(Path(os.environ["ALLOTTER_BINARY"]).resolve()), *arguments]
        with (self.home / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.home, env=environment, stdout=log, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def call(self, call: str, body: object = None, token: str | None = None) -> Json:
        method, path = call.split()
        headers = {"Authorization": f"Bearer {token or self.admin}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.url + path, data, headers, method=method)) as response:
            answer: Json = json.load(response)
            return answer

    def capacity(self, units: int) -> dict[str, str]:
        return {"cpu": "64", "memory": "64Gi", self.resource.name: self.resource.amount(units)}

    def add_node(self, name: str, units: int) -> None:
        self.call("POST /v1/nodes", [{"name": name, "resources": self.capacity(units)}])

    def submit(self, leaf: str) -> None:
        tasks = [{"count": ASKED, "resources": self.resource.request(self.resource.name)}]
        self.call("POST /v1/apps", [{"name": leaf, "queue": leaf, "tasks": tasks}], self.user)

    def started(self, leaf: str) -> int:
        return int(self.call(f"GET /v1/apps/{leaf}")["running"])


class Commands(Http):
    """The same server, with `allotter agent` and `allotter run`."""

    def add_node(self, name: str, units: int) -> None:
        offers = [f"--resource={resource}={amount}" for resource, amount in self.capacity(units).items()]
        token = self.call("POST /v1/tokens", {"agent": name})["token"]
        self.spawn("agent", f"--name={name}", f"--data-dir=agent-{name}", *offers, token=token)
        self.stack.callback(self.cancel_all)
        wait_for("the node", lambda: any(node["name"] == name for node in self.call("GET /v1/nodes")["items"]))

    def submit(self, leaf: str) -> None:
        for number in range(ASKED):
            run = ["run", "-d", f"--name={leaf}-{number}", f"--queue={leaf}", "--profile=unit", "sleep", "300"]
            assert self.spawn(*run, token=self.user).wait(PATIENCE_SECONDS) == 0

    def started(self, leaf: str) -> int:
        return sum(Http.started(self, f"{leaf}-{number}") for number in range(ASKED))

    def cancel_all(self) -> None:
        """Commands outlive their agent."""
        for app in self.call("GET /v1/apps")["items"]:
            self.call(f"DELETE /v1/apps/{app['name']}")
        wait_for("the commands to end", lambda: not any(app["running"] for app in self.call("GET /v1/apps")["items"]))


@contextmanager
def way_in(name: str, resource: Resource, request: pytest.FixtureRequest) -> Iterator[Way]:
    home = request.getfixturevalue("tmp_path")
    with ExitStack() as stack:
        if name == "http":
            yield Http(stack, home, own_file(resource), resource)
        elif name == "command":
            amounts = {"cpu": "100m"} | resource.request(resource.name)
            profile = "[profiles.unit]\n" + "".join(f'"{key}" = "{amount}"\n' for key, amount in amounts.items())
            yield Commands(stack, home, own_file(resource) + profile, resource)
        else:
            file = {"pod": own_file, "yunikorn": yunikorn_file, "yarn": yarn_file}[name]
            yield Pods(request.getfixturevalue("world"), file(resource), resource)


def cases() -> Iterator[object]:
    for way in ("http", "command", "pod", "yunikorn", "yarn"):
        for resource in RESOURCES:
            only_pods = resource.name == "gpu" and resource.in_pods != "nvidia.com/gpu"
            can_name_it = {"http": not only_pods, "command": not only_pods, "yarn": resource.in_yarn}
            if can_name_it.get(way, True):
                yield pytest.param(way, resource, id=f"{way}-{resource.name}-as-{resource.in_pods}")


@pytest.mark.parametrize(("name", "resource"), list(cases()))
def test_every_quota_binds(name: str, resource: Resource, request: pytest.FixtureRequest) -> None:
    # YuniKorn has no percentages, and YARN's Fair Scheduler bounds no user's resources.
    lacks = {"yunikorn": ("percent",), "yarn": ("user", "each-user", "group", "each-group")}.get(name, ())
    leaves = [leaf for leaf in QUOTAS if leaf not in lacks]
    expected = dict.fromkeys(leaves, ALLOWED) | {"open": ASKED}
    with way_in(name, resource, request) as way:
        if name != "yarn":  # It has no priorities among queues, by which a guarantee shows here.
            way.submit("rival")
            way.submit("guaranteed")
            assert way.started("guaranteed") == 0
        way.add_node("small", ASKED)
        if name != "yarn":
            with suppress(TimeoutError):
                wait_for("the node to fill", lambda: way.started("guaranteed") + way.started("rival") == ASKED)
            assert (way.started("guaranteed"), way.started("rival")) == (ALLOWED, ASKED - ALLOWED)
        way.add_node("large", CAPACITY - ASKED)
        for leaf in expected:
            way.submit(leaf)
        wait_for("the queue with no quota to start", lambda: way.started("open") == ASKED)
        assert {leaf: way.started(leaf) for leaf in expected} == expected
        if isinstance(way, Pods) and name == "pod":
            for number, key in enumerate(sorted({resource.name, resource.in_pods})):
                quota = {OURS + "namespace.quota": json.dumps({key: resource.amount(ALLOWED)})}
                way.submit("open", namespace=way.world.other_namespace(str(number), annotations=quota))
                assert way.started("open") == ALLOWED, f"a namespace's quota of {key}"
