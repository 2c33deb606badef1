"""The chart's values, other names and namespaces, and taking over what kubectl has applied."""

import os
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

import cluster
from cluster import CHART, ControlPlane, Json, acting_as, allowed, control_plane, path_of, wait_for
from test_install import may_create
from world import METERS, World

CONFIG = CHART.parent.parent
POLICY = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic{}/allotter-user-info"
MONITORING = "monitoring.coreos.com"


@pytest.fixture
def bare() -> Iterator[ControlPlane]:
    with control_plane(bare=True) as started:
        yield started


def render(plane: ControlPlane, *options: str) -> dict[str, Json]:
    """The manifests, by `KIND/NAME`."""
    text = plane.helm("template", "allotter", str(CHART), "--namespace=allotter", *options)
    return {f"{thing['kind']}/{thing['metadata']['name']}": thing for thing in yaml.safe_load_all(text) if thing}


def config_of(manifests: dict[str, Json]) -> str:
    return str(manifests["ConfigMap/allotter"]["data"]["allotter.toml"])


def with_config(directory: Path, text: str) -> str:
    (directory / "given.toml").write_text(text)
    return f"--set-file=config={directory}/given.toml"


@pytest.mark.parametrize("name", ["default.toml", "teams.toml"])
def test_a_configuration_gains_only_the_keys_of_the_chart(plane: ControlPlane, tmp_path: Path, name: str) -> None:
    rendered = config_of(render(plane, f"--set-file=config={CONFIG / name}"))
    expected = tomllib.loads((CONFIG / name).read_text())
    expected.setdefault("kubernetes", {})["probe_listen"] = "0.0.0.0:9081"
    expected["kubernetes"]["peers"] = {"listen": "0.0.0.0:9082", "token_file": "/var/run/secrets/allotter/token"}
    expected.setdefault("server", {}).setdefault("history", False)
    assert tomllib.loads(rendered) == expected
    (tmp_path / name).write_text(rendered)
    subprocess.run([os.environ["ALLOTTER_BINARY"], "config", "check", "--kubernetes", tmp_path / name], check=True)


def test_only_settings_that_cannot_be_reloaded_restart_the_replicas(plane: ControlPlane, tmp_path: Path) -> None:
    def pod(config: str) -> Json:
        return dict(render(plane, with_config(tmp_path, config))["Deployment/allotter"]["spec"]["template"])

    plain = pod("")
    assert pod('[[queue]]\nname = "root.a"') == plain
    assert pod("scheduler.round_size = 100") == plain
    for config in ("scheduler.threads = 1", "kubernetes.binds_in_flight = 8", "server.history = true"):
        assert pod(config) != plain, config


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("replica=1", "replica"),
        ("monitoring.serviceMonitor=maybe", "serviceMonitor"),
        ("config=[server", "config is not TOML"),
        ('config=kubernetes.lease_namespace = "other"', "remove kubernetes.lease_namespace"),
        ("persistence.enabled=true", "needs replicas=1"),
        ("identity.recordCreator=true,identity.checkClaims=false", "needs identity.checkClaims"),
    ],
)
def test_values_that_cannot_work_are_refused(plane: ControlPlane, option: str, message: str) -> None:
    with pytest.raises(RuntimeError, match=f"(?s)Error: .*{message}"):
        render(plane, f"--set={option}")


def test_without_the_autoscaler_no_pod_or_node_can_be_written(bare: ControlPlane) -> None:
    bare.install("--set=autoscaler.enabled=false")
    account = bare.client("test-scheduler")
    for call in ("create pods", "delete pods", "patch nodes"):
        assert not allowed(account, *call.split(), namespace="allotter"), call
    config = bare.admin.get("/api/v1/namespaces/allotter/configmaps/allotter")["data"]["allotter.toml"]
    assert tomllib.loads(config)["kubernetes"]["autoscaler_hints"] is False


def test_a_second_release_has_its_own_names_rights_and_lease(world: World, tmp_path: Path) -> None:
    release = ["trial.2", "--namespace", world.namespace]
    config = with_config(tmp_path, 'kubernetes.lease_name = "second"')
    world.plane.helm("install", *release, str(CHART), config, "--set=identity.checkClaims=false")
    try:
        account = acting_as(world.plane, f"system:serviceaccount:{world.namespace}:allotter-trial-2")
        here, lease = {"namespace": world.namespace}, {"group": "coordination.k8s.io"}
        wait_for("the roles to take effect", lambda: allowed(account, "create", "pods", **here))
        assert allowed(account, "update", "leases", name="second", **here, **lease)
        assert allowed(account, "patch", "configmaps", name="second-meters", **here)
        assert not allowed(account, "update", "leases", name="allotter", namespace="allotter", **lease)
        ordinary = cluster.pod("p", namespace=world.namespace)
        wait_for("the policy to take effect", lambda: not may_create(account, ordinary))
    finally:
        world.plane.helm("uninstall", *release)


def test_monitoring_is_installed_where_its_kinds_are_defined(bare: ControlPlane) -> None:
    bare.install()
    assert MONITORING not in bare.helm("get", "manifest", "allotter", "--namespace=allotter")
    for kind in ("ServiceMonitor", "PrometheusRule"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": MONITORING, "scope": "Namespaced", "names": names, "versions": versions}
        definition = {"metadata": {"name": f"{names['plural']}.{MONITORING}"}, "spec": spec}
        bare.admin.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    bare.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    bare.install("--set=monitoring.dashboard=true")

    installed = f"/apis/{MONITORING}/v1/namespaces/allotter"
    rules = bare.admin.get(f"{installed}/prometheusrules/allotter")["spec"]
    assert rules == yaml.safe_load((CONFIG / "monitoring/alerts.yaml").read_text())
    monitor = bare.admin.get(f"{installed}/servicemonitors/allotter")["spec"]
    service = bare.admin.get("/api/v1/namespaces/allotter/services/allotter")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    dashboard = bare.admin.get("/api/v1/namespaces/allotter/configmaps/allotter-dashboard")["data"]
    assert dashboard == {"allotter.json": (CONFIG / "monitoring/dashboard.json").read_text()}

    bare.install("--set=monitoring.serviceMonitor=false,monitoring.prometheusRule=false")
    assert not bare.admin.items(f"{installed}/servicemonitors") + bare.admin.items(f"{installed}/prometheusrules")


def test_the_alert_for_a_dead_server_names_the_job_of_its_release(plane: ControlPlane) -> None:
    text = plane.helm("template", "batch", str(CHART), "--set=monitoring.prometheusRule=true")
    assert 'absent(up{job="allotter-batch"} == 1)' in text


def test_helm_takes_over_what_kubectl_applied_and_replaces_nothing(bare: ControlPlane, tmp_path: Path) -> None:
    bare.admin.create_namespace("allotter")
    queues = with_config(tmp_path, '[[queue]]\nname = "root.kept"')
    applied = render(bare, queues, "--set=image.tag=old,autoscaler.enabled=false")
    bare.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(applied.values()))
    bare.kubectl("create", "configmap", "allotter-meters", "--namespace=allotter", "--from-literal=past=use")
    deployment = path_of(applied["Deployment/allotter"])

    def identities() -> list[str]:
        paths = (METERS, POLICY.format("ies"), POLICY.format("ybindings"), deployment)
        return [bare.admin.get(path)["metadata"]["uid"] for path in paths]

    before = identities()
    config = ["get", "configmap", "allotter", "--namespace=allotter", r"--output=jsonpath={.data.allotter\.toml}"]
    is_helm_3 = bare.helm("version", "--short").startswith("v3.")
    takeover = ["--take-ownership"] if is_helm_3 else ["--take-ownership", "--server-side=false"]
    bare.install(*takeover, with_config(tmp_path, bare.kubectl(*config)), "--set=image.tag=new")
    # A later upgrade needs no flag.
    bare.install("--reuse-values", "--set=replicas=3")

    assert identities() == before
    assert "root.kept" in bare.kubectl(*config)
    spec = bare.admin.get(deployment)["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (3, "localhost/allotter:new")
