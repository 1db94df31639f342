//! Checks one rank's arguments before any byte moves, and works out what the executor needs of them.

mod measure;
mod overlap;

use std::ptr;

use unisono_core::{Call, Data, Datatype, Error, Kind, MemoryKind, Op, Operator, Result, Scalar, TeamRank};

use measure::{ADDRESSES, Measure, Side, measure};

/// A checked call. Sizes are in packed bytes of the type that a reduction works in.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// Bytes from the start to the end of the source, and of the destination, as the caller passed them.
    pub spans: [usize; 2],
    /// Whether this rank uses the source, and the destination.
    pub uses: [bool; 2],
    /// Bytes in one rank's block; the mean, where blocks are uneven.
    pub block_bytes: usize,
    /// Bytes in the longest block that this rank has.
    pub longest_bytes: usize,
    /// Bytes that a fragment must not split.
    pub element: usize,
    pub reduction: Option<(Scalar, Op)>,
    pub root: TeamRank,
    pub in_place: bool,
    /// In place, but the narrow buffer lies at the start of the wide one and not in this rank's block.
    pub shifted: bool,
    /// The buffers hold the blocks just as they travel.
    pub plain: bool,
    /// The result is stored in a narrower type than it is worked out in.
    pub narrows: bool,
    /// A buffer that this rank uses is out of the CPU's reach.
    pub on_device: bool,
}

impl Geometry {
    /// Whether a device's own routes could take this rank's buffers as they are.
    pub fn suits_a_device(&self, call: &Call<'_>) -> Result<(), &'static str> {
        let sides = [&call.source, &call.destination].into_iter().zip(self.spans);
        let mut sides = sides.zip(self.uses).filter_map(|(side, is_used)| is_used.then_some(side));
        let scalar = self.reduction.map(|(scalar, _)| scalar);
        sides.try_for_each(|(data, span)| match () {
            _ if !data.datatype.is_contiguous() => Err("a datatype has gaps, or is opaque"),
            _ if span > 0 && !data.is_on_device() => Err("a buffer is in host memory"),
            _ if call.kind.reduces() && scalar.is_none() => Err("a user's operation runs on the host"),
            _ if call.kind.reduces() && scalar != data.datatype.scalar() => Err("the types differ"),
            _ if self.shifted => Err("both buffers start at one address"),
            _ => Ok(()),
        })
    }
}

/// What a reduction works in.
struct Arithmetic {
    element: usize,
    reduction: Option<(Scalar, Op)>,
    converts: bool,
}

/// Whether plain buffers of these spans are both present and do not meet. If so, all else that
/// [`check`] finds is the same wherever they lie.
#[inline(always)]
pub fn are_apart(call: &Call<'_>, geometry: &Geometry) -> bool {
    let ([read, written], [from, into]) =
        (geometry.spans, [call.source.base.addr(), call.destination.base.addr()]);
    let is_present = |start: usize, len: usize| len == 0 || ADDRESSES.contains(&start);
    is_present(from, read)
        && is_present(into, written)
        && (read == 0 || written == 0 || from + read <= into || into + written <= from)
}

#[inline(always)]
pub fn check(call: &Call<'_>, me: TeamRank, ranks: u32) -> Result<Geometry> {
    let kind = call.kind;
    let root = match kind.is_rooted() {
        true if call.root >= u64::from(ranks) => return Err(bad_root(call.root, ranks)),
        true => TeamRank(call.root as u32),
        false => TeamRank(0),
    };
    let (has_source, has_destination) = (kind.has_source(root == me), kind.has_destination(root == me));
    let in_place = call.in_place && has_source && has_destination;
    let uses = match in_place {
        true => [kind.works_in_source(), !kind.works_in_source()],
        false => [has_source, has_destination && !(kind == Kind::Exscan && me.0 == 0)],
    };
    let Arithmetic { element, reduction, converts } = arithmetic(call, in_place)?;
    let mut geometry = Geometry {
        spans: [0; 2],
        uses,
        block_bytes: 0,
        longest_bytes: 0,
        element,
        reduction,
        root,
        in_place,
        shifted: false,
        plain: !converts,
        narrows: converts && reduction.map(|(scalar, _)| scalar) == call.source.datatype.scalar(),
        on_device: false,
    };
    let source = Side { name: "source", kind, data: &call.source, wide: kind.has_wide_source() };
    let destination =
        Side { name: "destination", kind, data: &call.destination, wide: kind.has_wide_destination() };
    let working = reduction.filter(|_| converts).map(|(scalar, _)| scalar);
    let mut take = |side: &Side<'_>| {
        if side.data.memory != MemoryKind::Host {
            if side.data.memory != MemoryKind::Cuda {
                return Err(unreachable_memory(side));
            }
            geometry.on_device |= side.data.is_on_device();
            geometry.plain = false;
        }
        let measured = measure(side, me, ranks, working)?;
        geometry.plain &= side.data.datatype.is_contiguous();
        if side.wide || geometry.block_bytes == 0 && !kind.is_uneven() {
            geometry.block_bytes = measured.mean_bytes;
        }
        geometry.longest_bytes = geometry.longest_bytes.max(measured.longest_bytes);
        Ok(measured)
    };
    let read = if uses[0] { Some(take(&source)?) } else { None };
    let written = if uses[1] { Some(take(&destination)?) } else { None };
    geometry.spans = [&read, &written].map(|side| side.as_ref().map_or(0, |side| side.hull.len()));
    if let (Some(read), Some(written)) = (&read, &written) {
        if read.own_bytes != written.own_bytes {
            return Err(unequal_blocks(read, written));
        }
        if read.hull.start < written.hull.end && written.hull.start < read.hull.end {
            overlap::resolve(&mut geometry, [&source, &destination], [read, written], ranks, converts)?;
        }
    }
    if written.is_some_and(|written| !written.ascends) {
        overlap::refuse_overlapping_blocks(&destination, ranks)?;
    }
    Ok(geometry)
}

#[inline(always)]
fn arithmetic(call: &Call<'_>, in_place: bool) -> Result<Arithmetic> {
    if !call.kind.reduces() {
        return Ok(Arithmetic { element: 1, reduction: None, converts: false });
    }
    let (read, written) = match in_place {
        true if call.kind.works_in_source() => (&call.source, &call.source),
        true => (&call.destination, &call.destination),
        false => (&call.source, &call.destination),
    };
    match (call.operator, read.datatype, written.datatype) {
        (Operator::Predefined(op), Datatype::Scalar(scalar), Datatype::Scalar(other))
            if scalar == other && op.applies_to(scalar) =>
        {
            Ok(Arithmetic { element: scalar.size(), reduction: Some((scalar, op)), converts: false })
        }
        _ => unusual_arithmetic(call.operator, read, written),
    }
}

#[inline(never)]
fn unusual_arithmetic(operator: Operator<'_>, read: &Data<'_>, written: &Data<'_>) -> Result<Arithmetic> {
    let is_named = !matches!(written.datatype, Datatype::Bytes(0));
    let (from, into) = (read.datatype, if is_named { written.datatype } else { read.datatype });
    let Operator::Predefined(op) = operator else {
        let element = |datatype: Datatype<'_>| datatype.scalar().map_or(datatype.size(), Scalar::size);
        if from.scalar() != into.scalar() || element(from) != element(into) {
            return Err(Error::invalid("a user's operation needs source and destination of one type"));
        }
        return Ok(Arithmetic { element: element(from).max(1), reduction: None, converts: false });
    };
    let (Some(from), Some(into)) = (from.scalar(), into.scalar()) else {
        return Err(Error::unsupported(format_args!("operation {op} is not defined on an opaque datatype")));
    };
    let scalar = if from == into { Some(from) } else { unisono_reduce::wider(from, into) };
    let scalar = scalar.ok_or_else(|| {
        Error::unsupported(format_args!("a source of {from} cannot be reduced into a destination of {into}"))
    })?;
    if !op.applies_to(scalar) {
        return Err(Error::unsupported(format_args!("operation {op} is not defined on datatype {scalar}")));
    }
    Ok(Arithmetic { element: scalar.size(), reduction: Some((scalar, op)), converts: from != into })
}

/// Whether packed byte `i` of one type lies where that of the other does.
fn is_same_layout(one: &Datatype<'_>, other: &Datatype<'_>) -> bool {
    match (one, other) {
        (Datatype::Layout(one), Datatype::Layout(other)) => one == other,
        (Datatype::Opaque(one), Datatype::Opaque(other)) => {
            ptr::addr_eq(*one, *other) || one.size() == other.size()
        }
        _ => one.is_contiguous() && other.is_contiguous(),
    }
}

#[cold]
fn bad_root(root: u64, ranks: u32) -> Error {
    Error::invalid(format_args!(
        "root {} is out of range: the team has ranks 0 to {}",
        root as i64,
        ranks - 1
    ))
}

#[cold]
fn unreachable_memory(side: &Side<'_>) -> Error {
    Error::unsupported(format_args!(
        "the {} is in {} memory, which no transport reaches",
        side.name, side.data.memory
    ))
}

#[cold]
fn unequal_blocks(read: &Measure, written: &Measure) -> Error {
    Error::invalid(format_args!(
        "the source count makes this rank's block {} bytes, but the destination count makes it {}",
        read.own_bytes, written.own_bytes
    ))
}
