//! Every algorithm passes the checker.

mod common;

use std::collections::BTreeSet;

use unisono_algorithms::{Algorithm, check};
use unisono_core::{Placement, TeamRank};

/// Which ranks work in place.
type InPlace = (&'static str, fn(TeamRank) -> bool);

const MIXED: InPlace = ("some", |rank| rank.0 % 3 != 1);
const IN_PLACE: [InPlace; 3] = [("none", |_| false), ("all", |_| true), MIXED];

fn prove(algorithms: &[Algorithm], size: u32, in_place: &[InPlace]) {
    prove_placed(algorithms, &Placement::together(size), in_place);
}

fn prove_placed(algorithms: &[Algorithm], placement: &Placement, in_place: &[InPlace]) {
    let size = placement.size();
    let roots: BTreeSet<u32> = match size {
        ..=17 => (0..size).collect(),
        18..=64 => [0, 1, size / 2, size - 2, size - 1].into(),
        65..=300 => [0, size / 3, size - 1].into(),
        _ => [size / 3].into(),
    };
    for &algorithm in algorithms {
        for kind in common::kinds_served_by(algorithm) {
            for &root in roots.iter().take(if kind.is_rooted() { roots.len() } else { 1 }) {
                for (who, in_place) in in_place {
                    if let Err(flaw) = check(algorithm, kind, placement, TeamRank(root), in_place) {
                        panic!("{algorithm} {kind}, {placement:?}, root {root}, {who} in place: {flaw}");
                    }
                }
            }
        }
    }
}

#[test]
fn every_candidate_is_right_up_to_64_ranks() {
    (1..=64).for_each(|size| prove(Algorithm::CANDIDATES, size, &IN_PLACE));
}

#[test]
fn every_candidate_is_right_across_nodes() {
    for placement in [Placement::of([0, 1, 2, 0, 1, 0]), Placement::filled(7, 1), Placement::filled(11, 4)] {
        prove_placed(Algorithm::CANDIDATES, &placement, &IN_PLACE);
    }
}

#[test]
fn other_radices_are_right() {
    for radix in [3, 5, 7, 16, 63, 64] {
        let algorithms = [Algorithm::Knomial, Algorithm::Recursive, Algorithm::Dissemination];
        for size in (1..=65).chain([127, 129, 343]) {
            prove(&algorithms.map(|with| with(radix)), size, &[MIXED]);
        }
    }
}

#[test]
fn every_candidate_is_right_at_awkward_sizes() {
    for size in [65, 127, 129, 255, 257, 511] {
        prove(Algorithm::CANDIDATES, size, &[MIXED]);
    }
}

/// Those whose shape does not depend on how the size factors. They send a million messages at this size.
fn is_flat(algorithm: &Algorithm) -> bool {
    matches!(algorithm, Algorithm::Direct | Algorithm::Split | Algorithm::Ring | Algorithm::Pairwise)
}

fn prove_logarithmic(sizes: [u32; 2]) {
    let logarithmic: Vec<_> = Algorithm::CANDIDATES.iter().copied().filter(|it| !is_flat(it)).collect();
    sizes.into_iter().for_each(|size| prove(&logarithmic, size, &[MIXED]));
}

#[test]
fn logarithmic_candidates_are_right_just_below_1024_ranks() {
    prove_logarithmic([1000, 1023]);
}

#[test]
fn logarithmic_candidates_are_right_from_1024_ranks() {
    prove_logarithmic([1024, 1025]);
}

#[test]
fn flat_candidates_are_right_at_1025_ranks() {
    let flat: Vec<_> = Algorithm::CANDIDATES.iter().copied().filter(is_flat).collect();
    prove(&flat, 1025, &[MIXED]);
}
