"""Finding apps, and an app's page: its reasons, tasks, logs and actions."""

import re
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Locator, Page, Route, expect

from rig import Server

LOGS = "**/logs?*"


def submit(server: Server, name: str, script: str, count: int = 1, token: str | None = None, **keys: object) -> None:
    tasks = [{"count": count, "resources": {"cpu": "10m"}, "command": ["sh", "-c", script]}]
    server.call("POST /v1/apps", [{"name": name, "queue": "web", "tasks": tasks, **keys}], token)


def submit_managed(server: Server, name: str, count: int = 1, cpu: object = "1m", **keys: object) -> None:
    tasks = [{"count": count, "resources": {"cpu": cpu}}]
    server.call("POST /v1/apps", [{"name": name, "queue": "web", "tasks": tasks, **keys}])


def until(file: Path) -> str:
    return f"for _ in $(seq 600); do [ -e {file} ] && break; sleep 0.1; done"


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def confirm(page: Page, button: str) -> None:
    page.get_by_role("button", name=button, exact=True).click()
    page.locator("dialog .danger").click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def advance_until(page: Page, holds: Callable[[], bool]) -> None:
    """Runs the page's clock on, so that a test need not sit out the page's waits."""
    for _ in range(300):
        if holds():
            return
        page.clock.run_for(1000)
        page.wait_for_timeout(50)
    raise AssertionError("it never came to hold")


def test_a_log_goes_on_where_it_was_after_a_call_that_is_never_answered(
    server: Server, page: Page, tmp_path: Path
) -> None:
    submit(server, "talker", f"echo first; {until(tmp_path / 'go')}; echo second")
    page.clock.install()
    page.goto("/#/apps/talker")
    expect(page.get_by_role("log")).to_have_text("first")
    held: list[Route] = []
    page.route(LOGS, lambda route: route.continue_() if len(held) > 1 else held.append(route))
    advance_until(page, lambda: "may be behind" in region(page, "Log").inner_text())
    (tmp_path / "go").touch()
    advance_until(page, lambda: "second" in page.get_by_role("log").inner_text())
    expect(page.get_by_role("log")).to_have_text("first second")
    expect(region(page, "Log")).not_to_contain_text("may be behind")


def test_more_logs_are_followed_than_a_browser_has_connections(server: Server, page: Page, tmp_path: Path) -> None:
    submit(server, "talker", f"echo first; {until(tmp_path / 'go')}; echo second")
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs:
        tab.goto("/#/apps/talker")
        expect(tab.get_by_role("log")).to_have_text("first")
    (tmp_path / "go").touch()
    for tab in tabs:
        expect(tab.get_by_role("log")).to_have_text("first second")


def test_of_a_fast_log_only_the_end_is_fetched_and_drawn(server: Server, page: Page, tmp_path: Path) -> None:
    submit(server, "flood", f"echo first; {until(tmp_path / 'go')}; seq 1000000")
    page.goto("/#/apps/flood")
    log = page.get_by_role("log")
    expect(log).to_have_text("first")
    (tmp_path / "go").touch()
    expect(log).to_contain_text("999999 1000000")
    assert log.inner_text().split() == [str(n) for n in range(995_002, 1_000_001)]
    expect(region(page, "Log")).to_contain_text("This is the end of the log")
    calls = page.evaluate("performance.getEntriesByType('resource').map(call => [call.name, call.decodedBodySize])")
    assert 0 < max(size for name, size in calls if "/logs" in name) <= 256 << 10


def test_progress_bars_and_escape_codes_show_as_on_a_terminal(server: Server, page: Page, tmp_path: Path) -> None:
    before = r"\033]0;title\007\033[1;31mred\033(B\033[m\r\n 10%% ...\r 50%%\033[K\na 1\nb 1\n\033[2Aa 2\n\n\033[3"
    after = r"2mab\bc\033[0m\n"
    submit(server, "bars", f"printf '{before}'; {until(tmp_path / 'go')}; printf '{after}'")
    page.goto("/#/apps/bars")
    log = page.get_by_role("log")
    expect(log).to_have_text("red 50% a 2 b 1")
    (tmp_path / "go").touch()
    expect(log).to_have_js_property("textContent", "red\n 50%\na 2\nb 1\nac\n")


def test_a_count_of_tasks_leads_to_the_apps_that_have_them(server: Server, page: Page) -> None:
    submit_managed(server, "both", count=3, max_running=1)
    submit_managed(server, "partly", count=4, cpu="600m")
    for tile, names in [("Waiting", ["partly", "both", "patient"]), ("Running", ["partly", "both", "hog"])]:
        page.goto("/#/")
        page.get_by_role("link", name=f"{tile} tasks").click()
        expect(page.locator("td.name")).to_have_text(names)
    page.get_by_role("link", name="Remove the filter").click()
    expect(page.locator("td.name")).to_have_count(4)


def test_typed_filters_take_a_part_and_links_stay_exact(server: Server, page: Page) -> None:
    for user in ("ann", "joanna"):
        token = server.call("POST /v1/tokens", {"user": user})["token"]
        server.call("POST /v1/apps", [{"name": f"of-{user}", "queue": "web", "open": True}], token)
    names = page.locator("td.name")
    page.goto("/#/apps")
    for label, typed, found in [
        ("Queue", "TRA", ["hog"]),
        ("Search apps", "web jo", ["of-joanna"]),
        ("Search apps", "@2", ["patient"]),
        ("User", "an", ["of-joanna", "of-ann"]),
    ]:
        expect(names).to_have_count(4)
        page.get_by_label(label, exact=True).fill(typed)
        expect(names).to_have_text(found)
        page.get_by_label(label, exact=True).fill("")
    expect(names).to_have_count(4)
    page.get_by_role("link", name="ann", exact=True).click()
    expect(names).to_have_text(["of-ann"])


def test_a_failed_app_opens_on_the_exit_code_and_stderr_of_its_first_failure(server: Server, page: Page) -> None:
    submit(server, "sweep", 'echo fine; [ "$ALLOTTER_TASK" != 27 ] || { echo broken >&2; exit 3; }', count=30)
    page.goto("/#/apps/sweep")
    expect(region(page, "Task 27")).to_contain_text("Task 27 failed with exit code 3.")
    expect(page.get_by_role("log")).to_have_text("broken")
    confirm(page, "Rerun failed tasks")
    expect(region(page, "Task 27").locator("td[data-title=Outcome]")).to_have_text(["failed, exit code 3"] * 2)


def test_tasks_are_filtered_by_state_and_paged_both_ways(server: Server, page: Page) -> None:
    submit_managed(server, "many", count=100)
    page.goto("/#/apps/many")
    tasks = region(page, "Tasks")
    expect(tasks.get_by_role("button", name="running 100")).to_be_visible()
    server.call("POST /v1/reports", [{"app": "many", "task": str(n), "exit_code": 1} for n in range(40, 100, 2)])
    tasks.get_by_role("button", name="failed 30").click()
    for turn, shown in [("Next", "Tasks 90\N{EN DASH}98"), ("Previous", "Tasks 40\N{EN DASH}88")]:
        expect(tasks).to_contain_text("of 30 failed")
        tasks.get_by_role("link", name=turn).click()
        expect(tasks).to_contain_text(shown)
    tasks.get_by_role("button", name="Task 42").click()
    confirm(page, "Requeue task")
    outcomes = region(page, "Task 42").locator("td[data-title=Outcome]")
    expect(outcomes).to_have_text(["still running", "failed, exit code 1"])
    confirm(page, "Cancel task")
    expect(outcomes).to_have_text(["cancelled", "failed, exit code 1"])


def test_remedies_are_grouped_name_the_work_ahead_and_link_by_type(server: Server, page: Page) -> None:
    server.call("DELETE /v1/apps/patient")
    for name in ("early", "late"):
        submit_managed(server, name, cpu=2, queue="ml.train")
    page.goto("/#/apps/late")
    why = region(page, "Why it waits")
    expect(why.locator("ul")).to_have_text([re.compile("raise the max"), re.compile("add nodes")])
    expect(why).to_contain_text("and also one of these:")
    expect(why).to_contain_text("but the 1 app ahead of it in its queue")
    expect(why.get_by_role("link", name="hog")).to_have_attribute("href", "#/apps/hog")
    expect(why.locator("li").get_by_role("link")).to_have_attribute("href", re.compile(r"#/nodes\?node=n[12]$"))


def test_dependencies_are_links_with_their_states(server: Server, page: Page) -> None:
    submit_managed(server, "n1")
    submit_managed(server, "next", after=[{"app": "hog", "on": "start"}, {"app": "n1"}])
    page.goto("/#/apps?search=next")
    expect(page.locator("td.prose").get_by_role("link", name="n1")).to_have_attribute("href", "#/apps/n1")
    page.get_by_role("link", name="next", exact=True).click()
    cells = region(page, "Dependencies").locator("td")
    expect(cells).to_have_text(["hog", "running", "start", "met", "n1", "running", "succeed", "awaited"])
    server.call("DELETE /v1/apps/n1")
    submit_managed(server, "n1")
    expect(cells).to_have_text(["hog", "running", "start", "met", "n1", "cancelled", "succeed", "broken"])
    cells.get_by_role("link", name="n1").click()
    expect(page.locator(".heading")).to_contain_text(re.compile("n1cancelled"))


def test_the_owner_is_offered_what_the_state_allows_and_others_nothing(server: Server, visitor: Page) -> None:
    page, (ann, bob) = visitor, (server.call("POST /v1/tokens", {"user": user})["token"] for user in ("ann", "bob"))
    server.call("POST /v1/apps", [{"name": "hers", "queue": "web", "tasks": [{"resources": {"cpu": "1m"}}]}], ann)
    page.goto(f"/#token={ann}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.goto("/#/apps/hers")
    offered = page.locator(".heading button")
    expect(offered).to_have_text(["Suspend", "Requeue", "Cancel app"])
    confirm(page, "Suspend")
    expect(page.locator(".heading .badge")).to_have_text(["running", "suspended"])
    confirm(page, "Resume")
    confirm(page, "Requeue")
    expect(region(page, "Task 0").locator(".badge")).to_have_text("stopping")
    assert not server.call("GET /v1/apps/hers")["suspended"]
    for_bob = server.call("GET /v1/console/apps/hers", token=bob)
    assert for_bob["actions"] == for_bob["task"]["actions"] == []
    confirm(page, "Cancel app")
    expect(offered).to_have_text(["Rerun"])
    assert server.call("GET /v1/console/apps/hers", token=bob)["actions"] == []
