"""Whether a scenario depends on delay scheduling. Many use `prefer` only to put a task on a node that is free."""

import functools
import json
import os
import subprocess
import tempfile

from cluster import PATIENCE_SECONDS
from player.scenario import parse, unparse


@functools.cache
def delay_matters(text: str) -> bool:
    """Whether any of the simulator's decisions changes when no task holds out."""
    tables = parse(text)
    apps = [{**app, "delay": {"policy": "none"}} for app in tables["app"]]
    return decisions(text) != decisions(unparse({**tables, "app": apps}))


def decisions(text: str) -> object:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(text)
        file.flush()
        # It exits with 1 if an expectation is missed, and prints its decisions all the same.
        command = [os.environ["ALLOTTER_BINARY"], "simulate", file.name, "-o", "json"]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS)
    return json.loads(done.stdout)["decisions"]
