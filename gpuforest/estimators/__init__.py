"""The scikit-learn API: parameters in, fitted attributes out."""
