import multiprocessing

import joblib
import pytest

from gpuforest.threads import count_threads


def test_negative_numbers_count_back_from_the_usable_cores():
    cores = joblib.cpu_count()
    counts = [count_threads(n_jobs) for n_jobs in (None, -1, -2, -cores - 5, 3)]
    assert counts == [cores, cores, max(1, cores - 1), 1, 3]


@pytest.mark.filterwarnings("error")
def test_a_daemon_process_gets_its_threads_without_a_warning(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert count_threads(3) == 3
