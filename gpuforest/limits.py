"""The largest inputs that the flat arrays and the kernels can index."""

# Row positions are int32, with room for a block's stride past the last one.
MAX_ROWS = 2**31 - 2**20
MAX_FEATURES = 2**24
MAX_TREES = 2**24
# A bag entry holds a class and a count in 16 bits each.
MAX_CHANNELS = 2**16 - 1
MAX_DRAWS_PER_ROW = 1000
MAX_BINS = 255 * 256
# Squares of targets, and sums of weights, must stay finite in float64.
MAX_TARGET = 1e150
MAX_WEIGHT = 1e150
# float64 holds every integer up to this one.
MAX_EXACT_INTEGER = 2**53


def check(what: str, found: float, limit: float) -> None:
    """Refuse input that is past a limit, by name."""
    if found > limit:
        raise ValueError(f"gpuforest's limit on {what} is {limit:,}, but this needs {found:,}.")
