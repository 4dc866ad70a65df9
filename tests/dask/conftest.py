"""One real cluster of two worker processes on loopback, shared by these tests."""

import pytest

from tests.dask.support import start_cluster


@pytest.fixture(scope="session")
def cluster():
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client
