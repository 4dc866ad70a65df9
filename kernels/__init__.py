"""The CUDA C++ sources, shipped as package data."""
