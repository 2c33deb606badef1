"""Every scenario that pods can express has the same outcome as pods, and the judge of that can fail."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import pytest

from cluster import HERE, ControlPlane, control_plane
from player import bounds, clock, configuration
from player.expressible import obstacles
from player.objects import Objects, priority_class
from player.play import Verdict, play
from player.scenario import Scenario, read, task_count
from test_gangs import define_pod_groups
from world import OURS, World, name_of

OWN = HERE.parent / "scenarios"
# How many of the project's own scenarios pods can express. Raise it as that grows.
PLAYED_MIN = 143
# A player mostly waits, for Allotter to list again or for the API server.
PLAYERS = 6


def find_scenarios() -> dict[str, Scenario]:
    """The project's own and those under ALLOTTER_SCENARIOS. Identical files count once."""
    further = [Path(name) for name in os.environ.get("ALLOTTER_SCENARIOS", "").split(os.pathsep) if name]
    by_text: dict[str, str] = {}
    for directory in [OWN, *further]:
        files = sorted(directory.rglob("*.toml"))
        assert files, f"{directory} has no scenarios"
        for file in files:
            name = file.relative_to(OWN).with_suffix("") if directory == OWN else file
            by_text.setdefault(file.read_text(), str(name))
    return {name: read(text) for text, name in by_text.items()}


SCENARIOS = find_scenarios()


class Players:
    def __init__(self, plane: ControlPlane, pool: ProcessPoolExecutor) -> None:
        self.pool, self.world = pool, World(plane, "scenarios")
        self.runs = itertools.count()
        self.priorities: set[int] = set()
        clock.build_library(plane.directory)
        define_pod_groups(plane)

    def begin(self, scenario: Scenario) -> Future[Verdict]:
        for priority in {app.get("priority", 0) for app in scenario.apps} - self.priorities:
            self.priorities.add(priority)
            self.world.await_priority_class(self.world.create(priority_class(priority))["metadata"]["name"])
        return self.pool.submit(play, self.world.plane.directory, scenario, f"s{next(self.runs)}")


@pytest.fixture(scope="module")
def players() -> Iterator[Players]:
    """On a control plane of their own, since deleting their objects would take as long as making them."""
    with control_plane() as plane:
        pool = ProcessPoolExecutor(PLAYERS, multiprocessing.get_context("spawn"))
        try:
            yield Players(plane, pool)
        finally:
            pool.shutdown(cancel_futures=True)


@pytest.fixture(scope="module")
def verdicts(players: Players, request: pytest.FixtureRequest) -> dict[str, Future[Verdict]]:
    """Begins every selected scenario. The largest go last, since their pods slow every later list."""

    def size(name: str) -> int:
        return sum(task_count(group) for app in SCENARIOS[name].apps for group in app["tasks"])

    tests = [item for item in request.session.items if isinstance(item, pytest.Function)]
    names = [str(test.callspec.params["name"]) for test in tests if test.function is test_as_pods]
    playable = [name for name in names if not obstacles(SCENARIOS[name])]
    return {name: players.begin(SCENARIOS[name]) for name in sorted(playable, key=size)}


@pytest.mark.parametrize("name", SCENARIOS)
def test_as_pods(name: str, verdicts: dict[str, Future[Verdict]]) -> None:
    if keys := obstacles(SCENARIOS[name]):
        pytest.skip(f"{name}: {', '.join(keys)}")
    verdict = verdicts[name].result()
    print(verdict.details)  # Shown if the test failed.
    assert not verdict.failures, "\n".join(verdict.failures)
    assert "panicked" not in verdict.details


def test_no_fewer_scenarios_are_played() -> None:
    assert sum(not obstacles(read(file.read_text())) for file in OWN.rglob("*.toml")) >= PLAYED_MIN


TWO_TEAMS = """
queue = [{ name = "root.owner", guaranteed = { cpu = 1 } }, { name = "root.guest" }]
node = [{ name = "n", resources = { cpu = 2 } }]
app = [
  { name = "guest", queue = "root.guest", tasks = [{ count = 2, resources = { cpu = 1 }, stop_time = "5s" }] },
  { name = "owner", at = "1s", queue = "root.owner", tasks = [{ resources = { cpu = 1 } }] },
  { name = "lost", queue = "root.missing", tasks = [{}] },
]
"""


def test_each_kind_of_wrong_expectation_is_missed(players: Players) -> None:
    expectations = """expect = [
      { at = "30999ms", evictions = 1, rejected = [] },
      { at = "31s", evictions = 0 },
      { at = "35999ms", running = { owner = 1 } },
      { at = "36s", running = { "*" = 3 }, nodes = { owner = ["m"] }, granted = { owner = { cpu = 2000 } } },
    ]"""
    assert players.begin(read(TWO_TEAMS + expectations)).result().failures == [
        "at 30.999 s, evictions: wanted 1, found 0",
        "at 30.999 s, rejected: wanted [], found ['lost']",
        "at 31 s, evictions: wanted 0, found 1",
        "at 35.999 s, running owner: wanted 1, found 0",
        "at 36 s, running *: wanted 3, found 2",
        "at 36 s, nodes of owner: wanted ['m'], found ['n']",
        "at 36 s, cpu of owner: wanted [2000], found [1000]",
    ]


def test_a_scheduler_that_ignores_a_quota_is_caught(players: Players, monkeypatch: pytest.MonkeyPatch) -> None:
    scenario = read("""
        queue = [{ name = "root.default", max = { gpu = 1 } }]
        node = [{ name = "n", resources = { gpu = 2 } }]
        app = [{ name = "a", tasks = [{ count = 2, resources = { gpu = 1 } }] }]
        expect = [{ at = "0s", evictions = 0 }]
    """)
    assert players.begin(scenario).result().failures == []
    file = configuration.file
    monkeypatch.setattr(configuration, "file", lambda _, lease: file({}, lease))
    verdict = play(players.world.plane.directory, scenario, "unbounded")
    assert verdict.failures == ["at 0 s, root.default has 2000 gpu, above 1000"]


@pytest.mark.parametrize(
    ("queues", "cpus", "excess"),
    [
        ("", 1, "the node r-n has 2000 cpu, above 1000"),
        ('{ name = "team", max = { slots = 1 } }', 2, "root.team has 2 slots, above 1"),
        ('{ name = "team.x", max = { cpu = "50%" } }', 2, "root.team.x has 2000 cpu, above 1000"),
        ('{ name = "team", template = { max_apps = 1 } }', 2, "root.team.x has 2 apps, above 1"),
        (
            '{ name = "root", limits = [{ users = ["*"], max = { cpu = 1 } }] }',
            2,
            "limit 1 on the user u in root has 2000 cpu, above 1000",
        ),
        (
            '{ name = "team", limits = [{ groups = ["g"], max_apps = 1 }] }',
            2,
            "limit 1 on the group g in root.team has 2 apps, above 1",
        ),
    ],
)
def test_a_bind_that_passes_a_bound_is_named(queues: str, cpus: int, excess: str) -> None:
    scenario = read(f"""
        queue = [{queues}]
        node = [{{ name = "n", resources = {{ cpu = {cpus} }} }}]
        app = [{{ name = "a", repeat = 2, user = "u", groups = ["g"], tasks = [{{ resources = {{ cpu = 1 }} }}] }}]
    """)
    objects = Objects(scenario, "r")
    nodes = [objects.node(node) for node in scenario.nodes]
    pods = [objects.pod(serial, app, 0) for serial, app in enumerate(scenario.apps)]
    for pod in pods:
        pod["spec"]["nodeName"] = name_of(nodes[0])
        pod["metadata"]["annotations"][OURS + "queue"] = "root.team.x"
    assert bounds.passed(pods[:1], {name_of(pods[0])}, nodes, scenario.config) == []
    assert bounds.passed(pods, {name_of(pods[1])}, nodes, scenario.config) == [excess]
    assert bounds.passed(pods, set(), nodes, scenario.config) == []
