use std::collections::HashSet;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use unisono_core::{Channel, Envelope, Error, ErrorKind, Kind, Op, Part, Scalar, Signature, TeamRank};

use crate::seeded;

fn describe(signature: Signature, bytes: u64) -> String {
    Envelope { signature, bytes, ..Envelope::default() }.to_string()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_envelope_keeps_every_bit_of_its_words(words: [u64; 4]) {
        prop_assert_eq!(Envelope::from_words(words).to_words(), words);
    }

    #[test]
    fn a_signature_gives_back_what_went_in(
        kind in select(Kind::ALL), root: u16, route: u16,
        reduction in option::of((select(Scalar::ALL), select(Op::ALL))),
    ) {
        let signature = Signature::new(kind, root, reduction).on_route(route);
        prop_assert_eq!((signature.kind(), signature.route(), signature.reduction()), (Some(kind), route, reduction));
        prop_assert_eq!(describe(signature, 0).ends_with(&format!(" with root {root}")), kind.is_rooted());
    }

    #[test]
    fn a_signature_of_garbage_can_be_described(fields in [0..32_u8, 0..32, 0..32], rest: u64, bytes: u64) {
        let signature = Signature(fields.iter().rfold(rest, |word, &field| word << 8 | u64::from(field)));
        let name = Kind::ALL.get(usize::from(fields[0])).map_or("an unknown call".to_owned(), Kind::to_string);
        prop_assert!(describe(signature, bytes).starts_with(&name));
    }

    #[test]
    fn an_error_survives_the_trip_to_a_peer_with_padding(
        kind in 0..8_u8, rank in option::of(0..1_u32 << 20), message in "\\PC*", padding in 0..9_usize,
    ) {
        let plain = Error::new(ErrorKind::from_repr(kind).unwrap(), message);
        let error = rank.into_iter().map(TeamRank).fold(plain, Error::blaming);
        prop_assert_eq!(Error::from_bytes(&[error.to_bytes(), vec![0; padding]].concat()), error);
    }

    #[test]
    fn any_bytes_make_an_error_that_can_be_passed_on(bytes in vec(any::<u8>(), 0..24)) {
        let error = Error::from_bytes(&bytes);
        prop_assert_eq!(Error::from_bytes(&error.to_bytes()), error);
    }
}

#[test]
fn data_credits_and_failures_never_share_a_part() {
    let places = [0, 1, u16::MAX].into_iter().flat_map(|lane| (0..1 << 14).map(move |at| (lane, at)));
    let mut seen = HashSet::from([Part::FAILURE]);
    for (lane, fragment) in places {
        assert!(seen.insert(Part::data(lane, fragment)) && seen.insert(Part::credit(lane, fragment)));
    }
    assert_eq!(Part::data(0, 1 << 14), Part::data(0, 0));
}

#[test]
fn channels_depend_on_each_fact_and_on_their_order() {
    let pairs =
        (0..100).flat_map(|first| (0..100).map(move |second| Channel(0).derive(first).derive(second)));
    assert_eq!(pairs.collect::<HashSet<_>>().len(), 100 * 100);
}

#[test]
fn a_call_is_described_in_its_callers_terms() {
    let sum = Some((Scalar::F32, Op::Sum));
    assert_eq!(describe(Signature::new(Kind::Allreduce, 0, sum), 16384), "allreduce (sum) of 4096 x f32");
    assert_eq!(describe(Signature::new(Kind::Scan, 0, None), 7), "scan (user operation) of 7 bytes");
    assert_eq!(describe(Signature::new(Kind::Gather, 3, None), 8), "gather of 8 bytes with root 3");
    assert_eq!(describe(Signature::new(Kind::Barrier, 0, None), 0), "barrier");
}
