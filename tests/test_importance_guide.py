import re
from pathlib import Path

import pytest
from matplotlib import pyplot

GUIDE = Path(__file__).parents[1] / "docs" / "importance.md"


@pytest.mark.filterwarnings("ignore:CuPy is installed but cannot use a GPU")
def test_the_guide_runs_and_finds_what_it_says():
    pyplot.switch_backend("agg")
    found = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.S)), found)
    pyplot.close("all")

    model, selected, X_test, y_test = map(found.get, ("model", "selected", "X_test", "y_test"))
    assert found["curve"][-1] == pytest.approx(1 - model.oob_score_)
    assert found["curve"][200:].std() < 0.005
    assert found["grouped"].importances_mean[0] > 2 * found["result"].importances_mean.max()
    assert 5 <= len(selected) < 30
    assert not set(selected) & set(found["noise"])
    assert found["small"].score(X_test[selected], y_test) > model.score(X_test, y_test) - 0.02
