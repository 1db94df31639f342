//! A team's route table. It takes no memory until the first call, and fills as calls need it.

use std::ptr::NonNull;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unisono_algorithms::Position;
use unisono_core::{Call, Kind, Op, Operator, Placement, Scalar, Settings, Transport};

use super::Usage;
use super::booking::{Request, Settlement};
use super::repertoire::{Choices, Repertoire};
use crate::arguments::Geometry;
use crate::executor::{Pace, Program};
use crate::profile::TeamShape;
use crate::selector::{self, Demands, Fabric};

const RECENT: usize = 32;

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
        let Self(common) = Self::common(call.kind, geometry.block_bytes as u64, geometry.reduction);
        Self(common | flags << 16 | u64::from(geometry.root.0) << 32)
    }

    /// That of a call which demands nothing. If it reduces, it sums 32-bit floats.
    pub fn plain(kind: Kind, block_bytes: u64) -> Self {
        let block_bytes = if kind.moves_data() { block_bytes } else { 0 };
        Self::common(kind, block_bytes, kind.reduces().then_some((Scalar::F32, Op::Sum)))
    }

    #[inline(always)]
    fn common(kind: Kind, block_bytes: u64, reduction: Option<(Scalar, Op)>) -> Self {
        let reduction = reduction.map_or(0, |(scalar, op)| 1 | (scalar as u64) << 1 | (op as u64) << 6);
        Self(kind as u64 | u64::from(selector::size_class(kind, block_bytes)) << 8 | reduction << 21)
    }

    pub fn takes_any_route(self) -> bool {
        self.0 & 1 << 19 != 0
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

#[derive(Default)]
pub struct Routes {
    pub settled: FxHashMap<Request, Settlement>,
    /// The table that a call reads if the memo does not know it. Only a full team has enough kinds to need one.
    recent: Option<Box<[(Case, Choice); RECENT]>>,
    /// Found by the first call, so that making a team stays cheap.
    repertoire: Option<Rc<Repertoire>>,
    forced: Option<Box<Forced>>,
}

/// What overrides the setting, and the choices that follow from it.
struct Forced {
    /// `None` leaves the choice to the selector.
    route: Option<String>,
    choices: Choices,
}

impl Routes {
    const EMPTY: (Case, Choice) =
        (Case::NONE, Choice { program: None, number: 0, wish: Wish::None, row: 0, provider: 0 });

    #[inline(always)]
    pub fn recent(&self, case: Case) -> Option<Choice> {
        let (known, choice) = self.recent.as_ref()?[case.slot()];
        (known == case).then_some(choice)
    }

    pub fn force(&mut self, route: Option<String>) {
        self.forced = Some(Box::new(Forced { route, choices: Choices::default() }));
        self.forget_recent();
    }

    pub fn forget_recent(&mut self) {
        self.recent = None;
    }

    /// The name of the route that is forced on a call, if one is.
    pub fn forced_on<'a>(&'a self, call: &Call<'_>, settings: &'a Settings) -> Option<&'a str> {
        self.forced
            .as_ref()
            .map_or(settings.route_for(call.kind), |forced| forced.route.as_deref())
            .filter(|_| !call.any_route)
    }

    /// Gives it a repertoire, unless it has one. All that follows needs that.
    pub fn open(&mut self, repertoire: impl FnOnce() -> Rc<Repertoire>) {
        self.repertoire.get_or_insert_with(repertoire);
    }

    #[inline]
    fn repertoire(&self) -> &Repertoire {
        self.repertoire.as_ref().expect("the table was opened for the call's route")
    }

    fn choices(&self) -> &Choices {
        self.forced.as_ref().map_or(&self.repertoire().choices, |forced| &forced.choices)
    }

    /// Where the members are.
    pub fn placement(&self) -> &Placement {
        &self.repertoire().placement
    }

    pub fn shape(&self) -> TeamShape {
        self.repertoire().shape
    }

    #[inline]
    pub fn pace(&self) -> &Pace {
        &self.repertoire().pace
    }

    pub fn fabric(&self, transport: &impl Transport) -> Fabric {
        let placement = self.placement();
        let spread = transport.across_nodes().and_then(|network| placement.spread(network.link));
        Fabric::new(placement.size(), transport.capabilities().link, spread)
    }

    pub fn route(&self, case: Case) -> Option<(selector::Route, u32)> {
        self.choices().borrow().get(&case.route_part()).cloned()
    }

    /// Records a first choice, and [prepares](Self::prepare) it, or what the team has fallen back to.
    pub fn adopt(
        &mut self,
        case: Case,
        (route, row): (selector::Route, u32),
        wish: Wish,
        position: Position,
        usage: Usage,
    ) -> (Choice, Option<Box<Program>>) {
        let settled = self.settled.get(&Request::usual(case)).filter(|_| wish == Wish::Chosen);
        let (taken, taken_row, wish) = match settled {
            Some(Settlement { route, row, opened: None }) => (route.clone(), *row, Wish::None),
            _ => (route.clone(), row, wish),
        };
        let (choice, uncached) = self.prepare(&taken, taken_row, position);
        let choice = choice.standing_in_for(route.number(), wish);
        self.choices().borrow_mut().insert(case.route_part(), (route, row));
        if uncached.is_none() && usage == Usage::Full {
            self.recent.get_or_insert_with(|| Box::new([Self::EMPTY; RECENT]))[case.slot()] = (case, choice);
        }
        (choice, uncached)
    }

    /// Finds a route's schedule. One that the cache has no room for is also returned, and the choice then
    /// points into that.
    pub fn prepare(
        &self,
        route: &selector::Route,
        row: u32,
        position: Position,
    ) -> (Choice, Option<Box<Program>>) {
        let choice = Choice { number: route.number(), row, ..Self::EMPTY.1 };
        match *route {
            selector::Route::Native { provider, .. } => {
                (Choice { provider: provider as u16, ..choice }, None)
            }
            selector::Route::Schedule(algorithm) => {
                let (program, uncached) = self.repertoire().program(algorithm, position);
                (Choice { program: Some(program), ..choice }, uncached)
            }
        }
    }
}
