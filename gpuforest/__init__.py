"""Random forests with scikit-learn's API, trained on the GPU."""

from gpuforest import plot
from gpuforest.estimators.classifier import ExtraTreesClassifier, RandomForestClassifier
from gpuforest.estimators.portable import load
from gpuforest.estimators.quantile import RandomForestQuantileRegressor
from gpuforest.estimators.regressor import ExtraTreesRegressor, RandomForestRegressor
from gpuforest.export.container import ModelFileError

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestQuantileRegressor",
    "RandomForestRegressor",
    "load",
    "plot",
]
