"""All tests share one browser. Each has a server and a browser profile of its own."""

import os
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect

from rig import DEADLINE_SECONDS, Server, chromium, serving

CONFIG = """
[[queue]]
name = "root.ml.train"
guaranteed = { cpu = 2 }
max = { cpu = 7 }
[[queue]]
name = "root.web"
budget = { period = "month", hours = { cpu = 500 } }
"""

expect.set_options(timeout=DEADLINE_SECONDS * 1000 / 2)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as started:
        yield started


@pytest.fixture
def server() -> Iterator[Server]:
    """`hog` holds 6 of the 8 cpus of n1 and n2, and `patient` waits for 4."""
    with serving(os.environ["ALLOTTER_BINARY"], CONFIG) as server:
        nodes = {"name": "n", "count": 2, "resources": {"cpu": 4}, "labels": {"rack": "r1"}}
        server.call("POST /v1/nodes", [nodes])
        for name, queue, count, cpu in [("hog", "ml.train", 6, 1), ("patient", "web", 1, 4)]:
            tasks = [{"count": count, "resources": {"cpu": cpu}}]
            server.call("POST /v1/apps", [{"name": name, "queue": queue, "tasks": tasks}])
        yield server


@pytest.fixture
def tolerated() -> list[str]:
    """Parts of the browser's complaints that a test provokes. Any other fails it, a breach of the policy included."""
    return []


@pytest.fixture
def visitor(server: Server, browser: Browser, tolerated: list[str]) -> Iterator[Page]:
    """A tab that has not signed in."""
    context = browser.new_context(base_url=server.url)
    complaints: list[str] = []
    context.on("console", lambda said: complaints.append(said.text) if said.type == "error" else None)
    context.on("weberror", lambda thrown: complaints.append(str(thrown.error)))
    yield context.new_page()
    context.close()
    assert [text for text in complaints if not any(part in text for part in tolerated)] == []


@pytest.fixture
def page(server: Server, visitor: Page) -> Page:
    """A tab that an admin has signed in."""
    visitor.goto(f"/#token={server.token}")
    expect(visitor.get_by_role("heading", name="Overview")).to_be_visible()
    return visitor
