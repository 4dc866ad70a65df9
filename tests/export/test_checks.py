import itertools
from dataclasses import replace

import numpy as np
import pytest

from gpuforest.export.checks import check_forest
from gpuforest.forest import Forest
from tests.sklearn_forests import chain, fit_case, from_sklearn


def is_canonical(children):
    """Whether a depth-first walk meets the splits, and the leaves, in numerical order."""
    splits = leaves = 0
    stack = [0]
    while stack:
        node = stack.pop()
        if node == ~leaves:
            leaves += 1
        elif node == splits < len(children):
            splits += 1
            stack += reversed(children[node])
        else:
            return False
    return splits == len(children)


def passes(forest, *sizes):
    try:
        check_forest(forest, *sizes)
    except ValueError:
        return False
    return True


def test_of_all_ways_to_link_two_splits_only_the_two_trees_pass():
    accepted = []
    for links in itertools.product(range(-4, 3), repeat=4):
        children = np.int32(links).reshape(2, 2)
        if passes(Forest.concatenate([replace(chain(2), children=children), chain(1)]), 1, 1):
            accepted.append(links)
    assert accepted == [(~0, 1, ~1, ~2), (1, ~2, ~0, ~1)]


def test_rewired_trees_pass_exactly_if_they_are_canonical():
    forest = from_sklearn(fit_case("squared_error", 1, max_depth=3)[0])
    assert passes(forest, 5, 1)
    random = np.random.default_rng(0)
    for trial in range(1500):
        links = forest.children.flatten()
        places = random.integers(14, size=3) + 2 * forest.split_start[trial % 3]
        links[places] = links[random.permutation(places)]
        if trial % 10 == 0:
            links[places[0]] = random.choice([-(2**31), 2**31 - 1, 0, 7, -9])
        children = links.reshape(-1, 2)
        trees = np.split(children, forest.split_start[1:-1])
        expected = all(is_canonical(tree.tolist()) for tree in trees)
        assert passes(replace(forest, children=children), 5, 1) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("split_start", -1),
        ("split_start", 2**62),
        ("feature", -1),
        ("feature", 5),
        ("threshold", np.nan),
        ("leaf_rows", 0),
        ("leaf_weight", 0),
        ("leaf_weight", np.inf),
        ("leaf_class", 4),
        ("leaf_class", -(2**31)),
        ("leaf_class", -5),
        ("values", np.nan),
        ("values", -0.5),
    ],
)
def test_a_bad_entry_or_a_missing_one_is_refused(name, value):
    forest = from_sklearn(fit_case("gini", 1, min_samples_leaf=2)[0])
    assert passes(forest, 5, 1, 4)
    array = getattr(forest, name).copy()
    assert not passes(replace(forest, **{name: array[:-1]}), 5, 1, 4)
    array[1] = value
    assert not passes(replace(forest, **{name: array}), 5, 1, 4)
