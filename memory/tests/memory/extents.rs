use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use unisono_memory::Extents;

const ALL: Range<u64> = 100..164;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_lowest_gap_that_fits_is_taken_and_freed_neighbours_join(
        steps in vec((1..20_u64, any::<Option<Index>>()), 0..80),
    ) {
        let (mut extents, mut taken) = (Extents::new(ALL), Vec::<Range<u64>>::new());
        for (len, victim) in steps {
            if let Some(victim) = victim.filter(|_| !taken.is_empty()) {
                extents.give_back(taken.swap_remove(victim.index(taken.len())));
            }
            let is_free = |at| ALL.contains(&at) && !taken.iter().any(|range| range.contains(&at));
            let lowest = ALL.map(|start| start..start + len).find(|range| range.clone().all(is_free));
            prop_assert_eq!(&extents.take(len), &lowest);
            taken.extend(lowest);
        }
        taken.into_iter().for_each(|range| extents.give_back(range));
        prop_assert_eq!(extents.take(ALL.end - ALL.start), Some(ALL));
    }
}

#[test]
fn a_length_beyond_any_address_is_refused() {
    assert_eq!(Extents::new(ALL).take(u64::MAX), None);
}
