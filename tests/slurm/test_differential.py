"""Gives each file of cases/ to a new Slurm cluster and a new Allotter cluster, and compares what its checks record."""

import difflib
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import pytest

from clusters import PATIENCE, Cluster, allotter_cluster, slurm_cluster
from differences import DIFFERENCES, Difference

HERE = Path(__file__).parent
CASES = sorted(path.stem for path in (HERE / "cases").glob("*.sh"))

LAST_CHECK = "true # the end"

# Each check's result, by its command.
Results = dict[str, str]

# What changes from run to run. Dates and times keep their widths, so that columns are still compared.
VARYING = [
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDTHH:MM:SS"),
    (r"^\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}$", "DATE"),
    (r"\b00:0[0-4]:\d\d\b", "00:0M:SS"),
    (r"^(SLURM_TASK_PID)=\d+$", r"\1=PID"),
    (r"\(allotter [\d.]+\)", "(allotter VERSION)"),
    # Slurm reserves the name `default`. This one has its length, and sorts before `other` too.
    (r"\bgeneral\b", "default"),
]


def observe(
    case: str, start: Callable[[Path], AbstractContextManager[Cluster]], directory: Path, up: Barrier
) -> Results:
    work, record = directory / "work", directory / "record"
    work.mkdir()
    with start(directory / "cluster") as cluster:
        # Slurm starts ten times more slowly beside running cases. A cluster that fails to start fails only its own.
        with suppress(BrokenBarrierError):
            up.wait(PATIENCE)
        checks = ["timeout", str(2 * PATIENCE), str(HERE / "checks.sh"), f"{HERE}/cases/{case}.sh", str(record)]
        cluster.run("sh", "-c", '"$@" >../transcript 2>&1', "sh", *checks, cwd=work, timeout=3 * PATIENCE)
    return read(directory)


def read(directory: Path) -> Results:
    text = (directory / "record").read_text(errors="backslashreplace").replace(f"{directory}/work", "/WORK")
    fields = text.split("\0")[:-1]
    results: Results = {}
    for command, result in zip(fields[::2], fields[1::2], strict=True):
        for pattern, replacement in VARYING:
            result = re.sub(pattern, replacement, result, flags=re.MULTILINE)
        while command in results:
            command += " # again"
        results[command] = result
    return results


@pytest.fixture(scope="module")
def runs(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, list[Future[Results]]]]:
    """Starts all the selected cases at once, since they mostly wait."""
    selected = {item.name for item in request.session.items}
    cases = [case for case in CASES if f"test_same_as_slurm[{case}]" in selected]
    sides = {"slurm": slurm_cluster, "allotter": allotter_cluster}
    up = Barrier(len(sides) * len(cases))
    with ThreadPoolExecutor(up.parties) as pool:
        yield {
            case: [
                pool.submit(observe, case, start, tmp_path_factory.mktemp(f"{case}-{side}", numbered=False), up)
                for side, start in sides.items()
            ]
            for case in cases
        }


def expected(command: str, result: str, differences: list[Difference]) -> str:
    for difference in differences:
        if re.search(difference.command, command):
            result = re.sub(difference.slurm, difference.ours, result, flags=re.MULTILINE)
    return result


@pytest.mark.parametrize("case", CASES)
def test_same_as_slurm(case: str, runs: dict[str, list[Future[Results]]]) -> None:
    slurm, ours = (run.result() for run in runs[case])
    assert LAST_CHECK in slurm, "the case did not reach its end on Slurm"
    differences = [difference for difference in DIFFERENCES if case in difference.cases.split()]
    faults = [f"only Allotter ran: {command}" for command in ours if command not in slurm]
    for command, result in slurm.items():
        wanted, got = expected(command, result, differences), ours.get(command, "not run\n")
        if "gave up waiting" in result:
            faults.append(f"$ {command}\nSlurm {result}")
        elif wanted != got:
            lines = list(difflib.unified_diff(wanted.splitlines(), got.splitlines(), lineterm="", n=1))
            faults.append("\n".join([f"$ {command}", *(line for line in lines[2:] if not line.startswith("@@"))]))
    # A difference that Allotter has lost fails above. This finds those that Slurm's results give no cause for.
    for difference in differences:
        if all(expected(command, result, [difference]) == result for command, result in slurm.items()):
            faults.append(f"this difference is gone: {difference}")
    if faults:
        pytest.fail(f"{len(faults)} of {len(slurm)} checks (- Slurm, + Allotter):\n" + "\n".join(faults), pytrace=False)


def test_differences_name_cases() -> None:
    assert {case for difference in DIFFERENCES for case in difference.cases.split()} <= set(CASES)
