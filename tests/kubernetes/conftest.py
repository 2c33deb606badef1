"""All tests share one control plane. Each has a namespace, and an Allotter, of its own."""

import itertools
from collections.abc import Iterator

import pytest

from cluster import ControlPlane, control_plane
from proxy import Proxy
from world import World

NUMBERS = itertools.count(1)
# Without these, the API server drops fields of resource claims that Allotter must refuse.
GATES = "--feature-gates=DRADeviceTaints=true,DRAConsumableCapacity=true"


@pytest.fixture(scope="session")
def plane() -> Iterator[ControlPlane]:
    with control_plane(api_server=[GATES]) as started:
        yield started


@pytest.fixture
def world(plane: ControlPlane) -> Iterator[World]:
    world = World(plane, f"t{next(NUMBERS)}")
    yield world
    world.close()
    for allotter in world.replicas:
        log = allotter.log()
        print(log)  # Shown if the test failed.
        assert "panicked" not in log
        assert world.may_be_refused or "is forbidden" not in log, "the shipped role lacks a right"


@pytest.fixture
def proxy(plane: ControlPlane) -> Iterator[Proxy]:
    with Proxy(plane) as started:
        yield started
