//! The one list of back ends.

use std::sync::Arc;

use unisono_core::{Bootstrap, Finding, Result, Settings, text};
use unisono_shm::{Heap, Shm};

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
