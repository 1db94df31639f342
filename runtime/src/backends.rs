//! The one list of back ends.

use std::sync::Arc;

use unisono_core::{Bootstrap, Finding, Kind, Result, Settings, text};
use unisono_shm::{Heap, Shm};

use crate::selector::{self, Explanation};

/// All transports of a context, as one.
pub(crate) type Transports = Shm;

const NAMES: [&str; 1] = [unisono_shm::NAME];

/// Refuses the names in the settings that no back end or algorithm has.
pub(crate) fn check_transports(settings: &Settings) -> Result<()> {
    let mut wanted = settings.transports.iter().flatten();
    let known = wanted.try_for_each(|name| text::choose("transport", name, NAMES.map(|name| (name, ()))));
    known.map_err(|error| error.within("UNISONO_TRANSPORTS"))
}

pub(crate) fn connect(bootstrap: &mut dyn Bootstrap, settings: &Settings) -> Result<(Transports, Arc<Heap>)> {
    let shm = Shm::connect(bootstrap, settings)?;
    let heap = Arc::clone(shm.heap());
    Ok((shm, heap))
}

/// Tries each mechanism of each transport on this machine. Returns the findings by transport.
pub fn probe(settings: &Settings) -> Result<Vec<(&'static str, Vec<Finding>)>> {
    check_transports(settings)?;
    Ok(vec![(unisono_shm::NAME, unisono_shm::probe(settings))])
}

/// A call to be [explained](explain).
#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// Which collective.
    pub kind: Kind,
    /// Members of the team, all on one node.
    pub ranks: u32,
    /// The cores that they share.
    pub cores: u32,
    /// Bytes in one rank's block.
    pub bytes: u64,
    /// It reduces with an operation that does not commute.
    pub ordered: bool,
    /// It reduces 16-bit floats.
    pub rounds_once: bool,
}

/// Asks the selector about a call, without starting any rank.
pub fn explain(settings: &Settings, question: &Question) -> Explanation {
    let Question { kind, ranks, cores, bytes, ordered, rounds_once } = *question;
    let link = unisono_shm::capabilities((f64::from(ranks) / f64::from(cores)).max(1.0)).link;
    let demands = [ordered, rounds_once || settings.reproducible].map(|demand| demand && kind.reduces());
    let query = selector::query(kind, ranks, selector::size_class(kind, bytes), demands, link);
    selector::explain(&[], query, settings.route_for(kind))
}
