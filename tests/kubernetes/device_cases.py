"""Seeded cases for differential_devices.py: a few nodes, their devices, and one new pod with resource claims.

Many cases share a cluster. Each has drivers of its own, which its classes name before any other selector is tried.
A case knows which devices pass each selector, but not where the pod may go: kube-scheduler says that.

Left out is whatever makes kube-scheduler's answer depend on the order in which it happens to try devices.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import claims
from cases import NODES
from claims import DeviceId
from cluster import Json, node, pod
from world import expression, node_terms

NAMESPACE = "default"
RACK = "example.com/rack"
SHARED_DOMAIN = "topology.example.com"
MODELS = ["a100", "h100", "l4"]
# Each capacity by its bytes. 40G is less than 40Gi.
MEMORIES = {"16Gi": 16 << 30, "40G": 40 * 10**9, "40960Mi": 40 << 30, "80Gi": 80 << 30}
VERSIONS = ["1.9.0", "1.10.0-rc.1", "1.10.0", "2.0.0"]  # In semver's order, which is not that of text.


@dataclass(frozen=True)
class Device:
    id: DeviceId
    nodes: frozenset[str]
    reach: Json
    model: str
    index: int
    ecc: bool
    memory: str
    version: str
    numa: int | str | None

    def attributes(self) -> dict[str, Json]:
        """By their full names."""
        own: dict[str, Json] = {
            "model": {"string": self.model},
            "index": {"int": self.index},
            "ecc": {"bool": self.ecc},
            "firmware": {"version": self.version},
        }
        named = {f"{self.id.driver}/{name}": value for name, value in own.items()}
        if self.numa is not None:
            named[f"{SHARED_DOMAIN}/numa"] = {"int" if isinstance(self.numa, int) else "string": self.numa}
        return named

    def published(self) -> Json:
        implied = f"{self.id.driver}/" if self.index % 2 == 0 else ""
        attributes = {name.removeprefix(implied): value for name, value in self.attributes().items()}
        return claims.device(self.id.device, attributes, {"memory": self.memory})


@dataclass(frozen=True)
class Selector:
    text: str
    passes: Callable[[Device], bool]


@dataclass
class DeviceClass:
    name: str
    driver: str
    selectors: list[Selector]
    config: list[Json]


@dataclass
class Option:
    """A request, or one subrequest. A count of None is `All`."""

    name: str
    of_class: DeviceClass
    selectors: list[Selector]
    count: int | None

    def accepts(self, device: Device) -> bool:
        every = self.of_class.selectors + self.selectors
        return device.id.driver == self.of_class.driver and all(each.passes(device) for each in every)

    def spec(self, build: Callable[..., Json]) -> Json:
        amount = {"allocationMode": "All"} if self.count is None else {"count": self.count}
        texts = [each.text for each in self.selectors]
        return build(self.name.rpartition("/")[2], self.of_class.name, *texts, **amount)


@dataclass
class Claim:
    name: str
    requests: dict[str, list[Option]] = field(default_factory=dict)
    constraints: list[Json] = field(default_factory=list)
    config: list[Json] = field(default_factory=list)

    def published(self) -> Json:
        requests = [
            options[0].spec(claims.exactly)
            if options[0].name == name
            else claims.first_available(name, *(each.spec(claims.subrequest) for each in options))
            for name, options in self.requests.items()
        ]
        return claims.claim(self.name, NAMESPACE, *requests, constraints=self.constraints, config=self.config)


@dataclass
class Allocated:
    """A claim that has its device before the new pod comes, and perhaps a bound pod."""

    claim: Json
    device: Device
    pod: Json | None

    def node_selector(self) -> Json | None:
        reach = self.device.reach
        return claims.only_node(reach["nodeName"]) if "nodeName" in reach else reach.get("nodeSelector")


class Case:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.seed = seed
        self.name = f"c{seed}"
        self.features: set[str] = set()
        self.gpu, self.nic = (f"{kind}.{self.name}.example.com" for kind in ("gpu", "nic"))
        self.racks = {f"{self.name}-{index}": f"{self.name}-rack-{index // 2}" for index in range(NODES)}
        self.nodes = [node(name, labels={"case": self.name, RACK: rack}) for name, rack in self.racks.items()]
        self.slices: list[Json] = []
        self.devices: dict[DeviceId, Device] = {}  # Without those of stale slices.
        self.classes: list[DeviceClass] = []
        self.claims: list[Claim] = []
        self.allocated: list[Allocated] = []
        self.shared: list[str] = []  # The allocated claims that the new pod names too.
        self.reasons = ["Unschedulable"]  # For which Allotter may hold the pod.
        self.add_pools()
        self.add_allocated()
        self.add_claims()
        self.add_fault()
        names = [each.name for each in self.claims] + self.shared
        self.pod = pod(
            self.name,
            labels={"new": "true"},
            nodeSelector={"case": self.name},
            resourceClaims=claims.references(*names),
        )

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def has(self, feature: str, share: float) -> bool:
        if chosen := self.chance(share):
            self.features.add(feature)
        return chosen

    def add_pools(self) -> None:
        is_updating = self.chance(0.3)
        for name in self.racks:
            for driver, share, most in ((self.gpu, 0.9, 5), (self.nic, 0.8, 3)):
                if self.chance(share):
                    self.add_pool(driver, name, most, {name}, {"nodeName": name}, is_updating)
            if self.has("several pools", 0.15):
                self.add_pool(self.gpu, f"{name}-more", 2, {name}, {"nodeName": name}, is_updating)
        if self.has("nodeSelector", 0.3):
            rack = self.random.choice(list(self.racks.values()))
            nodes = {name for name in self.racks if self.racks[name] == rack}
            reach = {"nodeSelector": node_terms(expression(RACK, "In", rack))}
            self.add_pool(self.random.choice([self.gpu, self.nic]), rack, 3, nodes, reach, is_updating)
        if self.has("allNodes", 0.15):
            # Never incomplete, since that would stop `All` in every other case.
            self.add_pool(self.random.choice([self.gpu, self.nic]), "fabric", 2, set(self.racks), {"allNodes": True})

    def add_pool(
        self, driver: str, pool: str, most: int, nodes: set[str], reach: Json, is_updating: bool = False
    ) -> None:
        def new_device(index: int) -> Device:
            choice = self.random.choice
            numas: list[int | str | None] = [0, 0, 0, 1, 1, 1, "0", None]
            traits = choice(MODELS), index, self.chance(0.7), choice(list(MEMORIES)), choice(VERSIONS), choice(numas)
            return Device(DeviceId(driver, pool, f"d{index}"), frozenset(nodes), reach, *traits)

        def publish(devices: list[Device], generation: int, slices: int) -> None:
            name, listed = f"{self.name}-{len(self.slices)}", [each.published() for each in devices]
            self.slices.append(claims.resource_slice(name, driver, pool, listed, generation, slices, **reach))

        devices = [new_device(index) for index in range(self.random.randint((most + 1) // 2, most))]
        self.devices |= {each.id: each for each in devices}
        parts = [devices[:1], devices[1:]] if self.chance(0.3) else [devices]
        missing = is_updating and self.has("incomplete pool", 0.25)
        for part in parts:
            publish(part, 2, len(parts) + missing)
        if is_updating and self.has("stale generation", 0.4):
            publish([new_device(index) for index in range(most + 1)], 1, 1)

    def add_allocated(self) -> None:
        devices = list(self.devices.values())
        count = self.random.choice([0, 0, 2, 4, 6])
        for number, device in enumerate(self.random.sample(devices, min(count, len(devices)))):
            name = f"{self.name}-old-{number}"
            is_admin = self.has("admin access", 0.25)
            access = {"adminAccess": True} if is_admin else {}
            request = claims.exactly("old", self.new_class(device.id.driver, []).name, **access)
            holder = None
            if self.has("taken by a pod", 0.5):
                scheduler = "default-scheduler" if is_admin or self.chance(0.5) else "allotter"
                host = self.random.choice(sorted(device.nodes))
                holder = pod(name, nodeName=host, schedulerName=scheduler, resourceClaims=claims.references(name))
                # Only a claim that another pod has reserved is certain to keep its allocation.
                if not is_admin and not self.shared and self.has("allocated already", 0.15):
                    self.shared.append(name)
            elif not is_admin:
                self.features.add("taken with no pod")
            self.allocated.append(Allocated(claims.claim(name, NAMESPACE, request), device, holder))

    def new_config(self, driver: str) -> Json:
        # With its keys out of order, a strategic patch or an apply of the claim fails as a change of its spec.
        parameters = {"mark": self.random.randrange(10**9), "kind": "Settings"}
        return {"opaque": {"driver": driver, "parameters": parameters}}

    def new_class(self, driver: str, selectors: list[Selector]) -> DeviceClass:
        config = [self.new_config(driver)] if self.chance(0.3) else []
        self.classes.append(DeviceClass(f"{self.name}-{len(self.classes)}", driver, selectors, config))
        return self.classes[-1]

    def new_selector(self, driver: str) -> Selector:
        own, shared = f'device.attributes["{driver}"]', f'device.attributes["{SHARED_DOMAIN}"]'
        memory, firmware = f'device.capacity["{driver}"].memory', f"{own}.firmware"
        model, index = self.random.choice(MODELS), self.random.randint(1, 2)
        size, version = self.random.choice(["40G", "40960Mi"]), self.random.choice(VERSIONS[1:3])
        rank = VERSIONS.index
        kinds = {
            "attributes": [
                Selector(f'{own}.model == "{model}"', lambda it: it.model == model),
                Selector(f'{own}.model in ["{model}", "l4"]', lambda it: it.model in (model, "l4")),
                Selector(f'{own}.model.endsWith("100")', lambda it: it.model != "l4"),
                Selector(f'{own}.model.matches("^[al][0-9]+$")', lambda it: it.model != "h100"),
                Selector(f"{own}.ecc", lambda it: it.ecc),
                Selector(f"{own}.index < {index} || !{own}.ecc", lambda it: it.index < index or not it.ecc),
                Selector(f"has({shared}.numa) && {shared}.numa == 0", lambda it: it.numa == 0),
            ],
            "capacities": [
                Selector(
                    f'{memory}.compareTo(quantity("{size}")) >= 0', lambda it: MEMORIES[it.memory] >= MEMORIES[size]
                ),
                Selector(f'{memory}.isLessThan(quantity("40Gi"))', lambda it: MEMORIES[it.memory] < 40 << 30),
                Selector(f'{memory}.compareTo(quantity("40Gi")) != 0', lambda it: it.memory != "40960Mi"),
            ],
            "versions": [
                Selector(f'{firmware}.isGreaterThan(semver("{version}"))', lambda it: rank(it.version) > rank(version)),
                Selector(
                    f'{firmware}.compareTo(semver("{version}")) <= 0', lambda it: rank(it.version) <= rank(version)
                ),
                Selector(f"{firmware}.major() == 1", lambda it: it.version != "2.0.0"),
            ],
            "cel.bind": [
                Selector(f'cel.bind(a, {own}, a.ecc || a.model == "{model}")', lambda it: it.ecc or it.model == model),
                Selector(f"cel.bind(a, {own}, cel.bind(i, a.index, i % 2 == 0))", lambda it: it.index % 2 == 0),
            ],
            "unknown domains": [
                Selector('!has(device.attributes["none.example.com"].model)', lambda _: True),
                Selector(f'"memory" in device.capacity["none.example.com"] || {own}.ecc', lambda it: it.ecc),
            ],
        }
        kind = self.random.choice(["attributes", *kinds])
        self.features.add(kind)
        return self.random.choice(kinds[kind])

    def new_option(self, name: str, driver: str, count: int | None) -> Option:
        of_class = self.new_class(driver, [self.new_selector(driver)] if self.chance(0.15) else [])
        selectors = [self.new_selector(driver) for _ in range(self.random.choice([0, 0, 1, 1, 1, 2]))]
        return Option(name, of_class, selectors, count)

    def new_request(self, name: str, driver: str, may_choose: bool) -> list[Option]:
        if may_choose and self.has("firstAvailable", 0.35):
            counts: list[int | None] = [*self.random.choice([(3, 2, 1), (4, 2), (2, 1), (1, 2), (1, 1, 1)])]
            # An incomplete pool fails the whole claim in kube-scheduler, and not just the subrequest.
            if "incomplete pool" not in self.features and self.has("All", 0.15):
                counts[0] = None
            return [self.new_option(f"{name}/s{number}", driver, count) for number, count in enumerate(counts)]
        if self.has("All", 0.2):
            return [self.new_option(name, driver, None)]
        return [self.new_option(name, driver, self.random.randint(2, 3) if self.has("counts", 0.25) else 1)]

    def add_claims(self) -> None:
        used: set[str] = set()
        for number in range(2 if self.has("several claims", 0.3) else 1):
            claim = Claim(f"{self.name}-new-{number}")
            drivers = [self.random.choice([self.gpu, self.nic]) if number else self.gpu]
            if not number and self.has("several requests", 0.45):
                drivers += self.random.choice([[self.gpu], [self.nic], [self.nic], [self.gpu, self.nic]])
            for index, driver in enumerate(drivers):
                # After a request that it competes with, a choice would depend on the devices which that one took.
                claim.requests[f"r{index}"] = self.new_request(f"r{index}", driver, not index and driver not in used)
                used.add(driver)
            self.add_constraint(claim, drivers)
            if self.has("config", 0.4):
                names = sorted({*claim.requests, *(each.name for some in claim.requests.values() for each in some)})
                claim.config = [self.new_config(drivers[0])]
                claim.config.append({"requests": [self.random.choice(names)], **self.new_config(drivers[0])})
            self.claims.append(claim)

    def add_constraint(self, claim: Claim, drivers: list[str]) -> None:
        # Where `All` breaks a constraint, kube-scheduler gives up without backtracking.
        names = [name for name, options in claim.requests.items() if all(each.count for each in options)]
        if names and self.has("matchAttribute", 0.6 if len(names) > 1 else 0.2):
            attributes = [f"{SHARED_DOMAIN}/numa"]
            if len(set(drivers)) == 1:
                attributes += [f"{drivers[0]}/{name}" for name in ("model", "ecc", "firmware")]
            scope = {} if len(names) == len(drivers) and self.chance(0.5) else {"requests": names[:2]}
            claim.constraints.append({"matchAttribute": self.random.choice(attributes), **scope})

    def add_fault(self) -> None:
        options = self.random.choice(list(self.claims[0].requests.values()))
        own = f'device.attributes["{options[0].of_class.driver}"]'
        if self.has("missing class", 0.04):
            self.classes.remove(options[-1].of_class)
            self.reasons = ["WaitingForDevices"]
        elif len(options) == 1 and self.has("failing selector", 0.06):
            texts = [f"{own}.absent == 1", f"{own}.model", 'device.attributes["none.example.com"].ecc']
            options[0].selectors = [Selector(self.random.choice(texts), lambda _: False)]
            # A search that fails on another request first never meets the selector.
            self.reasons.append("Rejected")

    def fixtures(self) -> list[Json]:
        """What every round starts with, but for the allocated claims and their pods."""
        classes = [
            claims.device_class(each.name, each.driver, *(it.text for it in each.selectors), config=each.config)
            for each in self.classes
        ]
        return self.nodes + self.slices + classes
