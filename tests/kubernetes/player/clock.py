"""Allotter's wall clock, which stands still until it is set. Every scheduling rule reads that clock."""

import mmap
import os
import shlex
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

# Like the simulator's first day, it is Monday, 1 January of a year with no leap day.
START = datetime(2029, 1, 1, tzinfo=UTC)
LIBRARY = "clock.so"


def build_library(directory: Path) -> None:
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", directory / LIBRARY, source], check=True)


def timestamp(at: int) -> str:
    return (START + timedelta(milliseconds=at)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Clock:
    """`program` runs ALLOTTER_BINARY under this clock. `directory` must have the library."""

    def __init__(self, directory: Path, name: str) -> None:
        file = directory / f"{name}.clock"
        file.write_bytes(bytes(8))
        with file.open("r+b") as opened:
            self.nanoseconds = memoryview(mmap.mmap(opened.fileno(), 0)).cast("q")
        self.set(0)
        binary = Path(os.environ["ALLOTTER_BINARY"]).resolve()
        command = ["env", f"LD_PRELOAD={directory / LIBRARY}", f"SCENARIO_CLOCK={file}", str(binary)]
        self.program = directory / f"{name}.sh"
        self.program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        self.program.chmod(0o700)

    def set(self, at: int) -> None:
        self.nanoseconds[0] = (int(START.timestamp()) * 1000 + at) * 1_000_000

    def seconds(self) -> float:
        return self.nanoseconds[0] / 1e9
