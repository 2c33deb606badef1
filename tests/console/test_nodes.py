"""Finding nodes, and looking after them."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import Browser, Page, Route, expect

from rig import DEADLINE_SECONDS, Server, serving


def add_nodes(server: Server, name: str, count: int, rack: str = "r2", **resources: int) -> None:
    server.call("POST /v1/nodes", [{"name": name, "count": count, "resources": resources, "labels": {"rack": rack}}])


def confirm(page: Page, button: str, yes: str, **fields: str) -> None:
    page.get_by_role("button", name=button, exact=True).first.click()
    for label, value in fields.items():
        page.get_by_role("dialog").get_by_label(re.compile(f"^{label}")).fill(value)
    page.get_by_role("button", name=yes).click()


@contextmanager
def agent(server: Server, folder: Path, name: str, *options: str) -> Iterator[subprocess.Popen[bytes]]:
    token = server.call("POST /v1/tokens", {"agent": name})["token"]
    environment = {"PATH": os.environ["PATH"], "ALLOTTER_SERVER": server.url, "ALLOTTER_TOKEN": token}
    command = [os.environ["ALLOTTER_BINARY"], "agent", "--name", name, "--data-dir", str(folder / name), *options]
    process = subprocess.Popen(command, env=environment)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(DEADLINE_SECONDS)


def test_a_click_opens_the_node_that_is_named_whatever_has_changed(server: Server, page: Page) -> None:
    add_nodes(server, "x", 3, gpu=1)
    page.goto("/#/nodes?order=load&resource=gpu&search=x")
    page.locator("canvas").hover(position={"x": 35, "y": 5})
    expect(page.locator(".readout")).to_contain_text("x2")

    tasks = [{"resources": {"gpu": 1}, "nodes": ["x3"]}]
    server.call("POST /v1/apps", [{"name": "filler", "queue": "web", "tasks": tasks}])
    expect(page.locator("tbody")).to_contain_text("100%")
    expect(page.locator("td.name")).to_have_text(["x1", "x2", "x3"])
    server.call("DELETE /v1/nodes/x1")
    expect(page.locator("td.name")).to_have_text(["x2", "x3"])
    expect(page.locator(".readout")).to_contain_text("x2")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".detail h2")).to_have_text("x2")
    page.mouse.move(0, 0)
    expect(page.locator("td.name")).to_have_text(["x3", "x2"])


def test_nothing_is_offered_for_the_old_node_while_another_loads(page: Page) -> None:
    page.goto("/#/nodes?node=n1")
    drain = page.get_by_role("button", name="Drain", exact=True)
    expect(drain).to_be_visible()
    held: list[Route] = []
    page.route("**/v1/console/nodes/n2", lambda route: held.append(route))
    with page.expect_request("**/v1/console/nodes/n2"):
        page.get_by_role("link", name="n2").click()
    expect(page.get_by_label("Node n2")).to_contain_text("Loading")
    expect(drain).to_have_count(0)
    page.unroute_all()
    drain.click()
    expect(page.get_by_role("dialog")).to_contain_text("Drain n2?")


def test_shares_are_of_the_nodes_that_are_open_or_measured(server: Server, page: Page) -> None:
    add_nodes(server, "g", 6, cpu=4, gpu=2)
    server.call("POST /v1/drain", {"nodes": [f"g{n}" for n in range(1, 7)]})
    server.call("POST /v1/usage", [{"node": "n1", "used": {"cpu": 2, "memory": 0}}])
    page.goto("/#/nodes?search=rack=r")
    expect(page.locator(".totals span")).to_have_text(
        ["75% allocated: 6 of 8 cpu on 2 open nodes", "50% used: 2 of 4 cpu on 1 measured node"]
    )
    page.get_by_label("Resource").select_option("gpu")
    expect(page.locator(".totals")).to_have_text("No open node here has gpu.")


def test_nodes_are_found_by_state_and_by_parts_of_words(server: Server, page: Page) -> None:
    add_nodes(server, "x", 2, rack="r10", cpu=1)
    server.call("POST /v1/drain", {"nodes": ["x1"], "reason": "Broken fan"})
    server.call("POST /v1/drain", {"nodes": ["x1", "n2"], "from": "in 2h", "until": "in 3h"})
    names, states = page.locator("td.name"), page.get_by_role("group", name="State").get_by_role("button")
    page.goto("/#/nodes?search=rack=r")
    expect(states).to_have_text(["all 4", "open 3", "drained 1", "maintenance planned 2", "lost 0"])
    for state, found in [
        ("drained", ["x1"]),
        ("planned", ["n2", "x1"]),
        ("lost", []),
        ("all", ["n1", "n2", "x1", "x2"]),
    ]:
        states.filter(has_text=state).click()
        expect(names).to_have_text(found)
    for search, found in [("rack = r1", ["n1", "n2"]), ("FAN", ["x1"]), ("RAC=10", ["x1", "x2"]), ("2 r10", ["x2"])]:
        page.get_by_label("Search nodes").fill(search)
        expect(names).to_have_text(found)


def test_the_panel_takes_and_returns_the_focus_and_fills_a_phone(page: Page) -> None:
    page.goto("/#/nodes?node=n1")
    expect(page.get_by_role("heading", name="n1")).to_be_focused()
    page.get_by_label("Close the node's details").click()
    expect(page.locator("canvas")).to_be_focused()
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        for opener, name in [(page.get_by_role("link", name="n2"), "n2"), (page.locator("canvas"), "n1")]:
            opener.focus()
            if name == "n1":
                page.keyboard.press("End")
                page.keyboard.press("ArrowLeft")
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name=name)).to_be_focused()
            if width == 390:
                assert page.locator(".detail").bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 800}
            page.keyboard.press("Escape")
            expect(opener).to_be_focused()


def test_a_drain_has_a_reason_and_windows_are_planned_in_local_time(server: Server, browser: Browser) -> None:
    with browser.new_page(timezone_id="Asia/Tokyo", base_url=server.url) as page:
        page.goto(f"/#token={server.token}")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        page.goto("/#/nodes?node=n1")
        reasons = page.locator(".reasons li")
        confirm(page, "Drain", "Drain the node", Reason="<b>fan</b>")
        expect(reasons).to_contain_text(["<b>fan</b>"])

        year = datetime.now(UTC).year + 1
        confirm(page, "Plan maintenance", "Plan the window", From=f"{year}-03-02T09:00", Until=f"{year}-03-01T09:00")
        expect(page.get_by_role("alert")).to_contain_text("not after its start")
        page.get_by_role("dialog").get_by_label("Until").fill(f"{year}-03-02T12:00")
        page.get_by_role("button", name="Plan the window").click()
        confirm(page, "Plan maintenance", "Plan the window", Until=f"{year}-03-01T09:00", Reason="firmware")
        expect(reasons).to_contain_text(["fan", re.compile("In maintenance.*firmware"), "09:00 to"])
        confirm(page, "Cancel window", "Cancel the window")
        expect(page.locator(".standing .badge")).to_have_text(["drained", "maintenance planned"])
        [window] = server.call("GET /v1/nodes/n1")["maintenance"]
        assert window["from"] == datetime(year, 3, 2, tzinfo=UTC).timestamp()


def test_a_user_reads_the_reasons_and_is_offered_no_change(server: Server, visitor: Page) -> None:
    server.call("POST /v1/drain", {"nodes": ["n1"], "until": "in 3h", "reason": "firmware"})
    visitor.goto("/#/nodes?node=n1")
    visitor.get_by_label("Token").fill(server.call("POST /v1/tokens", {"user": "ann"})["token"])
    visitor.keyboard.press("Enter")
    expect(visitor.locator(".reasons")).to_contain_text("firmware")
    expect(visitor.locator(".detail button:not(.close)")).to_have_count(0)


def test_a_node_that_is_set_aside_is_reopened(server: Server, page: Page, tmp_path: Path) -> None:
    """The task waits for the other node, which is full, rather than fail."""
    with agent(server, tmp_path, "a1", "--resource", "cpu=1"), agent(server, tmp_path, "a2", "--resource", "cpu=1"):
        page.goto("/#/nodes")
        expect(page.get_by_role("link", name=re.compile("^a[12]$"))).to_have_count(2)
        script = f"for _ in $(seq 600); do [ -e {tmp_path}/go ] && break; sleep 0.1; done"
        for name, command, nodes in [("full", ["sh", "-c", script], ["a2"]), ("typo", ["/no/such"], ["a1", "a2"])]:
            tasks = [{"command": command, "resources": {"cpu": 1}, "nodes": nodes}]
            server.call("POST /v1/apps", [{"name": name, "queue": "web", "tasks": tasks}])
        page.get_by_role("button", name="set aside 1").click()
        expect(page.locator("td.name")).to_have_text(["a1"])
        page.get_by_role("link", name="a1", exact=True).click()
        expect(page.locator(".reasons")).to_contain_text(re.compile(r"Set aside for \S+, for another .*/no/such"))
        server.call("POST /v1/apps/typo/suspend")
        confirm(page, "Reopen", "Reopen the node")
        expect(page.locator(".standing")).to_have_text("open")
        assert "faults" not in server.call("GET /v1/nodes/a1")
        (tmp_path / "go").touch()
        page.goto("/#/apps/full")
        expect(page.locator(".heading .badge")).to_have_text("finished")


def test_a_failed_check_is_shown_and_a_lost_node_is_removed(browser: Browser, tmp_path: Path) -> None:
    check = tmp_path / "check"
    check.write_text("#!/bin/sh\necho no scratch; exit 1\n")
    check.chmod(0o700)
    started = serving(os.environ["ALLOTTER_BINARY"], '[server]\nnode_timeout = "3s"')
    with started as server, browser.new_page(base_url=server.url) as page:
        page.goto(f"/#token={server.token}")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        with agent(server, tmp_path, "a1", "--health-check", str(check)):
            page.goto("/#/nodes?state=unhealthy")
            page.get_by_role("link", name="a1", exact=True).click()
            expect(page.locator(".reasons")).to_contain_text("no scratch")
            expect(page.get_by_role("button", name="Undrain")).to_have_count(0)
        page.get_by_role("button", name="lost 1").click()
        confirm(page, "Remove", "Remove the node")
        expect(page.locator(".map")).to_contain_text("No node matches")
        assert "a1" not in [node["name"] for node in server.call("GET /v1/nodes")["items"]]
