"""Usage: app.py GATE COUNT. Once the file GATE exists, sums the numbers below COUNT on all executors at once."""

import socket
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyspark import BarrierTaskContext, SparkContext  # type: ignore[import-not-found]


def add_up(numbers: Iterable[int]) -> Iterator[tuple[str, int]]:
    # No task passes the barrier until all run, so an app with only some of its executors never ends.
    BarrierTaskContext.get().barrier()
    yield socket.gethostname(), sum(numbers)


def main(gate: Path, count: int) -> None:
    # The context creates the executors' pods. Until then, only the scheduler keeps their capacity.
    while not gate.exists():
        time.sleep(0.2)
    with SparkContext() as spark:
        executors = int(spark.getConf().get("spark.executor.instances"))
        sums = dict(spark.parallelize(range(count), executors).barrier().mapPartitions(add_up).collect())
    print(f"sum {sum(sums.values())} from {len(sums)} executors")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
