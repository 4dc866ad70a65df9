import pytest

from bench import timing
from bench.timing import Effort, measure


@pytest.fixture
def lasting(monkeypatch):
    """Makes calls that take these times in turn, on a clock that nothing else moves."""
    now = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])

    def make(*seconds):
        times = iter(seconds)
        return lambda: now.append(now.pop() + next(times))

    return make


def test_the_first_call_stays_out_of_the_median(lasting):
    result = measure({"fit": lasting(9, 1, 4, 2)}, Effort(seconds=100, most=3))
    assert result == {"fit": {"first": 9, "median": 2, "low": 1, "high": 4, "repeats": 3}}


@pytest.mark.parametrize(("seconds", "least", "repeats"), [(2, 0, 0), (2, 1, 1), (7, 0, 2)])
def test_repeats_stop_before_the_time_is_up(lasting, seconds, least, repeats):
    result = measure({"fit": lasting(*[3] * 9)}, Effort(seconds, least))["fit"]
    assert (result["median"], result["repeats"]) == (3, repeats)


def test_calls_take_turns():
    order = []
    measure({"a": lambda: order.append("a"), "b": lambda: order.append("b")}, Effort(0, least=1))
    assert order == ["a", "b", "a", "b"]
