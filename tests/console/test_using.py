"""What people do with the console."""

import json
import os
import re
import socket
from pathlib import Path

from playwright.sync_api import Browser, Page, Route, expect

from rig import Server, serving


def test_sign_in_find_a_waiting_app_read_its_reason_and_cancel_it(server: Server, visitor: Page) -> None:
    page = visitor
    page.goto("/")
    page.get_by_label("Token").fill(f" {server.token} ")
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Apps", exact=True).click()
    page.get_by_role("button", name="waiting").click()
    expect(page.locator("td.name")).to_have_text(["patient"])
    page.get_by_role("link", name="patient").click()
    why = page.get_by_role("region", name="Why it waits")
    expect(why).to_contain_text("2 short of cpu")
    expect(why).to_contain_text("hog of")

    page.get_by_role("button", name="Cancel app").click()
    page.get_by_role("button", name="Keep it").click()
    assert server.call("GET /v1/apps/patient")["state"] == "waiting"
    page.get_by_role("button", name="Cancel app").click()
    page.get_by_role("button", name="Cancel the app").click()
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    assert server.call("GET /v1/apps/patient")["state"] == "cancelled"


def test_apps_are_paged_and_a_search_is_a_link(server: Server, page: Page) -> None:
    server.call("POST /v1/apps", [{"name": f"a{n}", "queue": "web", "open": True} for n in range(60)])
    page.goto("/#/apps")
    expect(page.locator("td.name").first).to_have_text("a59")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("td.name").first).to_have_text("a9")
    page.get_by_label("Search apps").fill("A59")
    expect(page.locator("td.name")).to_have_text(["a59"])

    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("td.name")).to_have_text(["a59"])
    expect(other.get_by_label("Search apps")).to_have_value("A59")


def test_the_queue_tree_shows_quotas_and_collapses(page: Page) -> None:
    page.goto("/#/queues")
    train = page.get_by_role("row").filter(has=page.get_by_role("link", name="train"))
    expect(train.locator("td.number")).to_have_text(["6", "", "2", "4", "7", "6", "", re.compile(r"\d%"), ""])
    web = page.get_by_role("row").filter(has=page.get_by_role("link", name="web"))
    expect(web.locator("td[data-title='Budget left']")).to_have_text(re.compile(r"500 of 500 hrenews in \d"))
    expect(page.get_by_role("row").filter(has_text="ml").locator("td[data-title=Borrowed]")).to_have_text("4")
    page.get_by_role("button", name="Queues in root.ml").click()
    page.reload()
    expect(page.locator("td.name")).to_have_text(["root", "ml", "web"])


def test_a_node_is_drained_and_undrained_by_keyboard_alone(server: Server, page: Page) -> None:
    page.keyboard.press("4")
    expect(page.get_by_role("heading", name="Nodes")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("rack=r1")
    expect(page.locator(".heading")).to_contain_text("2 nodes")

    def tab_to(selector: str) -> None:
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        raise AssertionError(f"Tab does not reach {selector}")

    tab_to("canvas")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".readout")).to_have_text("n2 · cpu 4 · allocated 3 (75%)")
    page.keyboard.press("Enter")
    detail = page.get_by_label("Node n2")
    expect(detail).to_contain_text("hog")
    tab_to(".changes button")
    for state, keys in [("drained", ["Enter", "Enter"]), ("open", ["Enter", "Tab", "Enter"])]:
        for key in keys:
            page.keyboard.press(key)
        expect(detail.locator(".badge")).to_have_text(state)
        assert server.call("GET /v1/nodes/n2")["drained"] == (state == "drained")


def test_updates_keep_focus_and_selection(server: Server, page: Page) -> None:
    page.goto("/#/apps")
    link = page.get_by_role("link", name="patient")
    link.focus()
    link.evaluate("link => getSelection().selectAllChildren(link)")
    server.call("POST /v1/apps", [{"name": "newcomer", "queue": "web", "open": True}])
    expect(page.locator("td.name")).to_have_text(["newcomer", "patient", "hog"])
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "patient"


def test_an_answer_that_crosses_a_change_of_address_is_not_drawn_as_the_new_page(page: Page) -> None:
    def move_on(route: Route) -> None:
        page.evaluate("history.replaceState(null, '', '#/queues')")
        route.continue_()

    page.route("**/v1/console/overview", move_on)
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()


def test_a_hidden_tab_makes_no_calls(page: Page) -> None:
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.clock.install()
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.evaluate(hide, True)
    page.evaluate("() => { const real = fetch; self.calls = 0; self.fetch = (...a) => (calls++, real(...a)) }")
    page.clock.run_for(60_000)
    assert page.evaluate("calls") == 0
    page.evaluate(hide, False)
    assert page.evaluate("calls") > 0


def test_a_log_is_followed(server: Server, page: Page, tmp_path: Path) -> None:
    script = f"echo first; echo aside >&2; for _ in $(seq 600); do [ -e {tmp_path}/go ] && break; sleep 0.1; done"
    tasks = [{"command": ["sh", "-c", f"{script}; echo second"]}]
    server.call("POST /v1/apps", [{"name": "talker", "queue": "web", "tasks": tasks}])
    page.goto("/#/apps/talker")
    expect(page.get_by_role("log")).to_have_text("first")
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text("first second")
    page.get_by_role("button", name="stderr").click()
    expect(page.get_by_role("log")).to_have_text("aside")


def test_every_page_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 390, "height": 800})
    for link in ("queues", "apps", "apps/patient", "nodes?node=n1&label=rack", ""):
        page.goto(f"/#/{link}")
        expect(page.locator("main .card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, link


def test_bad_links_and_a_server_that_is_down_are_explained(server: Server, page: Page, tolerated: list[str]) -> None:
    tolerated.append("Failed to load resource")
    for link, words in [("apps/gone", "gone"), ("apps?state=asleep", "asleep"), ("nowhere", "no such page")]:
        page.goto(f"/#/{link}")
        expect(page.get_by_role("alert")).to_contain_text(words)
    page.goto("/#/apps")
    expect(page.get_by_role("link", name="hog")).to_be_visible()
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(page.get_by_role("link", name="hog")).to_be_visible()


def test_a_server_for_kubernetes_has_the_console_and_says_that_it_is_empty(browser: Browser, tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        contexts = [{"name": "c", "context": {"cluster": "c"}}]
        kubeconfig = {"current-context": "c", "contexts": contexts, "clusters": [{"name": "c", "cluster": cluster}]}
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        started = serving(os.environ["ALLOTTER_BINARY"], "", "--kubernetes", KUBECONFIG=str(tmp_path / "config"))
        with started as server, browser.new_page() as page:
            page.goto(f"{server.url}/#token={server.token}")
            expect(page.locator("main")).to_contain_text(re.compile("No nodes yet.*Kubernetes"))
