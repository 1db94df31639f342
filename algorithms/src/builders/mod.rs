//! One module for each algorithm, with one function for each collective. Only [`direct`] is ever asked
//! for a team of one.

pub mod bruck;
pub mod direct;
pub mod dissemination;
pub mod double_tree;
pub mod halving;
pub mod hierarchy;
pub mod knomial;
pub mod offloaded;
pub mod pairwise;
pub mod recursive;
pub mod ring;
pub mod split;
