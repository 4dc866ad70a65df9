"""The two back ends, CUDA and NumPy, behind one interface."""
