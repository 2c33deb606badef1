"""Fixtures. They need the namespaces and variables that `run` sets up."""

from collections.abc import Iterator

import pytest

from clusters import Cluster, allotter_cluster


@pytest.fixture
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """An idle Allotter cluster for one test. `cluster.env` has Slurm's commands and `allotter` on its PATH."""
    with allotter_cluster(tmp_path_factory.mktemp("allotter")) as started:
        yield started
