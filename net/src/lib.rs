//! Unisono's transport between nodes, over any wires.
