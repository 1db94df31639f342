//! What is kept, merged and evicted.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use unisono_core::Error;
use unisono_core::settings::Caching::*;
use unisono_memory::{Space, page_size, vouch};

use crate::fake::{Context, limit_budget};
use crate::scenarios::pages::{advise, map, pages};

crate::tests! {
    the_least_recently_used_idle_entry_goes_under_a_low_limit
    what_exceeds_the_budget_is_registered_for_each_call
    the_number_of_entries_is_bounded
    a_refused_merge_falls_back_to_the_range_itself
    a_walk_along_an_array_does_not_merge_without_end
    a_refusal_evicts_idle_entries_of_any_cache_before_it_is_passed_on
    entries_are_shared_as_the_setting_says_and_go_with_the_last_context
    a_vouched_range_has_one_registration_in_every_cache_until_its_guard_goes
    a_registration_is_reused_only_if_its_pages_are_unchanged
}

fn the_least_recently_used_idle_entry_goes_under_a_low_limit() {
    limit_budget(6);
    map(pages(0..16));
    let context = Context::new(Shared);
    let _busy = context.pin(0..2);
    for start in [2, 4, 2, 6] {
        context.pin(start..start + 2);
    }
    assert_eq!(context.live(), [(0, 2), (2, 4), (6, 8)]);
    let stats = context.cache.stats();
    assert_eq!((stats.hits, stats.evictions, stats.locked_bytes), (1, 1, 6 * page_size() as u64));
}

fn what_exceeds_the_budget_is_registered_for_each_call() {
    limit_budget(4);
    map(pages(0..16));
    let context = Context::new(Shared);
    assert!(context.cache.keeps(pages(0..4)) && !context.cache.keeps(pages(0..5)));
    context.pin(0..5);
    let _busy = context.pin(0..3);
    context.pin(8..10);
    assert_eq!((context.made(), context.live()), (3, vec![(0, 3)]));
}

fn the_number_of_entries_is_bounded() {
    let context = Context::new(Shared);
    let space = context.cache.peer_space(1);
    (0..3000).for_each(|page| drop(context.pin_if(&space, page..page + 1, |_| true)));
    assert!(context.live().into_iter().map(|(start, _)| start).eq(3000 - 2048..3000));
}

fn a_refused_merge_falls_back_to_the_range_itself() {
    map(pages(0..8));
    let context = Context::new(Shared);
    for numbers in [0..3, 2..5, 0..3, 2..5] {
        context.pin_if(&Space::locking(0), numbers, |range| range != (0, 5)).unwrap();
    }
    assert_eq!((context.made(), context.live()), (2, vec![(0, 3), (2, 5)]));
    context.pin(1..6);
    assert_eq!(context.live(), [(0, 6)]);
}

fn a_walk_along_an_array_does_not_merge_without_end() {
    map(pages(0..101));
    let context = Context::new(Shared);
    (0..100).for_each(|page| drop(context.pin(page..page + 2)));
    assert_eq!(context.live().iter().map(|(start, end)| end - start).max(), Some(8));
    (0..100).for_each(|page| drop(context.pin(page..page + 2)));
    assert_eq!(context.made(), 100);
}

fn a_refusal_evicts_idle_entries_of_any_cache_before_it_is_passed_on() {
    map(pages(0..8));
    let (context, other, space) = (Context::new(Separate), Context::new(Separate), Space::locking(0));
    let _busy = other.pin(0..1);
    other.pin(1..2);
    context.pin_if(&space, 2..3, |_| other.live() == [(0, 1)]).unwrap();
    assert_eq!(context.pin_if(&space, 3..4, |_| false).err(), Some(Error::unsupported("refused")));
    context.pin(3..4);
    assert_eq!(context.live(), [(3, 4)]);
}

fn entries_are_shared_as_the_setting_says_and_go_with_the_last_context() {
    map(pages(0..1));
    let mut contexts = [Shared, Shared, Separate, Off].map(Context::new);
    for context in contexts.iter().chain(&contexts) {
        context.pin(0..1);
    }
    assert_eq!(contexts.each_ref().map(Context::made), [1, 0, 1, 2]);
    contexts[1].pin_if(&Space::locking(1), 0..1, |_| true).unwrap();
    for (closed, live) in [(0, [1, 1, 1, 0]), (1, [0, 0, 1, 0]), (2, [0; 4])] {
        contexts[closed].cache = Context::new(Off).cache;
        assert_eq!(contexts.each_ref().map(|context| context.live().len()), live);
    }
}

fn a_vouched_range_has_one_registration_in_every_cache_until_its_guard_goes() {
    limit_budget(2);
    map(pages(0..16));
    let (off, shared) = (Context::new(Off), Context::new(Shared));
    // SAFETY: nothing unmaps these pages.
    let [whole, again, inner] = [0..8, 0..8, 4..6].map(|numbers| unsafe { vouch(pages(numbers)) });
    assert!(off.cache.keeps(pages(1..7)) && !off.cache.keeps(pages(7..9)));
    off.pin(1..2);
    drop(again);
    shared.pin(7..9);
    shared.pin_if(&Space::locking(0), 12..13, |_| false).err().unwrap();
    assert_eq!([6..8, 5..6].map(|numbers| shared.pin(numbers).range()), [0..8, 4..6].map(pages));
    assert_eq!((off.live(), shared.live()), (vec![(0, 8)], vec![(4, 6)]));
    drop((whole, inner));
    assert_eq!((off.live(), shared.live()), (vec![], vec![]));
}

/// The model knows, for each page, how many registrations had been made when it last changed.
fn a_registration_is_reused_only_if_its_pages_are_unchanged() {
    const BUDGET: u64 = 20;
    limit_budget(BUDGET);
    let steps = vec((0..6, 0..32_u64, 1..8_u64), 0..60);
    let checked = TestRunner::deterministic().run(&steps, |steps| {
        map(pages(0..40));
        let (context, mut changed_at) = (Context::new(Separate), [0; 40]);
        for (action, start, len) in steps {
            let (numbers, indexes) = (start..start + len, start as usize..(start + len) as usize);
            match action {
                0 => _ = map(pages(numbers)),
                1 => advise(&pages(numbers), libc::MADV_DONTNEED),
                _ => {
                    let (pinned, wanted) = (context.pin(numbers.clone()), pages(numbers.clone()));
                    prop_assert!(pinned.range().start <= wanted.start && wanted.end <= pinned.range().end);
                    prop_assert!(changed_at[indexes].iter().all(|&made| made <= pinned.serial));
                    prop_assert_eq!(context.pin(numbers).serial, pinned.serial);
                    prop_assert!(
                        context.live().iter().map(|(start, end)| end - start).sum::<u64>() <= BUDGET
                    );
                    continue;
                }
            }
            changed_at[indexes].fill(context.made());
        }
        Ok(())
    });
    checked.unwrap();
}
