// Counter-based randomness: each draw is a hash of what is being drawn.
//
// Twin: backends/cpu/hashing.py
#pragma once
#include "common.cuh"

// Which hash of a tree's key, or of a node's key, serves which purpose.
enum { BAG = 0, ROOT = 1, SHUFFLE = 2, SHIFT = 3 };
enum { LEFT = 0, RIGHT = 1, FEATURE_ORDER = 2, RANDOM_CUT = 3 };

// SplitMix64's finaliser.
DEVICE u64 mix(u64 key) {
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ull;
    key = (key ^ key >> 27) * 0x94D049BB133111EBull;
    return key ^ key >> 31;
}

DEVICE u64 hash_of(u64 key, u64 index) { return mix(key + (index + 1) * 0x9E3779B97F4A7C15ull); }

// Uniform in [0, bound).
DEVICE int below(u64 hash, int bound) { return int(__umul64hi(hash, u64(bound))); }

// Uniform in [0, 1).
DEVICE double unit_interval(u64 hash) { return double(hash >> 11) * 0x1p-53; }

DEVICE u64 tree_key(u64 seed, int tree) { return hash_of(mix(seed), tree); }
