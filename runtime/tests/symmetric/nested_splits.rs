//! Splits of splits, against the same done to plain lists.

use testkit::model::hash;
use testkit::{Job, assert_fails, rank};
use unisono::{ErrorKind, Members, RankMap, Stub, Usage};

const DEPTH: usize = 5;

/// Seeded choices, which all members of a team make alike.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> u32 {
        self.0 = hash(&[self.0]);
        (self.0 % bound as u64) as u32
    }

    /// From 1 to `most`, and as likely to have few digits as many.
    fn length(&mut self, most: usize) -> u32 {
        let bound = 2 << self.below(most.ilog2() as usize + 1);
        1 + self.below(most.min(bound))
    }
}

#[derive(Debug)]
enum Split {
    Strided { start: u32, stride: i64, size: u32 },
    Listed(Vec<u32>),
    Plane { width: u32, axis: usize },
    Space { ranges: [u32; 3], axis: usize },
}

impl Split {
    /// Some triplets are invalid, and some grids too large or too small.
    fn draw(dice: &mut Dice, size: usize) -> Self {
        match dice.below(7) {
            0..3 => {
                let stride =
                    i64::from(dice.length(size / 2 + 1)) * [1, 1, 1, -1, -1, 0][dice.below(6) as usize];
                let start = dice.below(size + 1);
                let room = if stride < 0 { i64::from(start) + 1 } else { size as i64 - i64::from(start) };
                let fitting = (room as u32).div_ceil(stride.unsigned_abs().max(1) as u32);
                Self::Strided { start, stride, size: (fitting + 1).saturating_sub(dice.length(size + 1) - 1) }
            }
            3 => {
                let mut ranks = Vec::from_iter(0..size as u32);
                ranks.sort_by_cached_key(|_| dice.below(size));
                ranks.truncate(size + 1 - dice.length(size) as usize);
                Self::Listed(ranks)
            }
            4 | 5 => Self::Plane { width: dice.length(size + 2), axis: dice.below(2) as usize },
            _ => {
                Self::Space { ranges: [(); 3].map(|()| dice.length(size + 1)), axis: dice.below(3) as usize }
            }
        }
    }

    /// The child that the member at `place` sees, if there is one.
    fn of_list(&self, parent: &[u32], place: Option<u32>) -> Option<Vec<u32>> {
        let line = |[width, height, depth]: [u32; 3], axis: usize| {
            let point = |at: u32| [at % width, at / width % height, at / width / height];
            let mine = place.map(point).filter(|mine| mine[2] < depth)?;
            let is_in_line = |at: u32| (0..3).all(|other| other == axis || point(at)[other] == mine[other]);
            let members = (0..).zip(parent).filter(|&(at, _)| point(at)[2] < depth && is_in_line(at));
            Some(members.map(|(_, &member)| member).collect())
        };
        match *self {
            Self::Strided { stride, size, .. } if size == 0 || stride == 0 && size > 1 => None,
            Self::Strided { start, stride, size } => (0..i64::from(size))
                .map(|step| parent.get(usize::try_from(i64::from(start) + stride * step).ok()?).copied())
                .collect(),
            Self::Listed(ref ranks) => Some(ranks.iter().map(|&at| parent[at as usize]).collect()),
            Self::Plane { width, axis } => line([width, u32::MAX, 1], axis),
            Self::Space { ranges, axis } => line(ranges, axis),
        }
    }

    fn of_map(&self, parent: &RankMap, place: u32) -> Option<RankMap> {
        let members = match *self {
            Self::Strided { start, stride, size } => Members::Strided { start, stride, size },
            Self::Listed(ref ranks) => Members::Listed(ranks),
            Self::Plane { width, axis } => {
                Members::lines([width, u32::MAX], parent.size(), place).unwrap()?[axis]
            }
            Self::Space { ranges, axis } => Members::lines(ranges, parent.size(), place).unwrap()?[axis],
        };
        members.of(parent).ok()
    }

    fn of_stub(&self, parent: &Stub) -> Option<Stub> {
        match *self {
            Self::Strided { start, stride, size } => {
                parent.stub(Members::Strided { start, stride, size }).ok()
            }
            Self::Listed(ref ranks) => parent.stub(Members::Listed(ranks)).ok(),
            Self::Plane { width, axis } => Some(parent.split_2d(width).unwrap()?[axis].clone()),
            Self::Space { ranges, axis } => Some(parent.split_3d(ranges).unwrap()?[axis].clone()),
        }
    }
}

fn place(list: &[u32], member: u32) -> Option<u32> {
    list.iter().position(|&other| other == member).map(|at| at as u32)
}

#[test]
fn nested_splits_of_up_to_30_000_ranks_match_plain_lists() {
    let mut large_children = 0;
    for seed in 0..1000 {
        let mut dice = Dice(seed);
        let size = dice.length(30_000);
        let (mut map, mut list) = (RankMap::whole(size), Vec::from_iter(0..size));
        for _ in 0..DEPTH {
            let (split, at) = (Split::draw(&mut dice, list.len()), dice.below(list.len()));
            let (child, expected) = (split.of_map(&map, at), split.of_list(&list, Some(at)));
            let members = child.as_ref().map(|child| Vec::from_iter(child.iter().map(|member| member.0)));
            assert!(members == expected, "seed {seed}: {split:?} of {map} at {at}");
            let Some((child, expected)) = child.zip(expected) else { continue };
            for member in map.iter().step_by(list.len() / 16 + 1) {
                assert_eq!(
                    child.position(member).map(|rank| rank.0),
                    place(&expected, member.0),
                    "seed {seed}"
                );
            }
            large_children += u32::from(expected.len() > 100);
            (map, list) = (child, expected);
        }
    }
    assert!(large_children > 100, "only {large_children} were large");
}

/// Makes a real team of the stub, uses it as far as its usage goes, and returns it as a parent.
fn use_as_a_team(stub: &Stub, list: &[u32], usage: Usage) -> Stub {
    let (team, mut members) = (stub.team(usage).unwrap(), vec![0; list.len()]);
    let gathered = team.allgather(&[rank()], &mut members);
    match usage {
        Usage::Full => assert_eq!(gathered.map(|()| members).unwrap(), list),
        _ => _ = assert_fails(gathered, ErrorKind::InvalidArgument, &["allgather"]),
    }
    assert_eq!(team.barrier().is_ok(), usage != Usage::PointToPoint);
    team.as_ref().clone()
}

#[test]
fn nested_splits_through_stubs_and_real_teams_match_plain_lists() {
    for size in [1, 4, 9] {
        Job::new(size).run(|context| {
            let mut real_teams = 0;
            for seed in 0..200 {
                let mut dice = Dice(seed);
                let mut ancestors = vec![(context.world().as_ref().clone(), Vec::from_iter(0..size))];
                for _ in 0..DEPTH {
                    let (parent, list) = ancestors.last().unwrap();
                    let split = Split::draw(&mut dice, list.len());
                    // No other rank can tell how often a stub is made.
                    (0..rank()).for_each(|_| drop(split.of_stub(parent)));
                    let (child, expected) = (split.of_stub(parent), split.of_list(list, place(list, rank())));
                    assert_eq!(child.is_some(), expected.is_some(), "seed {seed}: {split:?} of {list:?}");
                    // A rank beyond a grid goes no further, since the others have moved on to its lines.
                    let Some((mut child, expected)) = child.zip(expected) else { break };
                    let usage = [Usage::Full, Usage::Full, Usage::Barriers, Usage::PointToPoint];
                    if let (Some(&usage), Some(_)) = (usage.get(dice.below(7) as usize), child.rank()) {
                        child = use_as_a_team(&child, &expected, usage);
                        real_teams += 1;
                    }
                    assert_eq!(
                        (child.rank(), child.size() as usize),
                        (place(&expected, rank()), expected.len())
                    );
                    for ((ancestor, list), at) in
                        ancestors.iter().flat_map(|it| (0..=size).map(move |at| (it, at)))
                    {
                        let translate = |from: &[u32], into| place(into, *from.get(at as usize)?);
                        assert_eq!(child.translate(at, ancestor), translate(&expected, list), "seed {seed}");
                        assert_eq!(ancestor.translate(at, &child), translate(list, &expected), "seed {seed}");
                    }
                    ancestors.push((child, expected));
                }
            }
            assert!(real_teams > 40, "only {real_teams} were real");
            context.world().barrier().unwrap();
        });
    }
}
