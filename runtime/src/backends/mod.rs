//! The one list of back ends.

mod berth;
mod gpu;
mod joined;
mod network;
mod offloads;
mod probe;

use unisono_core::{Bootstrap, Error, Result, Settings, Transport, text};
use unisono_shm::Shm;
use unisono_tcp::Tcp;
use unisono_verbs::{Rc, Ud};

use crate::Network;
use crate::profile::{Parameter, Profile, TeamShape};
pub use berth::Berth;
pub(crate) use gpu::accelerator;
pub(crate) use joined::Transports;
pub(crate) use offloads::{modelled, offloads};
pub use probe::{Gid, PciPlace, PortReport, Survey, probe, survey};

const NAMES: [&str; 5] = [unisono_shm::NAME, Rc::NAME, Ud::NAME, Tcp::NAME, unisono_cuda::NAME];

/// Refuses the names in the settings that no back end has.
pub(crate) fn check_transports(settings: &Settings) -> Result<()> {
    let mut wanted = settings.transports.iter().flatten();
    let known = wanted.try_for_each(|name| text::choose("transport", name, NAMES.map(|name| (name, ()))));
    known.map_err(|error| error.within("UNISONO_TRANSPORTS"))
}

/// The transports that the settings allow, in one order and spelling.
pub(crate) fn allowed(settings: &Settings) -> Vec<&'static str> {
    let is_named = |known: &str, name: &String| text::choose("transport", name, [(known, ())]).is_ok();
    let is_allowed = |known: &&str| {
        settings.transports.as_ref().is_none_or(|names| names.iter().any(|name| is_named(known, name)))
    };
    NAMES.into_iter().filter(is_allowed).collect()
}

/// Every rank of the job calls it, and all fail if one does. A job on one node opens no network.
pub(crate) fn connect(
    bootstrap: &mut dyn Bootstrap,
    settings: &Settings,
    profile: &Profile,
) -> Result<Transports> {
    let allowed = allowed(settings);
    let mut shm = Shm::connect(bootstrap, settings, allowed.contains(&unisono_shm::NAME))?;
    tune_single_copy(&mut shm, settings, profile);
    let (network, berth) = match &allowed[..] {
        _ if shm.node_size() == bootstrap.size() => None,
        [unisono_shm::NAME] | [unisono_cuda::NAME] | [unisono_shm::NAME, unisono_cuda::NAME] => {
            return Err(Error::unsupported(format_args!(
                "the job spans nodes, and UNISONO_TRANSPORTS allows only {}; add tcp, rc or ud",
                allowed.join(" and ")
            )));
        }
        allowed => Some(network::connect(bootstrap, settings, &shm, allowed)?),
    }
    .unzip();
    Ok(Transports { network, berth, shm })
}

/// Follows the profile for a team of the node's ranks, unless the user has set either parameter.
fn tune_single_copy(shm: &mut Shm, settings: &Settings, profile: &Profile) {
    if settings.decides_single_copy() {
        return;
    }
    let node = TeamShape::new(shm.node_size(), 1, Network::default(), shm.capabilities().link.crowding);
    let mut tuned = settings.clone();
    for parameter in profile.parameters(node) {
        match parameter {
            Parameter::SingleCopy(mechanism) => tuned.single_copy = mechanism,
            Parameter::SingleCopyMin(bytes) => tuned.single_copy_min = Some(bytes),
            Parameter::Fragment(_) | Parameter::UncachedMin(_) => {}
        }
    }
    shm.tune_single_copy(&tuned);
}
