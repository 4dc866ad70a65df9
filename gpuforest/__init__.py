"""Random forests with scikit-learn's API, trained on the GPU."""
