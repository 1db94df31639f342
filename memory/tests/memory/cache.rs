use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use proptest::collection::vec;
use proptest::prelude::*;
use unisono_core::{ContextRank, Error};
use unisono_memory::{Pinned, Registration, RegistrationCache, Space};

const GRANULE: u64 = 16;

/// Shows address `a` of owner `o` at `shown(o, a)`.
struct Fake {
    owner: u32,
    range: Range<u64>,
    is_intact: AtomicBool,
}

struct Handle(Arc<Fake>);

fn shown(owner: u32, address: u64) -> *const u8 {
    std::ptr::without_provenance((u64::from(owner + 1) << 32 | address) as usize)
}

impl Registration for Handle {
    fn address(&self) -> *const u8 {
        shown(self.0.owner, self.0.range.start)
    }

    fn is_intact(&self) -> bool {
        self.0.is_intact.load(Ordering::Relaxed)
    }
}

fn space(owner: u32) -> Space {
    Space { mechanism: "fake", owner: ContextRank(owner) }
}

/// A cache, and every registration that it has made.
struct Watched {
    cache: RegistrationCache,
    made: Vec<Weak<Fake>>,
}

impl Watched {
    fn new(capacity: usize) -> Self {
        Self { cache: RegistrationCache::new(capacity, GRANULE), made: Vec::new() }
    }

    fn pin(&mut self, owner: u32, range: Range<u64>) -> Pinned {
        let register = |range| {
            let fake = Arc::new(Fake { owner, range, is_intact: true.into() });
            self.made.push(Arc::downgrade(&fake));
            Ok(Handle(fake))
        };
        self.cache.pin(space(owner), range, register).unwrap()
    }

    /// The ends of an owner's registrations that still exist, oldest first.
    fn live(&self, owner: u32) -> Vec<(u64, u64)> {
        let owned = self.made.iter().filter_map(Weak::upgrade).filter(|fake| fake.owner == owner);
        owned.map(|fake| (fake.range.start, fake.range.end)).collect()
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_range_is_registered_only_if_no_registration_of_its_owner_covers_it(
        capacity in 1..8_usize, requests in vec((0..2_u32, 0..400_u64, 1..60_u64), 0..60),
    ) {
        let mut watched = Watched::new(capacity);
        for (owner, start, len) in requests {
            let covers = |&(low, high): &(u64, u64)| low <= start && start + len <= high;
            let (is_miss, before) = (!watched.live(owner).iter().any(covers), watched.made.len());
            prop_assert_eq!(watched.pin(owner, start..start + len).translate(start), shown(owner, start));
            prop_assert_eq!(watched.made.len(), before + usize::from(is_miss));
            let mut live = watched.live(owner);
            live.sort_unstable();
            prop_assert!(live.iter().any(covers) && live.iter().all(|(low, high)| (low | high) % GRANULE == 0));
            prop_assert!(live.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{:?} overlap", live);
            prop_assert!(live.len() + watched.live(1 - owner).len() <= capacity);
        }
    }
}

#[test]
fn overlapping_ranges_merge_and_a_mere_neighbour_stays() {
    let mut watched = Watched::new(8);
    for range in [0..16, 32..64, 64..80, 10..40] {
        watched.pin(0, range);
    }
    assert_eq!(watched.live(0), [(64, 80), (0, 64)]);
}

#[test]
fn the_least_recently_used_is_evicted() {
    let mut watched = Watched::new(2);
    for start in [0, 32, 0, 64] {
        watched.pin(0, start..start + 1);
    }
    assert_eq!(watched.live(0), [(0, 16), (64, 80)]);
}

#[test]
fn a_registration_in_use_outlives_its_eviction() {
    let mut watched = Watched::new(1);
    let held = watched.pin(0, 0..16);
    watched.pin(1, 0..16);
    assert_eq!(watched.live(0), [(0, 16)]);
    drop(held);
    assert_eq!(watched.live(0), []);
}

#[test]
fn a_broken_registration_is_replaced() {
    let mut watched = Watched::new(2);
    let old = watched.pin(0, 0..16);
    watched.made[0].upgrade().unwrap().is_intact.store(false, Ordering::Relaxed);
    assert!(watched.pin(0, 0..16).is_intact() && !old.is_intact());
}

#[test]
fn a_failure_to_register_is_passed_on_and_not_remembered() {
    let (mut watched, refusal) = (Watched::new(2), Error::unsupported("no"));
    assert_eq!(watched.cache.pin::<Handle>(space(0), 0..16, |_| Err(refusal.clone())).err(), Some(refusal));
    watched.pin(0, 0..16);
    assert_eq!(watched.live(0), [(0, 16)]);
}
