"""Print the table in docs/dask.md: `python -m tests.dask.share_table FOLDER`.

The folder holds Parquet files whose label is the column `target`.
"""

import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from gpuforest.dask import RandomForestClassifier, RandomForestRegressor
from tests.dask.support import start_cluster

DATA = {
    "covertype_100k": RandomForestClassifier,
    "letter": RandomForestClassifier,
    "electricity": RandomForestClassifier,
    "adult": RandomForestClassifier,
    "california": RandomForestRegressor,
}
SHARES = (1, 2, 4, 8)


def main(folder):
    for name, estimator in DATA.items():
        table = pd.read_parquet(folder / f"{name}.parquet")
        held_out = np.random.default_rng(0).random(len(table)) < 0.25
        new, training = table[held_out], table[~held_out].sort_values("target", kind="stable")
        frame = dd.from_pandas(training.reset_index(drop=True), npartitions=8)
        cells = [name, f"{len(training):,}"]
        for shares in SHARES:
            most = -(-len(training) // shares)
            model = estimator(48, oob_score=True, random_state=0, max_rows_per_worker=most)
            model.fit(frame.drop(columns="target"), frame["target"])
            score = model.to_local().score(new.drop(columns="target"), new["target"])
            cells.append(f"{1 - score:.3f} / {1 - model.oob_score_:.3f}")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with start_cluster() as cluster, cluster.get_client():
        main(Path(sys.argv[1]))
