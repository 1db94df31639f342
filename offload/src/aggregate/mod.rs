//! Software aggregation: each member sends its data once, to `unisono aggregate`, and receives the result once.

use unisono_core::{Link, Scalar, Tender};

/// The most children of one aggregator in one session: the bits of a slot's bitmap.
pub const MOST_CHILDREN: usize = u128::BITS as usize;

/// What one aggregator that is never the limit would do over that link.
pub fn tender(link: Link) -> Tender {
    // A long double has another format on a DPU than on its host.
    let is_portable = |scalar| {
        !matches!(scalar, Scalar::LongDouble | Scalar::ComplexLongDouble | Scalar::LocatedLongDouble)
    };
    let latency_ns = 2.0 * (link.latency_ns + link.overhead_ns);
    Tender { latency_ns, fan_in: MOST_CHILDREN as u64, ..Tender::over(link) }
        .combining(|scalar, _| is_portable(scalar))
}
