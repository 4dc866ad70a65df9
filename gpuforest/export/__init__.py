"""The model file, and conversion to scikit-learn."""
