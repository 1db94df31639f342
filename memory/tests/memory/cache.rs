use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use proptest::collection::vec;
use proptest::prelude::*;
use unisono_core::settings::Caching;
use unisono_memory::{PeerSpace, Pinned, Registration, RegistrationCache};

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

/// A cache, and every registration that it has made.
struct Watched {
    cache: Arc<RegistrationCache>,
    spaces: [PeerSpace; 2],
    made: Vec<Weak<Fake>>,
}

impl Watched {
    fn new() -> Self {
        let cache = RegistrationCache::of(Caching::Shared);
        Self { spaces: [(); 2].map(|()| cache.peer_space(GRANULE)), cache, made: Vec::new() }
    }

    fn pin(&mut self, owner: u32, range: Range<u64>) -> Pinned<Handle> {
        let register = |range| {
            let fake = Arc::new(Fake { owner, range, is_intact: true.into() });
            self.made.push(Arc::downgrade(&fake));
            Ok(Handle(fake))
        };
        self.cache.pin(&self.spaces[owner as usize], range, register).unwrap()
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
        requests in vec((0..2_u32, 0..400_u64, 1..60_u64), 0..60),
    ) {
        let mut watched = Watched::new();
        for (owner, start, len) in requests {
            let covers = |&(low, high): &(u64, u64)| low <= start && start + len <= high;
            let (is_miss, before) = (!watched.live(owner).iter().any(covers), watched.made.len());
            prop_assert_eq!(watched.pin(owner, start..start + len).translate(start), shown(owner, start));
            prop_assert_eq!(watched.made.len(), before + usize::from(is_miss));
            let mut live = watched.live(owner);
            live.sort_unstable();
            prop_assert!(live.iter().any(covers) && live.iter().all(|(low, high)| (low | high) % GRANULE == 0));
            prop_assert!(live.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1), "{:?} nest", live);
        }
    }
}

#[test]
fn overlapping_ranges_merge_and_a_mere_neighbour_stays() {
    let mut watched = Watched::new();
    for range in [0..16, 32..64, 64..80, 10..40] {
        watched.pin(0, range);
    }
    assert_eq!(watched.live(0), [(64, 80), (0, 64)]);
}

#[test]
fn entries_go_with_their_space_unless_in_use() {
    let mut watched = Watched::new();
    let held = watched.pin(0, 0..16);
    watched.pin(0, 32..48);
    watched.pin(1, 32..48);
    watched.spaces[0] = watched.cache.peer_space(GRANULE);
    assert_eq!((watched.live(0), watched.live(1)), (vec![(0, 16)], vec![(32, 48)]));
    drop(held);
    assert_eq!(watched.live(0), []);
}

#[test]
fn a_broken_registration_is_replaced() {
    let mut watched = Watched::new();
    let old = watched.pin(0, 0..16);
    watched.made[0].upgrade().unwrap().is_intact.store(false, Ordering::Relaxed);
    assert!(watched.pin(0, 0..16).is_intact() && !old.is_intact());
}
