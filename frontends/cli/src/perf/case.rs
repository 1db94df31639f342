//! One combination of the options that a sweep varies.

use unisono::{Kind, Op, Scalar, cuda};

use super::manner::{Data, Mode};
use super::teams::Grouping;
use super::workload::Workload;
use crate::memory::Memory;
use crate::results::Row;
use crate::sizes::Size;

/// The name of the selector's own choice.
pub const AUTO: &str = "auto";

/// What the route of a call may depend on, beside its size.
#[derive(Clone, Copy)]
pub struct Subject {
    pub kind: Kind,
    pub scalar: Scalar,
    pub op: Op,
    pub memory: Memory,
    pub team: Grouping,
}

/// The rest of how it is called.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub in_place: bool,
    pub mode: Mode,
    pub data: Data,
    pub offset: u64,
    pub progress_thread: bool,
}

#[derive(Clone)]
pub struct Case {
    pub subject: Subject,
    /// As it was typed. Without one, `UNISONO_ROUTE` holds.
    pub route: Option<String>,
    pub manner: Manner,
}

/// The library's name for a route, which may also be typed as the results show it.
pub fn library_name(typed: &str) -> &str {
    let is_on_host = |name: &&str| *name != AUTO && cuda::route(name).is_none();
    typed.strip_prefix(&cuda::staged("")).filter(is_on_host).unwrap_or(typed)
}

/// The route for GPU memory that a name is, or starts with.
pub fn gpu_route(typed: &str) -> Option<&'static str> {
    cuda::route(typed.split('/').next()?)
}

impl Case {
    pub fn forced_route(&self) -> Option<&str> {
        self.route.as_deref().filter(|&route| route != AUTO)
    }

    pub fn workload(&self, ranks: u32, size: Size) -> Workload {
        let Subject { kind, scalar, op, .. } = self.subject;
        Workload { kind, ranks, scalar, op, in_place: self.manner.in_place, size }
    }

    /// Its result, with no figures yet.
    pub fn row(&self) -> Row {
        let Subject { kind, scalar, op, memory, team } = self.subject;
        let Manner { in_place, mode, data, offset, progress_thread } = self.manner;
        Row {
            collective: kind.to_string(),
            r#type: kind.moves_data().then(|| scalar.to_string()),
            op: kind.reduces().then(|| op.to_string()),
            in_place,
            memory,
            forced_route: self.forced_route().map(str::to_owned),
            team: Some(team.to_string()),
            mode,
            data,
            offset,
            progress_thread,
            ..Row::default()
        }
    }
}
