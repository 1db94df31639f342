//! What all teams of the same members have in common, so that a new one need not work it out again.
//!
//! All of it follows from the members, and the job's settings and profile. So ranks choose alike, whatever each has kept.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unisono_algorithms::{Algorithm, Position};
use unisono_core::{Kind, Placement, RankMap, TeamRank, Transport};

use super::routes::Case;
use crate::executor::{Pace, Program};
use crate::profile::{Profile, TeamShape};
use crate::selector::{Network, Route};

/// A large team that uses every root would otherwise keep schedules in the square of its size.
const CACHED_WEIGHT: usize = 1 << 17;
/// So many repertoires are kept for teams to come.
const KEPT: usize = 16;

/// The first choice for each [route part](Case::route_part), and its row in the statistics.
pub type Choices = RefCell<FxHashMap<Case, (Route, u32)>>;

pub struct Repertoire {
    members: RankMap,
    pub placement: Placement,
    pub shape: TeamShape,
    pub pace: Pace,
    /// Those of teams that force no route of their own.
    pub choices: Choices,
    /// Never evicted, because prepared calls point into them.
    programs: RefCell<FxHashMap<Part, Box<Program>>>,
    weight: Cell<usize>,
}

/// What this rank's schedule depends on: the algorithm, the collective, its root, and whether it is in place.
type Part = (Algorithm, Kind, TeamRank, bool);

impl Repertoire {
    fn new(members: &RankMap, transport: &impl Transport, profile: &Profile) -> Self {
        let placement = match transport.across_nodes() {
            Some(_) => Placement::of(members.iter().map(|member| transport.node_of(member))),
            None => Placement::together(members.size()),
        };
        let across = transport.across_nodes().map(|network| (network, placement.largest()));
        // Crowding differs between nodes, so a team that spans them goes by the network's figure.
        let widest =
            transport.across_nodes().filter(|_| placement.nodes() > 1).unwrap_or(transport.capabilities());
        let shape =
            TeamShape::new(members.size(), placement.nodes(), Network::of(widest), widest.link.crowding);
        let pace = Pace::of(members.size(), transport.capabilities(), across);
        let pace = profile.parameters(shape).fold(pace, Pace::with);
        let (choices, programs, weight) = Default::default();
        Self { members: members.clone(), placement, shape, pace, choices, programs, weight }
    }

    /// This rank's schedule. One that there is no room for is also returned, and the pointer is then into that.
    pub fn program(
        &self,
        algorithm: Algorithm,
        position: Position,
    ) -> (NonNull<Program>, Option<Box<Program>>) {
        let part = (algorithm, position.kind, position.root, position.in_place);
        let mut programs = self.programs.borrow_mut();
        if let Some(known) = programs.get(&part) {
            return (NonNull::from(&**known), None);
        }
        let schedule = algorithm.schedule(position, &self.placement).map_peers(|rank| self.members.get(rank));
        let (program, mut uncached) = (Box::new(Program::new(schedule)), None);
        let program = if self.is_full() {
            uncached.insert(program)
        } else {
            self.weight.update(|weight| weight + program.weight());
            programs.entry(part).or_insert(program)
        };
        (NonNull::from(&**program), uncached)
    }

    fn is_full(&self) -> bool {
        self.weight.get() >= CACHED_WEIGHT
    }
}

/// The repertoires that teams last asked for, the latest first.
#[derive(Default)]
pub struct Repertoires(RefCell<VecDeque<Rc<Repertoire>>>);

impl Repertoires {
    pub fn of(&self, members: &RankMap, transport: &impl Transport, profile: &Profile) -> Rc<Repertoire> {
        let mut kept = self.0.borrow_mut();
        let known = kept.iter().position(|known| known.members == *members).and_then(|at| kept.remove(at));
        // Earlier teams must not leave a new one without room for its schedules.
        let known = known.filter(|known| !known.is_full());
        let repertoire = known.unwrap_or_else(|| Rc::new(Repertoire::new(members, transport, profile)));
        kept.truncate(KEPT - 1);
        kept.push_front(Rc::clone(&repertoire));
        repertoire
    }
}
