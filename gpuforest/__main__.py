"""`python -m gpuforest`: a small fit that shows whether the installation works."""

from __future__ import annotations

import time

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gpuforest import RandomForestClassifier


def main() -> None:
    data = load_breast_cancer()
    X, X_test, y, y_test = train_test_split(data.data, data.target, random_state=0)
    model = RandomForestClassifier(oob_score=True, random_state=0)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - start)

    importances = model.feature_importances_
    top = (f"{data.feature_names[i]} ({importances[i]:.2f})" for i in np.argsort(-importances)[:3])
    print(f"data:           breast cancer, {X.shape[0]} rows of {X.shape[1]} features")
    print(f"device:         {model.device_}")
    print(f"fit, 100 trees: {seconds[1]:.3f} s ({seconds[0]:.3f} s the first time)")
    print(f"test accuracy:  {model.score(X_test, y_test):.3f}")
    print(f"out-of-bag:     {model.oob_score_:.3f}")
    print(f"top features:   {', '.join(top)}")
    if model.device_ == "cpu":
        return

    twin = clone(model).set_params(device="cpu").fit(X, y)
    ours, theirs = (
        one._forest.arrays() | {"predictions": one.predict_proba(X_test)} for one in (model, twin)
    )
    if differing := [name for name in ours if not np.array_equal(ours[name], theirs[name])]:
        raise SystemExit(f"NumPy grew a different forest, in: {', '.join(differing)}")
    print("NumPy grew the same forest, bit for bit.")


if __name__ == "__main__":
    main()
