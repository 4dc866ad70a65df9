"""The benchmark suite, `python -m bench`. docs/performance.md gives the method."""
