// The open nodes of one level, of all trees in the batch, queued by size.
#pragma once
#include "fit.cuh"
#include "sums.cuh"

// Four queues: nodes that a warp finishes alone, then small, medium and large ones.
struct Frontier {
    Node* nodes;
    int* counts;
    int capacity;  // of each queue
    int subtree_rows;
    int small_rows;
    int medium_rows;
};

// For one thread to call. A node that may not split is a leaf, and needs nothing more.
DEVICE void enqueue(const Fit& fit, const Frontier& frontier, const Node& node) {
    if (!may_split(fit, node)) return;
    const int rows = node.end - node.begin;
    const int queue = (rows > frontier.subtree_rows) + (rows > frontier.small_rows) +
                      (rows > frontier.medium_rows);
    frontier.nodes[i64(queue) * frontier.capacity + atomicAdd(frontier.counts + queue, 1)] = node;
}

// One feature that a node tries, filled in stage by stage.
struct Candidate {
    int feature;  // -1 if the node has no more
    int lo;
    int hi;
    int has_missing;
    double score;  // -infinity without a legal cut
    int last_left_code;
    int missing_left;
};

// One queue as it is being split.
struct Level {
    const Node* nodes;
    Scale* scales;
    Candidate* candidates;  // max_features per node
    int buffer;             // the one that holds the nodes' entries
};
