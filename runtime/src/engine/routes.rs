//! A team's route table, and its cache of schedules. Both fill as calls need them.

use std::collections::HashMap;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use unisono_algorithms::{Algorithm, Position};
use unisono_core::{Call, Kind, Op, Operator, Placement, RankMap, Scalar, Settings, TeamRank, Transport};

use super::booking::{Request, Settlement};
use crate::arguments::Geometry;
use crate::executor::Program;
use crate::selector::{self, Demands, Fabric};

const RECENT: usize = 32;
/// A large team that uses every root would otherwise keep schedules in the square of its size.
const CACHED_WEIGHT: usize = 1 << 17;

/// All that a call's route and schedule depend on, in one word.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Case(u64);

impl Case {
    /// No call has this kind.
    const NONE: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn of(call: &Call<'_>, geometry: &Geometry) -> Self {
        let ordered =
            call.kind.reduces() && matches!(call.operator, Operator::User(op) if !op.is_commutative());
        let is_half = geometry.reduction.is_some_and(|(scalar, _)| scalar.is_half());
        let flags = [ordered, is_half, geometry.in_place, call.any_route, geometry.narrows];
        let flags = flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u64::from(flag));
        let size_class = selector::size_class(call.kind, geometry.block_bytes as u64);
        let reduction =
            geometry.reduction.map_or(0, |(scalar, op)| 1 | (scalar as u64) << 1 | (op as u64) << 6);
        let route_part = call.kind as u64 | u64::from(size_class) << 8 | flags << 16 | reduction << 21;
        Self(route_part | u64::from(geometry.root.0) << 32)
    }

    pub fn kind(self) -> Kind {
        Kind::from_repr(self.0 as u8).expect("it was made from a call")
    }

    pub fn reduction(self) -> Option<(Scalar, Op)> {
        let [scalar, op] = [(22, 31), (27, 15)].map(|(shift, mask)| (self.0 >> shift & mask) as u8);
        Scalar::from_repr(scalar).zip(Op::from_repr(op)).filter(|_| self.0 & 1 << 21 != 0)
    }

    pub fn size_class(self) -> u32 {
        (self.0 >> 8) as u8 as u32
    }

    pub fn demands(self, reproducible: bool) -> Demands {
        let [ordered, is_half, narrows] = [16, 17, 20].map(|bit| self.0 & 1 << bit != 0);
        Demands { ordered, is_half, single_pass: narrows || reproducible }
    }

    /// The same call at another root, or not in place, takes the same route.
    pub fn route_part(self) -> Self {
        Self(self.0 & !(1 << 18) & u64::from(u32::MAX))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        (self.0.wrapping_add(self.0 >> 6).wrapping_add(self.0 >> 18).wrapping_add(self.0 >> 32)) as usize
            % RECENT
    }
}

/// Whether a call's first choice is an offload's, so that its route has yet to be [settled](super::booking).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    None,
    Chosen,
    Forced,
}

/// A route, ready for a call.
#[derive(Clone, Copy)]
pub struct Choice {
    /// Absent for a provider's route.
    pub program: Option<NonNull<Program>>,
    /// That of the first choice.
    pub number: u16,
    pub wish: Wish,
    /// Its row in the statistics, which also holds its name.
    pub row: u32,
    pub provider: u16,
}

impl Choice {
    pub fn standing_in_for(self, number: u16, wish: Wish) -> Self {
        Self { number, wish, ..self }
    }
}

pub struct Routes {
    pub settled: FxHashMap<Request, Settlement>,
    /// The table that the hot path reads.
    recent: [(Case, Choice); RECENT],
    chosen: HashMap<Case, (selector::Route, u32)>,
    /// Never evicted, because prepared calls point into them.
    programs: HashMap<(Algorithm, Kind, TeamRank, bool), Box<Program>>,
    weight: usize,
    /// Worked out by the first call, so that making a team stays cheap.
    placement: Option<Placement>,
    /// Overrides the setting: `Some(None)` leaves the choice to the selector.
    forced: Option<Option<String>>,
}

impl Routes {
    const EMPTY: (Case, Choice) =
        (Case::NONE, Choice { program: None, number: 0, wish: Wish::None, row: 0, provider: 0 });

    pub fn new() -> Self {
        let (settled, chosen, programs) = Default::default();
        Self {
            settled,
            recent: [Self::EMPTY; RECENT],
            chosen,
            programs,
            weight: 0,
            placement: None,
            forced: None,
        }
    }

    #[inline(always)]
    pub fn recent(&self, case: Case) -> Option<Choice> {
        let (known, choice) = self.recent[case.slot()];
        (known == case).then_some(choice)
    }

    pub fn force(&mut self, route: Option<String>) {
        self.forced = Some(route);
        self.forget_recent();
        self.chosen.clear();
    }

    pub fn forget_recent(&mut self) {
        self.recent.fill(Self::EMPTY);
    }

    /// The name of the route that is forced on a call, if one is.
    pub fn forced_on<'a>(&'a self, call: &Call<'_>, settings: &'a Settings) -> Option<&'a str> {
        self.forced
            .as_ref()
            .map_or(settings.route_for(call.kind), Option::as_deref)
            .filter(|_| !call.any_route)
    }

    /// Where the members are, once a route has been chosen.
    pub fn placement(&self) -> &Placement {
        self.placement.as_ref().expect("the route was chosen for the team's fabric")
    }

    /// Finds out where the members are, if that is not known yet.
    pub fn fabric(&mut self, members: &RankMap, transport: &impl Transport) -> Fabric {
        let network = transport.across_nodes().map(|network| network.link);
        let placement = self.placement.get_or_insert_with(|| match network {
            Some(_) => Placement::of(members.iter().map(|member| transport.node_of(member))),
            None => Placement::together(members.size()),
        });
        let spread = network.and_then(|network| placement.spread(network));
        Fabric::new(members.size(), transport.capabilities().link, spread)
    }

    pub fn route(&self, case: Case) -> Option<(selector::Route, u32)> {
        self.chosen.get(&case.route_part()).cloned()
    }

    /// Records a first choice, and [prepares](Self::prepare) it, or what the team has fallen back to.
    pub fn adopt(
        &mut self,
        case: Case,
        (route, row): (selector::Route, u32),
        wish: Wish,
        position: Position,
        members: &RankMap,
    ) -> (Choice, Option<Box<Program>>) {
        let settled = self.settled.get(&Request::usual(case)).filter(|_| wish == Wish::Chosen);
        let (taken, taken_row, wish) = match settled {
            Some(Settlement { route, row, opened: None }) => (route.clone(), *row, Wish::None),
            _ => (route.clone(), row, wish),
        };
        let (choice, uncached) = self.prepare(&taken, taken_row, position, members);
        let choice = choice.standing_in_for(route.number(), wish);
        self.chosen.insert(case.route_part(), (route, row));
        if uncached.is_none() {
            self.recent[case.slot()] = (case, choice);
        }
        (choice, uncached)
    }

    /// Finds a route's schedule. One that the cache has no room for is also returned, and the choice then
    /// points into that.
    pub fn prepare(
        &mut self,
        route: &selector::Route,
        row: u32,
        position: Position,
        members: &RankMap,
    ) -> (Choice, Option<Box<Program>>) {
        let mut choice = Choice { number: route.number(), row, ..Self::EMPTY.1 };
        let mut uncached = None;
        match *route {
            selector::Route::Native { provider, .. } => choice.provider = provider as u16,
            selector::Route::Schedule(algorithm) => {
                let key = (algorithm, position.kind, position.root, position.in_place);
                let placement = self.placement.as_ref().expect("the route was chosen for the team's fabric");
                let build = || {
                    Box::new(Program::new(
                        algorithm.schedule(position, placement).map_peers(|rank| members.get(rank)),
                    ))
                };
                let program = match self.weight < CACHED_WEIGHT || self.programs.contains_key(&key) {
                    true => self.programs.entry(key).or_insert_with(|| {
                        let program = build();
                        self.weight += program.weight();
                        program
                    }),
                    false => uncached.insert(build()),
                };
                choice.program = Some(NonNull::from(&**program));
            }
        }
        (choice, uncached)
    }
}
