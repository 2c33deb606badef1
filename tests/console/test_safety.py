"""Text stays text, the token stays put, and no other site can use the console."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import quote

import pytest
from playwright.sync_api import Error, Page, Route, expect

from rig import Server

MARKUP = "<img src=x onerror=alert(1)><u>bold</u>"


def expect_as_text(page: Page, selector: str) -> None:
    expect(page.locator(selector)).to_contain_text(MARKUP)
    expect(page.locator("main img, main u")).to_have_count(0)


def test_markup_in_a_command_a_log_a_search_or_a_link_is_text(server: Server, page: Page, tolerated: list[str]) -> None:
    server.call("POST /v1/apps", [{"name": "echo", "queue": "web", "tasks": [{"command": ["echo", MARKUP]}]}])
    page.goto("/#/apps/echo")
    expect_as_text(page, ".requests")
    expect_as_text(page, ".log")
    page.goto(f"/#/apps?search={quote(MARKUP)}")
    expect(page.get_by_label("Search apps")).to_have_value(MARKUP)
    page.goto(f"/#/nodes?label={quote(MARKUP)}")
    expect_as_text(page, "select[name=label]")
    tolerated.append("404")
    page.goto(f"/#/apps/{quote(MARKUP, safe='')}")
    expect_as_text(page, "main [role=alert]")


def test_markup_in_a_name_or_label_is_refused_and_would_be_text(server: Server, page: Page) -> None:
    for path, entry in [("apps", {"name": MARKUP}), ("nodes", {"name": "x", "labels": {"rack": MARKUP}})]:
        with pytest.raises(HTTPError, match="422"):
            server.call(f"POST /v1/{path}", [entry])

    def rename(route: Route) -> None:
        text = json.dumps(server.call(f"GET {route.request.url.removeprefix(server.url)}"))
        route.fulfill(body=text.replace("patient", MARKUP).replace('"r1"', json.dumps(MARKUP)))

    page.route("**/v1/console/**", rename)
    for link, selector in [("apps", "tbody"), ("apps/patient", "h1"), ("nodes?node=n1", ".labels"), ("", ".waiters")]:
        page.goto(f"/#/{link}")
        expect_as_text(page, selector)


def test_the_policy_lets_no_string_become_markup(page: Page, tolerated: list[str]) -> None:
    tolerated.append("TrustedHTML")
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("text => { document.body.innerHTML = text }", MARKUP)


def test_the_token_is_in_no_address_cookie_or_lasting_storage(server: Server, page: Page) -> None:
    assert page.url == f"{server.url}/#/"
    assert server.token not in page.content() + json.dumps(page.context.storage_state())
    other = page.context.new_page()
    other.goto("/#/apps")
    other.get_by_role("button", name="Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_label("Token")).to_be_visible()
        assert tab.evaluate("sessionStorage.length") == 0


def test_a_user_is_offered_only_what_they_may_do(server: Server, visitor: Page, tolerated: list[str]) -> None:
    page, ann = visitor, server.call("POST /v1/tokens", {"user": "ann"})
    server.call("POST /v1/apps", [{"name": "echo", "queue": "web", "tasks": [{"command": ["echo", "secret"]}]}])
    tolerated += ["401", "403"]
    page.goto("/#/apps/echo")
    agent = server.call("POST /v1/tokens", {"agent": "n9"})["token"]
    for token, said in [("wrong", "not valid"), (agent, "only to run its node"), (ann["token"], "log is private")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(said)
    assert "secret" not in page.content()
    for link, shown in [("apps/patient", "Why it waits"), ("nodes?node=n1", "Node n1")]:
        page.goto(f"/#/{link}")
        expect(page.get_by_label(shown)).to_be_visible()
        expect(page.locator("button.end, .changes")).to_have_count(0)
    server.call(f"DELETE /v1/tokens/{ann['id']}")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_no_change_is_offered_where_kubernetes_makes_them(server: Server, page: Page) -> None:
    context = server.call("GET /v1/console/context") | {"kubernetes": True, "demo": True}
    page.route("**/v1/console/context", lambda route: route.fulfill(json=context))
    for link, shown in [("apps/patient", "Why it waits"), ("nodes?node=n1", "Node n1")]:
        page.goto(f"/#/{link}")
        expect(page.get_by_label(shown)).to_be_visible()
        expect(page.locator("button.end, .changes")).to_have_count(0)
        expect(page.locator(".banner")).to_contain_text("simulated")


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body></body>")


@pytest.fixture
def elsewhere() -> Iterator[str]:
    """Another origin on the same host, to which even the strictest cookie would go."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as site:
        threading.Thread(target=site.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def test_another_origin_can_neither_frame_it_nor_act(
    server: Server, page: Page, elsewhere: str, tolerated: list[str]
) -> None:
    tolerated += ["frame-ancestors", "CORS", "Failed to load resource"]
    other = page.context.new_page()
    other.goto(elsewhere)
    with other.expect_console_message(lambda said: "frame-ancestors" in said.text):
        other.evaluate("url => { document.body.appendChild(document.createElement('iframe')).src = url }", server.url)
    assert other.frames[1].locator("#console").count() == 0

    attempt = (
        "([url, options]) => fetch(url, { credentials: 'include', ...options }).then(() => 'sent', () => 'blocked')"
    )
    for path, method in [("apps", "GET"), ("apps/patient", "DELETE")]:
        assert other.evaluate(attempt, [f"{server.url}/v1/{path}", {"method": method}]) == "blocked"
    with other.expect_response("**/drain") as drain:
        other.evaluate(attempt, [f"{server.url}/v1/nodes/n1/drain", {"method": "POST", "mode": "no-cors"}])
    assert drain.value.status == 401
    assert not server.call("GET /v1/nodes/n1")["drained"]
    assert server.call("GET /v1/apps/patient")["state"] == "waiting"
