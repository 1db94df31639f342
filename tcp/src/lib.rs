//! Unisono's TCP back end.
