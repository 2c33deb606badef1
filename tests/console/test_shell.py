"""What is around every page: signing in across tabs, dialogs, notices, scrolling, and slow answers."""

import re

import pytest
from playwright.sync_api import Page, Route, expect

from conftest import CONFIG
from rig import Server


def hold(page: Page, pattern: str) -> list[Route]:
    """Calls that match get no answer until the test gives one."""
    held: list[Route] = []
    page.route(pattern, lambda route: held.append(route))
    return held


def first_of(page: Page, held: list[Route]) -> Route:
    for _ in range(3000):
        if held:
            return held.pop(0)
        page.wait_for_timeout(10)
    raise AssertionError("no call was made")


def open_tab(page: Page, address: str, user: str) -> Page:
    tab = page.context.new_page()
    tab.goto(address)
    expect(tab.locator(".user")).to_have_text(user)
    return tab


def admin(server: Server) -> str:
    return str(server.call("GET /v1/console/context")["user"])


def test_a_tab_that_was_away_during_a_sign_out_comes_back_signed_out(server: Server, page: Page) -> None:
    other = open_tab(page, "/#/apps", admin(server))
    other.goto("about:blank")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    other.go_back()
    for tab in (other, page):
        expect(tab.get_by_label("Token")).to_be_visible()
        assert tab.evaluate("sessionStorage.length") == 0


def test_all_tabs_have_the_user_who_signed_in_last(server: Server, page: Page, tolerated: list[str]) -> None:
    away = open_tab(page, "/#/apps", admin(server))
    away.goto("about:blank")
    page.goto("/#/apps/patient")
    page.get_by_role("button", name="Cancel app").click()
    ann = server.call("POST /v1/tokens", {"user": "ann"})["token"]
    newest = open_tab(page, f"/#token={ann}", "ann")
    away.go_back()
    for tab in (page, away):
        expect(tab.locator(".user")).to_have_text("ann")
    expect(page.get_by_role("dialog")).to_have_count(0)

    tolerated.append("401")
    newest.goto("/#token=wrong")
    expect(newest.get_by_role("alert")).to_contain_text("not valid")
    open_tab(page, "/", "ann")


def test_a_link_that_cannot_be_checked_signs_no_tab_out(server: Server, page: Page, tolerated: list[str]) -> None:
    tolerated.append("503")
    other = page.context.new_page()
    held = hold(other, "**/v1/console/context")
    other.goto("/#token=expired")
    first_of(other, held).fulfill(status=503)
    expect(other.get_by_role("alert")).to_contain_text("503")
    open_tab(page, "/", admin(server))


def test_a_call_under_way_cannot_be_dismissed_and_its_refusal_is_shown(page: Page, tolerated: list[str]) -> None:
    tolerated.append("Failed to load resource")
    page.goto("/#/apps/patient")
    held, dialog = hold(page, "**/v1/apps/%40*"), page.get_by_role("dialog")
    page.get_by_role("button", name="Cancel app").click()
    page.get_by_role("button", name="Cancel the app").click()
    expect(dialog.get_by_role("status")).to_contain_text("under way")
    dialog.get_by_role("button", name="Keep it").dispatch_event("click")
    for key in ("Escape", "Escape", "Enter"):
        page.keyboard.press(key)
    page.go_back()
    expect(page.locator("h1")).to_have_text("Overview")
    expect(dialog.get_by_role("status")).to_be_visible()
    first_of(page, held).fulfill(status=409, json={"detail": "it is too late", "help": "look again"})
    expect(dialog.get_by_role("alert")).to_have_text("It is too late. Look again.")
    assert held == []

    page.get_by_role("button", name="Cancel the app").click()
    first_of(page, held).abort()
    expect(dialog.get_by_role("alert")).to_contain_text("may have been made")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)


@pytest.mark.parametrize(
    ("text", "cause"), [('[[queue]]\nnmae = "root.x"\n', "nmae"), ("", "is empty")], ids=["key", "empty"]
)
def test_a_faulty_configuration_is_noted_until_it_is_mended(server: Server, page: Page, text: str, cause: str) -> None:
    notice, file = page.locator(".banner.config"), server.folder / "config.toml"
    file.write_text(text)
    expect(notice).to_contain_text(cause)
    page.keyboard.press("2")
    expect(page.get_by_role("link", name="train")).to_be_visible()
    expect(notice).to_contain_text("was not applied")
    ann = server.call("POST /v1/tokens", {"user": "ann"})["token"]
    assert server.call("GET /v1/console/context", token=ann)["refused_config"] == {"on_standby": False, "cause": None}
    file.write_text(CONFIG)
    expect(notice).to_have_count(0)


def test_a_chart_forgets_the_pointer_when_a_shortcut_leaves_the_page(page: Page) -> None:
    page.locator(".plot").first.hover()
    expect(page.locator(".times b").first).to_be_visible()
    page.keyboard.press("3")
    expect(page.get_by_role("heading", name="Apps")).to_be_visible()
    page.mouse.move(0, 0)
    page.keyboard.press("1")
    expect(page.locator(".plot").first).to_be_visible()
    expect(page.locator(".times b")).to_have_count(0)


def test_a_chart_is_read_by_keyboard(server: Server, page: Page) -> None:
    overview = server.call("GET /v1/console/overview")
    now = overview["history"][-1]
    overview["history"] = [now | {"at": now["at"] - 5 * age, "running": 70 + age} for age in (2, 1, 0)]
    page.route("**/v1/console/overview", lambda route: route.fulfill(json=overview))
    chart = page.get_by_role("region", name="Tasks", exact=True)
    running = chart.locator(".legend b").first
    expect(running).to_have_text("70")
    chart.locator(".plot").focus()
    for key, value in [("ArrowLeft", "71"), ("Home", "72"), ("ArrowLeft", "72"), ("Tab", "70")]:
        page.keyboard.press(key)
        expect(running).to_have_text(value)


def test_back_paging_and_pausing_keep_the_place_and_the_filters(server: Server, page: Page) -> None:
    server.call("POST /v1/apps", [{"name": f"a{n}", "queue": "web", "open": True} for n in range(100)])
    page.goto("/#/apps?queue=root.web")
    link = page.get_by_role("link", name="a60", exact=True)
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 0

    def expect_same_place() -> None:
        expect(link).to_be_in_viewport()
        assert page.evaluate("scrollY") == top
        expect(page).to_have_url(re.compile(r"apps\?queue=root.web$"))

    for leave in (page.go_back, page.locator("a.back").click):
        link.click()
        expect(page.locator("h1")).to_have_text("a60")
        leave()
        expect_same_place()
        expect(link).to_be_focused()
    page.reload()
    expect_same_place()
    expect(page.get_by_role("button", name="Live")).to_be_in_viewport()
    page.keyboard.press("p")
    expect(page.get_by_role("button", name="Paused")).to_be_visible()
    expect_same_place()

    older = page.get_by_role("link", name="Older")
    older.click()
    expect(page.get_by_role("link", name="a49")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_visible()
    expect(older).to_be_in_viewport()


def test_the_answer_to_one_query_does_not_pass_for_that_of_another(page: Page, tolerated: list[str]) -> None:
    tolerated.append("Failed to load resource")
    page.goto("/#/apps")
    hog, main = page.get_by_role("link", name="hog"), page.get_by_role("main")
    expect(hog).to_be_visible()
    hold(page, "**/v1/console/apps?*failed*")
    page.get_by_role("button", name="failed").click()
    expect(main).to_have_attribute("aria-busy", "true")
    expect(main.locator(".card")).to_have_css("opacity", "0.35")

    page.route("**/v1/console/apps?*finished*", lambda route: route.abort())
    page.get_by_role("button", name="finished").click()
    expect(page.get_by_role("heading", name="No answer")).to_be_visible()
    expect(hog).to_have_count(0)
