"""From the `n_jobs` parameter to a number of threads."""

from numbers import Integral

from joblib import cpu_count


def count_threads(n_jobs: int | None) -> int:
    """None and -1 are all usable cores, -2 all but one, and so on.

    joblib's `effective_n_jobs` counts processes, so in a daemon process it warns and gives 1.
    """
    n_jobs = -1 if n_jobs is None else n_jobs
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    return n_jobs if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs)
