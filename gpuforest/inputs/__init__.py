"""Users' tables, labels and weights, turned into plain arrays."""
