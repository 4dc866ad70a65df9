"""Data, a cluster and comparisons for the Dask tests."""

import dask.array as da
import numpy as np
from distributed import LocalCluster

import gpuforest
import gpuforest.dask


def start_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        # Without a dashboard the scheduler still serves its health routes, on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        memory_limit="4GiB",
    )


def problem(rows=600, seed=0):
    """X, three classes and an amount. Columns have many or few values, and some are missing."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 5))
    X[:, 3:] = np.round(X[:, 3:], 1)
    amount = X[:, 0] + X[:, 1] * X[:, 3] + generator.normal(scale=0.3, size=rows)
    X[generator.random(X.shape) < 0.05] = np.nan
    return X, np.digitize(amount, [-0.6, 0.6]), amount


def chunked(values, rows=170):
    return da.from_array(values, chunks=(rows, *values.shape[1:]))


def pair(name="RandomForestClassifier", **parameters):
    """The Dask estimator and the ordinary one, with the same parameters."""
    parameters = {"n_estimators": 15, "random_state": 3, "device": "cpu"} | parameters
    return getattr(gpuforest.dask, name)(**parameters), getattr(gpuforest, name)(**parameters)


def assert_same_model(found, expected):
    for name, array in expected._forest.arrays().items():
        np.testing.assert_array_equal(getattr(found._forest, name), array, name, strict=True)
    assert found._state.fingerprint == expected._state.fingerprint
    attributes = expected._attributes(expected._state)
    assert found._attributes(found._state).keys() == attributes.keys()
    for name, value in attributes.items():
        np.testing.assert_equal(getattr(found, name), value, name)
