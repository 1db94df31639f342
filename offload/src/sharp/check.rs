//! Compares the members' envelopes by one small allreduce, since SHARP compares nothing.
//!
//! Each 32 bits of an envelope, and their complement, stand above the member's number. The maximum then shows
//! the greatest and the least value, and a member that holds each.

use std::array;

use bytemuck::cast;
use unisono_core::{Envelope, TeamRank};

const FIELDS: usize = 8;

pub type Check = [[u64; 2]; FIELDS];

pub fn of(envelope: &Envelope, member: usize) -> Check {
    fields(envelope).map(|field| [field, !field].map(|value| u64::from(value) << 32 | member as u64))
}

/// A member whose envelope is not ours, and that envelope as far as the maximum shows it.
pub fn dissenter(ours: &Envelope, maximum: &Check) -> Option<(TeamRank, Envelope)> {
    let ours = fields(ours);
    let others = |field: usize| {
        let [greatest, least] = maximum[field];
        let extremes = [(greatest as u32, (greatest >> 32) as u32), (least as u32, !(least >> 32) as u32)];
        extremes.into_iter().filter(move |&(_, value)| value != ours[field])
    };
    let (member, _) = (0..FIELDS).flat_map(others).next()?;
    let theirs: [u32; FIELDS] = array::from_fn(|field| {
        others(field).find(|&(holder, _)| holder == member).map_or(ours[field], |(_, value)| value)
    });
    Some((TeamRank(member), Envelope::from_words(cast(theirs))))
}

fn fields(envelope: &Envelope) -> [u32; FIELDS] {
    cast(envelope.to_words())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn maximum(envelopes: &[Envelope]) -> Check {
        let checks = envelopes.iter().enumerate().map(|(member, envelope)| of(envelope, member));
        checks.reduce(|a, b| array::from_fn(|at| [0, 1].map(|side| a[at][side].max(b[at][side])))).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_side_learns_the_other_call(
            words: [u64; 4], word in 0..4usize, flipped in 1u64.., sides in prop::collection::vec(0..2usize, 2..6)
        ) {
            let mut other = words;
            other[word] ^= flipped;
            let envelopes: Vec<_> = sides.iter().map(|&side| Envelope::from_words([words, other][side])).collect();
            for ours in &envelopes {
                let last = envelopes.iter().rposition(|theirs| theirs != ours);
                let expected = last.map(|member| (TeamRank(member as u32), envelopes[member]));
                prop_assert_eq!(dissenter(ours, &maximum(&envelopes)), expected);
            }
        }
    }
}
