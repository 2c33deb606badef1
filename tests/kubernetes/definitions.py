"""Custom resources that look like those of other projects, without their schemas."""

from http import HTTPStatus

from cluster import ApiError, ControlPlane, wait_for


def define(plane: ControlPlane, group: str, version: str, kind: str) -> None:
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    try:
        plane.admin.post(definitions, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        return
    wait_for(f"{plural} to be served", lambda: plural in plane.kubectl("api-resources", f"--api-group={group}"))
