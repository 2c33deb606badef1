"""Claims and volumes. The tests play the volume controller and the provisioner."""

from typing import Any

from cluster import ZONE, Json, path_of, wait_for
from world import World, expression, node_terms

DRIVER = "disks.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
STORAGE = "storage.k8s.io/v1"


def zones(world: World) -> None:
    world.node("a", "64", labels={ZONE: "x"})
    world.node("b", labels={ZONE: "y"})


def in_zone(zone: str) -> Json:
    return {"required": node_terms(expression(ZONE, "In", zone))}


def claim(world: World, name: str, mode: str = "ReadWriteOnce", **spec: object) -> Json:
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "2Gi"}}, **spec}
    return world.make_here("v1", "PersistentVolumeClaim", name, spec=spec)


def volume(world: World, name: str, size: str = "2Gi", labels: Json | None = None, **spec: object) -> Json:
    source = {"driver": DRIVER, "volumeHandle": name}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "csi": source, **spec}
    made = world.make("v1", "PersistentVolume", name, {"labels": labels}, spec=spec)
    return world.set_status(made, phase="Available")


def join(world: World, claim: Json, volume: Json) -> None:
    reference = {key: claim["metadata"][key] for key in ("name", "namespace", "uid")}
    world.patch(volume, spec={"claimRef": reference})
    world.set_status(volume, phase="Bound")
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    world.patch(claim, metadata=done, spec={"volumeName": volume["metadata"]["name"]})
    world.set_status(claim, phase="Bound")


def mounting(world: World, name: str, *claims: str, node: str | None = None) -> Json:
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    return world.foreign_pod(name, node, volumes=volumes) if node else world.pod(name, volumes=volumes)


def late_class(world: World, provisioner: str = DRIVER, **fields: Any) -> None:
    world.make(
        STORAGE, "StorageClass", "late", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer", **fields
    )


def selected(world: World, claim: Json) -> str:
    return str(
        wait_for(
            "a node to be selected", lambda: world.now(claim)["metadata"].get("annotations", {}).get(SELECTED_NODE)
        )
    )


def test_a_pod_follows_its_volume(world: World) -> None:
    zones(world)
    join(world, claim(world, "affine"), volume(world, "affine", nodeAffinity=in_zone("y")))
    join(world, claim(world, "labelled"), volume(world, "labelled", labels={ZONE: "y__z"}))
    join(world, claim(world, "far"), volume(world, "far", nodeAffinity=in_zone("x")))
    world.start()
    assert [world.bound(mounting(world, name, name)) for name in ("affine", "labelled")] == ["b", "b"]
    world.waits(mounting(world, "torn", "affine", "far"), "Unschedulable", "WaitingForVolume")


def test_a_pod_waits_for_a_missing_or_unbound_claim(world: World) -> None:
    zones(world)
    unbound = claim(world, "unbound")
    world.start()
    first, second = mounting(world, "first", "missing"), mounting(world, "second", "unbound")
    assert "missing" in world.waits(first, "WaitingForVolume")
    assert "unbound" in world.waits(second, "WaitingForVolume")
    join(world, claim(world, "missing"), volume(world, "one", nodeAffinity=in_zone("y")))
    join(world, unbound, volume(world, "two", nodeAffinity=in_zone("x")))
    assert (world.bound(first), world.bound(second)) == ("b", "a")


def test_a_claim_that_is_being_deleted_is_not_used(world: World) -> None:
    zones(world)
    doomed = claim(world, "doomed")
    join(world, doomed, volume(world, "v"))
    world.delete(doomed)
    world.start()
    world.waits(mounting(world, "p", "doomed"), "WaitingForVolume")


def test_read_write_once_pod_has_one_user(world: World) -> None:
    zones(world)
    join(world, claim(world, "c", "ReadWriteOncePod"), volume(world, "v", accessModes=["ReadWriteOncePod"]))
    pods = [mounting(world, name, "c") for name in "pq"]
    world.start()
    world.settle(pods, 1, "Unschedulable", "WaitingForVolume")
    holder, other = sorted(pods, key=lambda pod: not world.node_of(pod))
    world.delete(holder)
    world.bound(other)


def test_the_bind_waits_for_a_volume_to_be_provisioned(world: World) -> None:
    zones(world)
    late_class(world, allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}])
    late = claim(world, "c", storageClassName="late")
    pod = mounting(world, "p", "c")
    world.start()
    assert selected(world, late) == "b"
    # A provisioner that fails takes the annotation off, to ask for another try.
    world.patch(late, metadata={"annotations": {SELECTED_NODE: None}})
    assert selected(world, late) == "b"
    world.catch_up()
    assert not world.node_of(pod)
    join(world, late, volume(world, "v", storageClassName="late", nodeAffinity=in_zone("y")))
    assert world.bound(pod) == "b"


def test_a_volume_is_provisioned_only_where_there_is_capacity(world: World) -> None:
    zones(world)
    late_class(world)
    world.make(STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": True})
    for zone, size in (("x", "1Gi"), ("y", "2Gi")):
        where = {"matchLabels": {ZONE: zone}}
        world.make_here(STORAGE, "CSIStorageCapacity", zone, storageClassName="late", nodeTopology=where, capacity=size)
    late = claim(world, "c", storageClassName="late")
    mounting(world, "p", "c")
    world.start()
    assert selected(world, late) == "b"


def test_a_static_volume_is_claimed_before_the_bind(world: World) -> None:
    zones(world)
    late_class(world, "kubernetes.io/no-provisioner")
    volume(world, "small", "1Gi", storageClassName="late", nodeAffinity=in_zone("x"))
    enough = volume(world, "enough", storageClassName="late", nodeAffinity=in_zone("y"))
    late = claim(world, "c", storageClassName="late")
    pod = mounting(world, "p", "c")
    world.start()
    assert wait_for("a claimRef", lambda: world.now(enough)["spec"].get("claimRef"))["uid"] == late["metadata"]["uid"]
    assert not world.node_of(pod)
    join(world, late, enough)
    assert world.bound(pod) == "b"


def test_an_ephemeral_volume_uses_the_claim_named_for_it(world: World) -> None:
    zones(world)
    template = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}}
    pod = world.pod("p", volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}])
    world.start()
    assert "p-scratch" in world.waits(pod, "WaitingForVolume")
    made = claim(world, "p-scratch")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": pod["metadata"]["uid"], "controller": True}
    world.api.patch(path_of(made), {"metadata": {"ownerReferences": [owner]}})
    join(world, made, volume(world, "v", nodeAffinity=in_zone("y")))
    assert world.bound(pod) == "b"


def limit_attachments(world: World) -> None:
    world.node("n")
    world.make(
        STORAGE, "CSINode", "n", spec={"drivers": [{"name": DRIVER, "nodeID": "n", "allocatable": {"count": 2}}]}
    )
    for name in ("one", "two", "three"):
        join(world, claim(world, name), volume(world, name))
    mounting(world, "theirs", "one", node="n")


def test_a_node_attaches_no_more_than_its_limit(world: World) -> None:
    limit_attachments(world)
    pods = [mounting(world, name, name) for name in ("two", "three")]
    world.start()
    world.settle(pods, 1)
    world.delete(world.api.get(f"/api/v1/namespaces/{world.namespace}/pods/theirs"))
    world.settle(pods, 2)


def test_a_shared_volume_is_attached_once(world: World) -> None:
    limit_attachments(world)
    world.start()
    world.bound(mounting(world, "two", "two"))
    world.bound(mounting(world, "shares", "one"))
