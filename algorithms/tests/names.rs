//! Algorithms have names for people and numbers for the wire.

use Algorithm::*;
use unisono_algorithms::Algorithm;

fn every_algorithm() -> impl Iterator<Item = Algorithm> {
    let with_radix = (2..=64).flat_map(|radix| [Knomial(radix), Recursive(radix), Dissemination(radix)]);
    let hierarchical = Algorithm::CANDIDATES
        .iter()
        .chain(Algorithm::OFFLOADED)
        .flat_map(|across| [Leaders(across), Rails(across)]);
    [Direct, Split, Halving, Ring, DoubleTree, Bruck, Pairwise]
        .into_iter()
        .chain(with_radix)
        .chain(Algorithm::OFFLOADED.iter().copied())
        .chain(hierarchical)
}

#[test]
fn names_and_ids_round_trip() {
    for algorithm in every_algorithm() {
        assert_eq!(algorithm.to_string().parse(), Ok(algorithm));
        assert_eq!(Algorithm::from_id(algorithm.id()), Some(algorithm));
        assert!((1..0x8000).contains(&algorithm.id()));
    }
}

#[test]
fn no_other_id_names_an_algorithm() {
    assert_eq!((0..=u16::MAX).filter_map(Algorithm::from_id).count(), every_algorithm().count());
}

#[test]
fn a_bare_name_takes_its_usual_radix() {
    let parsed = ["knomial", "Recursive", "dissemination", "double_tree", "leaders", "rails/knomial"]
        .map(|name| name.parse().unwrap());
    assert_eq!(
        [Knomial(4), Recursive(2), Dissemination(2), DoubleTree, Leaders(&Direct), Rails(&Knomial(4))],
        parsed
    );
}

#[test]
fn a_bad_name_says_what_to_type() {
    let cases = [
        ("knomal:4", "did you mean \"knomial\""),
        ("rail/ring", "did you mean \"rails\""),
        ("ring/direct", "as in leaders/knomial:4"),
        ("leaders/rails", "then a flat algorithm"),
        ("leaders/knomial:3", "2, 4 or 8"),
        ("ring:2", "ring takes no radix"),
        ("knomial:1", "2 to 64"),
        ("recursive:65", "2 to 64"),
        ("dissemination:", "2 to 64"),
    ];
    for (typed, advice) in cases {
        let message = typed.parse::<Algorithm>().unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}
