"""Times each page of the console on a server with 10,000 nodes and 100,000 tasks.

    PYTHONPATH=tests/console target/console-tools/bin/python benches/console.py target/release/allotter

`tests/console/run` makes that environment. A load starts in a new tab with nothing cached, and ends with the first
frame after the page's content is in place.
"""

import argparse
import random
import statistics
import time

from playwright.sync_api import Browser

from rig import Server, chromium, serving

RACKS, NODES_PER_RACK = 250, 40
DEPARTMENTS, TEAMS = 20, 50
TASKS = 100_000
APPS_PER_CALL = 10_000

PAGES = {
    "overview": "",
    "queues": "queues",
    "usage": "usage",
    "apps": "apps",
    "apps, searched": "apps?search=job-12&state=running",
    "a waiting app": "apps/too-large",
    "nodes": "nodes",
    "nodes by rack, one open": "nodes?label=rack&node=r7-1",
}

NOTE_FIRST_FRAME = """
self.drawn = new Promise((resolve) => {
  new MutationObserver(() => {
    if (document.querySelector("main .card")) requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { childList: true, subtree: true });
});
"""

QUEUES = [f"root.d{department}.t{team}" for department in range(DEPARTMENTS) for team in range(TEAMS)]
CONFIG = "".join(f'[[queue]]\nname = "{queue}"\nguaranteed = {{ cpu = 200 }}\n' for queue in QUEUES)


def fill(server: Server, tasks_per_app: int) -> None:
    chance, size = random.Random(1), {"cpu": 32, "memory": "128Gi"}
    racks = [
        {"name": f"r{n}-", "count": NODES_PER_RACK, "resources": size, "labels": {"rack": f"r{n}", "zone": f"z{n % 4}"}}
        for n in range(RACKS)
    ]
    server.call("POST /v1/nodes", racks)

    def app(name: str, count: int, cpu: int) -> dict[str, object]:
        tasks = [{"count": count, "resources": {"cpu": cpu, "memory": f"{2 * cpu}Gi"}}]
        return {"name": name, "queue": chance.choice(QUEUES), "tasks": tasks}

    apps = [app(f"job-{n}", tasks_per_app, chance.choice([1, 1, 2, 6])) for n in range(TASKS // tasks_per_app)]
    for first in range(0, len(apps), APPS_PER_CALL):
        server.call("POST /v1/apps", apps[first : first + APPS_PER_CALL])
    deadline = time.monotonic() + 300
    while server.call("GET /v1/queues?limit=1")["items"][0]["waiting"] > 0:
        if time.monotonic() > deadline:
            raise RuntimeError("the tasks were not all placed")
        time.sleep(0.1)
    server.call("POST /v1/apps", [app("too-large", 100, 32)])


def load_milliseconds(browser: Browser, server: Server, link: str) -> float:
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.add_init_script(f"sessionStorage.setItem('allotter-token', '{server.token}'); {NOTE_FIRST_FRAME}")
        page.goto(f"{server.url}/#/{link}")
        taken = float(page.evaluate("drawn"))
        if failures := page.get_by_role("alert").all_inner_texts():
            raise RuntimeError(f"{link}: {failures}")
        return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("allotter", help="the path of the program")
    parser.add_argument("--runs", type=int, default=5, help="loads of each page (5)")
    parser.add_argument("--tasks-per-app", type=int, default=1, help="(1)")
    arguments = parser.parse_args()
    with serving(arguments.allotter, CONFIG, "--no-local-node") as server, chromium() as browser:
        fill(server, arguments.tasks_per_app)
        root = server.call("GET /v1/queues?limit=1")["items"][0]
        print(f"{RACKS * NODES_PER_RACK:,} nodes, {len(QUEUES):,} leaves, {root['apps']:,} apps", end=", ")
        print(f"{root['running']:,} running tasks\n{'page':<26}{'median':>10}{'slowest':>10}")
        for name, link in PAGES.items():
            times = [load_milliseconds(browser, server, link) for _ in range(arguments.runs)]
            print(f"{name:<26}{statistics.median(times):>7.0f} ms{max(times):>7.0f} ms", flush=True)


if __name__ == "__main__":
    main()
