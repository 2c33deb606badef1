"""The queues, their use over time, and the overview's shares."""

import os
import re
from collections.abc import Iterator

import pytest
from playwright.sync_api import Locator, Page, expect

from rig import Server, serving

CONFIG = """
[[partition]]
name = "default"
overcommit = { stale_after = "10m" }
[[queue]]
name = "root.ml.train"
guaranteed = { gpu = 2 }
[[queue]]
name = "root.ci"
max_apps = 1
[[queue]]
name = "root.few"
max = { slots = 2, gpu = 0 }
[[queue]]
name = "root.odd"
max = { memory = "3Gi" }
[[queue]]
name = "root.shared"
limits = [{ users = ["*"], max = { cpu = 1 } }]
[[queue]]
name = "root.spent"
budget = { period = "month", hours = { cpu = 0.00001 } }
[[queue]]
name = "root.web"
budget = { period = "month", hours = { cpu = 500 } }
"""


@pytest.fixture
def settings() -> str:
    return ""


@pytest.fixture
def server(settings: str) -> Iterator[Server]:
    """Eight nodes have 8 cpus each, and `g` has the 4 GPUs, so the guarantee of `train` brings 4 cpus."""
    with serving(os.environ["ALLOTTER_BINARY"], settings + CONFIG, "--no-local-node") as server:
        plain = {"cpu": 8, "memory": "16Gi"}
        nodes = [{"name": "n", "count": 7, "resources": plain}, {"name": "g", "resources": {**plain, "gpu": 4}}]
        server.call("POST /v1/nodes", nodes)
        yield server


def submit(server: Server, name: str, queue: str, count: int = 1, token: str | None = None, **asked: object) -> None:
    app = {"name": name, "queue": queue, "tasks": [{"count": count, "resources": asked}]}
    server.call("POST /v1/apps", [app], token)


def token_of(server: Server, user: str) -> str:
    return str(server.call("POST /v1/tokens", {"user": user})["token"])


def row(within: Page | Locator, name: str) -> Locator:
    return within.locator(f"tr:has(td.name a:text-is('{name}'))")


def cell(within: Page | Locator, name: str, title: str) -> Locator:
    return row(within, name).locator(f"td[data-title='{title}']")


def test_the_cpu_that_guaranteed_gpus_bring_is_not_borrowed(server: Server, page: Page) -> None:
    submit(server, "fits", "ml.train", cpu=3, gpu=1)
    page.goto("/#/queues")
    expect(cell(page, "train", "Allocated")).to_have_text("3")
    expect(cell(page, "train", "Guarantee")).to_have_text("4with devices")
    expect(cell(page, "train", "Borrowed")).to_be_empty()

    # The cpu that is brought is only for tasks with a GPU.
    submit(server, "plain", "ml.train", cpu=1)
    page.reload()
    for name in ("train", "ml"):
        expect(cell(page, name, "Borrowed")).to_have_text("1")


def test_every_kind_of_limit_is_marked_once_it_is_reached(server: Server, page: Page) -> None:
    submit(server, "build", "ci", cpu=1)
    submit(server, "pair", "few", 2, cpu=1)
    submit(server, "wide", "odd", 2, memory="2Gi")
    submit(server, "own", "shared", token=token_of(server, "ann"), cpu=1)
    submit(server, "dear", "spent", cpu=1)
    submit(server, "free", "web", cpu=1)
    page.goto("/#/queues")
    reached = {
        "ci": "1 of 1 apps",
        "few": "slots 2 of 2",
        "odd": "memory 2Gi of 3Gi, too little for what waits",
        "shared": "user ann: cpu 1 of 1",
        "spent": "budget of cpu",
    }
    for name, words in reached.items():
        expect(row(page, name).locator(".badge")).to_have_text("at a limit")
        expect(row(page, name).locator("p.reached")).to_have_text(f"Reached: {words}")
    expect(row(page, "shared")).to_contain_text("Limits: each user: cpu 1")

    page.get_by_label("Only at a limit").check()
    expect(page.locator("td.name a")).to_have_text(["root", *reached])
    page.get_by_role("button", name="Queues in root").click()
    expect(page.locator("td.name")).to_have_text(["root5 at a limit"])


def test_a_search_finds_a_queue_in_a_collapsed_branch(page: Page) -> None:
    page.goto("/#/queues")
    twist, names = page.get_by_role("button", name="Queues in root.ml"), page.locator("td.name a")
    twist.click()
    expect(twist).to_have_attribute("aria-expanded", "false")
    page.get_by_label("Search queues").fill("TRAI")
    expect(names).to_have_text(["root", "ml", "train"])
    twist.click()
    expect(names).to_have_text(["root", "ml"])
    page.get_by_label("Search queues").fill("train")
    expect(names).to_have_text(["root", "ml", "train"])
    page.get_by_label("Search queues").fill("")
    expect(row(page, "web")).to_be_visible()
    expect(twist).to_have_attribute("aria-expanded", "false")


def test_shares_are_of_what_is_measured_and_of_what_is_usable(server: Server, page: Page) -> None:
    submit(server, "job", "ml.train", cpu=4, gpu=1)
    page.goto("/#/queues")
    expect(cell(page, "train", "Running")).to_have_text("1")
    [placed] = [each for each in server.call("GET /v1/decisions")["items"] if each["kind"] == "placed"]
    used = {"cpu": 4, "memory": "1Gi"}
    tasks = [{"placement": placed["seq"], "used": used}]
    server.call("POST /v1/usage", [{"node": "g", "used": used, "tasks": tasks}])
    server.call("POST /v1/nodes/g/drain", {})

    page.reload()
    expect(page.locator(".tree")).to_contain_text("Use is measured on nodes with 8 of 64 cpu")
    expect(row(page, "train").locator(".use i")).to_have_attribute("style", re.compile("width: 50%"))
    page.get_by_label("Resource").select_option("gpu")
    expect(page.locator(".tree")).to_contain_text("the 1 of 4 gpu that can be used")
    expect(row(page, "train").locator(".track i").first).to_have_attribute("style", re.compile("width: 100%"))

    page.goto("/#/")
    cpu, gpu = (page.locator(".gauge").filter(has_text=name) for name in ("cpu", "gpu"))
    expect(cpu.locator("h3 span")).to_have_text("60 usable, 8 measured, 64 in all")
    expect(cpu.locator("b")).to_have_text(["7%", "50%"])
    expect(gpu.locator("b")).to_have_text(["100%"])
    expect(page.get_by_role("region", name="Utilisation").locator(".legend b")).to_have_text(["7%", "50%"])


def test_use_is_shown_by_queue_and_by_user_and_against_a_budget(server: Server, visitor: Page) -> None:
    page, ann = visitor, token_of(server, "ann")
    submit(server, "site", "web", token=ann, cpu=8)
    submit(server, "build", "ci", token=token_of(server, "bob"), cpu=1)
    page.goto(f"/#token={ann}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.keyboard.press("5")
    expect(page.get_by_role("region", name="Hours by queue").locator("td.name")).to_have_text(["root.web", "root.ci"])
    held = page.get_by_role("region", name="Held over time").locator(".legend li")
    expect(held).to_have_text(["root.web8", "root.ci1"])
    expect(page.get_by_role("region", name="Past share")).to_contain_text("root.web")
    page.get_by_role("button", name="users").click()
    expect(held).to_have_text(["ann8", "bob1"])
    page.get_by_role("link", name="bob").click()
    expect(held).to_have_text(["root.ci1"])

    page.get_by_role("link", name="Only user bob").click()
    page.get_by_role("region", name="Budgets").get_by_role("link", name="root.web").click()
    expect(held).to_have_text(["root.web8"])
    expect(page.get_by_role("region", name="Hours so far").locator(".legend li").last).to_have_text("Budget500")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("settings", ["[server]\nhistory = false\n"])
def test_usage_says_when_the_history_is_off_and_still_has_the_budgets(page: Page) -> None:
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("region", name="Use over time")).to_contain_text("The history is off")
    expect(page.get_by_role("region", name="Use over time")).to_contain_text("server.history is false")
    expect(page.get_by_role("row").filter(has_text="root.web").locator("td[data-title=Left]")).to_have_text("500")
