"""Builds and reads the objects of dynamic resource allocation."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cluster import Client, Json, path_of

VERSION = "resource.k8s.io/v1"
FINALIZER = "resource.kubernetes.io/delete-protection"
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}  # The label of a namespace that may ask for it.
GPU, NIC = "gpu.example.com", "nic.example.com"


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str


def claims_in(namespace: str) -> str:
    return f"/apis/{VERSION}/namespaces/{namespace}/resourceclaims"


def device(name: str, attributes: Mapping[str, Json] | None = None, capacity: Mapping[str, str] | None = None) -> Json:
    amounts = {key: {"value": value} for key, value in (capacity or {}).items()}
    return {"name": name, "attributes": dict(attributes or {}), "capacity": amounts}


def resource_slice(
    name: str, driver: str, pool: str, devices: Sequence[Json], generation: int = 1, slices: int = 1, **reach: object
) -> Json:
    """`reach` is one of `nodeName`, `nodeSelector` and `allNodes`."""
    of_pool = {"name": pool, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": of_pool, "devices": list(devices), **reach}
    return {"apiVersion": VERSION, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}


def selectors(*expressions: str) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name: str, driver: str, *expressions: str, **fields: object) -> Json:
    spec = {"selectors": selectors(f'device.driver == "{driver}"', *expressions), **fields}
    return {"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def subrequest(name: str, of_class: str, *expressions: str, **fields: object) -> Json:
    return {"name": name, "deviceClassName": of_class, "selectors": selectors(*expressions), **fields}


def exactly(name: str, of_class: str, *expressions: str, **fields: object) -> Json:
    wanted = subrequest(name, of_class, *expressions, **fields)
    return {"name": wanted.pop("name"), "exactly": wanted}


def first_available(name: str, *subrequests: Json) -> Json:
    return {"name": name, "firstAvailable": list(subrequests)}


def claim(name: str, namespace: str, *requests: Json, **fields: object) -> Json:
    """Other keywords are `constraints` and `config`."""
    metadata = {"name": name, "namespace": namespace}
    spec = {"devices": {"requests": list(requests), **fields}}
    return {"apiVersion": VERSION, "kind": "ResourceClaim", "metadata": metadata, "spec": spec}


def references(*names: str) -> list[Json]:
    """A pod's `resourceClaims`."""
    return [{"name": name, "resourceClaimName": name} for name in names]


def only_node(name: str) -> Json:
    return {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]}


def consumer(pod: Json) -> Json:
    return {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}


def allocate(api: Client, made: Json, devices: Sequence[DeviceId], nodes: Json | None, *pods: Json) -> Json:
    """Does another scheduler's part, for a claim with one request."""
    (request,) = made["spec"]["devices"]["requests"]
    access = {"adminAccess": True} if request["exactly"].get("adminAccess") else {}
    results = [{"request": request["name"], **each._asdict(), **access} for each in devices]
    allocation = {"devices": {"results": results}, "nodeSelector": nodes}
    api.patch(path_of(made), {"metadata": {"finalizers": [FINALIZER]}})
    status = {"allocation": allocation, "reservedFor": [consumer(pod) for pod in pods]}
    return api.patch(f"{path_of(made)}/status", {"status": status})


def discard(api: Client, made: Json) -> None:
    """Deletes a claim, though no controller removes its finalizers."""
    metadata = made["metadata"]
    path = f"{claims_in(metadata['namespace'])}/{metadata['name']}"
    if metadata.get("finalizers"):
        api.patch(path, {"metadata": {"finalizers": None}})
    api.delete(path)


def allocation_of(made: Json) -> Json:
    return dict(made.get("status", {}).get("allocation", {}))


def results_of(made: Json) -> list[Json]:
    return list(allocation_of(made).get("devices", {}).get("results", []))


def id_of(result: Json) -> DeviceId:
    return DeviceId(result["driver"], result["pool"], result["device"])


def devices_of(made: Json) -> list[DeviceId]:
    """The devices that a claim keeps from others. Admin access keeps none."""
    return [id_of(each) for each in results_of(made) if not each.get("adminAccess")]


def given_twice(made: Iterable[Json]) -> list[DeviceId]:
    counts = Counter(each for one in made for each in devices_of(one))
    return [each for each, count in counts.items() if count > 1]


def is_reserved(made: Json, pod: Json) -> bool:
    """Whether a kubelet would let the pod use the claim, and the claim cannot vanish meanwhile."""
    is_listed = consumer(pod) in made.get("status", {}).get("reservedFor", [])
    return is_listed and FINALIZER in made["metadata"].get("finalizers", [])
