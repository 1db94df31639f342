use proptest::collection::vec;
use proptest::prelude::*;
use unisono_core::{Channel, ContextRank, RankMap, TeamRank};

use crate::{assert_refused, seeded};

const WORLD: u32 = 12;

/// A way to pick members of a team. Some are out of range, empty or repeat a rank.
#[derive(Clone, Debug)]
enum Pick {
    Strided(u32, i64, u32),
    Listed(Vec<u32>),
}

fn pick() -> impl Strategy<Value = Pick> {
    let shuffled = prop::sample::subsequence(Vec::from_iter(0..WORLD), 6..=WORLD as usize).prop_shuffle();
    prop_oneof![
        3 => (0..8_u32, -3..4_i64, 0..6_u32).prop_map(|(start, stride, size)| Pick::Strided(start, stride, size)),
        1 => vec(0..6_u32, 0..5).prop_map(Pick::Listed),
        1 => shuffled.prop_map(Pick::Listed),
    ]
}

/// What a pick means for a plain list.
fn pick_from(members: &[u32], pick: &Pick) -> Option<Vec<u32>> {
    let places: Vec<i64> = match *pick {
        Pick::Strided(start, stride, size) => {
            (0..size.into()).map(|n: i64| i64::from(start) + n * stride).collect()
        }
        Pick::Listed(ref ranks) => ranks.iter().map(|&rank| rank.into()).collect(),
    };
    let repeats = (0..places.len()).any(|at| places[..at].contains(&places[at]));
    let picked: Option<Vec<_>> =
        places.iter().map(|&at| members.get(usize::try_from(at).ok()?).copied()).collect();
    picked.filter(|picked| !picked.is_empty() && !repeats)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nested_teams_agree_with_plain_lists(picks in vec(pick(), 1..8)) {
        let world = RankMap::whole(WORLD);
        let (mut map, mut members) = (world.clone(), Vec::from_iter(0..WORLD));
        for pick in &picks {
            let child = match *pick {
                Pick::Strided(start, stride, size) => map.strided(start, stride, size),
                Pick::Listed(ref ranks) => map.listed(ranks),
            };
            let expected = pick_from(&members, pick);
            prop_assert_eq!(child.as_ref().ok().map(|map| map.iter().map(|rank| rank.0).collect()), expected.clone());
            let Some((child, expected)) = child.ok().zip(expected) else { continue };
            let digest = |map: &RankMap| map.digest(Channel(1));
            prop_assert_eq!(digest(&child) == digest(&map), expected == members);
            (map, members) = (child, expected);
            for rank in 0..WORLD + 3 {
                let position = members.iter().position(|&member| member == rank);
                prop_assert_eq!(map.position(ContextRank(rank)).map(TeamRank::index), position);
            }
            prop_assert_eq!(&map, &world.listed(&members).unwrap(), "equal teams have equal maps");
        }
    }
}

#[test]
fn extreme_strides_do_not_overflow() {
    let evens = RankMap::whole(WORLD).strided(0, 2, 6).unwrap();
    for stride in [i64::MIN, i64::MAX] {
        assert_eq!(evens.strided(2, stride, 1).unwrap().position(ContextRank(4)), Some(TeamRank(0)));
        assert_refused(evens.strided(2, stride, u32::MAX), "do not pick distinct ranks of a team of 6");
    }
}

#[test]
fn a_bad_list_is_refused_with_the_rank_at_fault() {
    let world = RankMap::whole(4);
    assert_refused(world.listed(&[1, 4]), "rank 4 is outside a team of 4");
    assert_refused(world.listed(&[2, 0, 2]), "rank 2 is listed twice");
    assert_refused(world.listed(&[]), "empty");
}

#[test]
fn a_long_team_is_shown_by_its_ends() {
    let shown = [1, 4, 16].map(|size| RankMap::whole(32).strided(0, 2, size).unwrap().to_string());
    assert_eq!(shown, ["0", "0,2,4,6", "0,2,4,...,30"]);
}
