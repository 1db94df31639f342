//! Unisono's back end for InfiniBand and RoCE.
