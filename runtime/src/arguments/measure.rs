//! Finds where one buffer lies, and refuses one that is missing or overflows.

use std::ops::Range;

use unisono_core::{Data, Datatype, Error, Kind, Result, Scalar, Shape, TeamRank};

/// Where a buffer can lie. An address in the first page is a null pointer plus an offset.
pub const ADDRESSES: Range<usize> = 4096..1 << 62;

/// The source or the destination of a call.
pub struct Side<'a> {
    pub name: &'static str,
    pub kind: Kind,
    pub data: &'a Data<'a>,
    /// It holds a block for each rank.
    pub wide: bool,
}

#[derive(Default)]
pub struct Measure {
    /// Packed bytes in this rank's block, in an average one, and in the longest.
    pub own_bytes: usize,
    pub mean_bytes: usize,
    pub longest_bytes: usize,
    /// Packed bytes from the base to this rank's block.
    pub own_offset: isize,
    /// The addresses within which all of it lies.
    pub hull: Range<usize>,
    /// Each block starts after the one before it has ended.
    pub ascends: bool,
}

impl Side<'_> {
    pub fn blocks(&self, ranks: u32) -> impl Iterator<Item = (isize, isize)> + Clone {
        self.data.shape.blocks(if self.wide { ranks } else { 1 })
    }

    #[cold]
    fn refuse(&self, why: std::fmt::Arguments<'_>) -> Error {
        Error::invalid(format_args!("the {} {why}", self.name))
    }
}

/// `working` is the type that the buffer's scalars are converted to, if they may be.
#[inline(always)]
pub fn measure(side: &Side<'_>, me: TeamRank, ranks: u32, working: Option<Scalar>) -> Result<Measure> {
    let Data { base, datatype, shape, .. } = *side.data;
    let (start, blocks) = (base.addr(), if side.wide { ranks as usize } else { 1 });
    if let (Shape::Count(count), Datatype::Scalar(scalar), None) = (shape, datatype, working)
        && !(side.wide && (side.kind.is_uneven() || count % blocks != 0))
        // Nothing this small overflows, and what is larger can afford the full treatment.
        && count < 1 << 32
        && ADDRESSES.contains(&start)
    {
        let own_bytes = if side.wide { count / blocks } else { count } * scalar.size();
        let own_offset = if side.wide { (own_bytes * me.index()) as isize } else { 0 };
        let hull = start..start + count * scalar.size();
        let (mean_bytes, longest_bytes) = (own_bytes, own_bytes);
        return Ok(Measure { own_bytes, mean_bytes, longest_bytes, own_offset, hull, ascends: true });
    }
    measure_each_block(side, me, ranks, working)
}

#[inline(never)]
fn measure_each_block(side: &Side<'_>, me: TeamRank, ranks: u32, working: Option<Scalar>) -> Result<Measure> {
    check_shape(side, ranks)?;
    let datatype = side.data.datatype;
    let unit = match (working, datatype.scalar()) {
        (Some(working), Some(native)) => (datatype.size() / native.size()).saturating_mul(working.size()),
        _ => datatype.size(),
    };
    let mut measure = Measure { ascends: true, ..Measure::default() };
    let (mut total, mut next) = (0_isize, isize::MIN);
    for (rank, (first, count)) in side.blocks(ranks).enumerate().filter(|(_, (_, count))| *count != 0) {
        let which = || if side.wide { format!(" for rank {rank}") } else { String::new() };
        let overflow =
            || side.refuse(format_args!("count {count}{} is negative or overflows an address", which()));
        let in_bytes = |elements: isize| elements.checked_mul(unit.try_into().ok()?);
        let bytes = in_bytes(count).filter(|&bytes| bytes >= 0).ok_or_else(overflow)?;
        total = total.checked_add(bytes).ok_or_else(overflow)?;
        if bytes == 0 {
            continue;
        }
        let stray = || side.refuse(format_args!("displacement {first}{} overflows an address", which()));
        let offset =
            in_bytes(first).filter(|offset| offset.checked_add(bytes).is_some()).ok_or_else(stray)?;
        let span = addresses(side.data, first, count as usize);
        let span = span.ok_or_else(|| if first == 0 { overflow() } else { stray() })?;
        if span.start < ADDRESSES.start && !matches!(datatype, Datatype::Opaque(_)) {
            return Err(
                side.refuse(format_args!("buffer is missing (null), but its count{} is {count}", which()))
            );
        }
        if !side.wide || rank == me.index() {
            (measure.own_bytes, measure.own_offset) = (bytes as usize, offset);
        }
        measure.longest_bytes = measure.longest_bytes.max(bytes as usize);
        measure.ascends &= first >= next;
        next = first + count;
        measure.hull = match measure.hull.is_empty() {
            true => span,
            false => measure.hull.start.min(span.start)..measure.hull.end.max(span.end),
        };
    }
    measure.mean_bytes = total as usize / if side.wide { ranks as usize } else { 1 };
    Ok(measure)
}

fn check_shape(side: &Side<'_>, ranks: u32) -> Result<()> {
    let is_uneven = side.wide && side.kind.is_uneven();
    match side.data.shape {
        Shape::Count(_) if is_uneven => Err(side.refuse(format_args!("needs a count for each rank"))),
        Shape::Count(count) if side.wide && count % ranks as usize != 0 => {
            Err(side.refuse(format_args!("count {count} does not divide among {ranks} ranks")))
        }
        Shape::Count(count) if count > isize::MAX as usize => {
            Err(side.refuse(format_args!("count {} is negative or overflows an address", count as isize)))
        }
        Shape::Count(_) => Ok(()),
        Shape::Blocks { .. } if !is_uneven => {
            Err(side.refuse(format_args!("takes one count, not one for each rank")))
        }
        Shape::Blocks { counts, displacements } => {
            let lists = [("counts", Some(counts)), ("displacements", displacements)];
            let lengths = lists.into_iter().filter_map(|(name, list)| Some((name, list?.len())));
            match lengths.into_iter().find(|&(_, len)| len != ranks as usize) {
                Some((name, len)) => {
                    Err(side.refuse(format_args!("has {len} {name}, but the team has {ranks} ranks")))
                }
                None => Ok(()),
            }
        }
    }
}

/// The addresses within which `count` elements from `first` on lie. An opaque buffer shows only its base.
fn addresses(data: &Data<'_>, first: isize, count: usize) -> Option<Range<usize>> {
    let offsets = match data.datatype {
        Datatype::Layout(layout) => layout.span(first, count)?,
        Datatype::Opaque(_) => (first >= 0).then_some(0..1)?,
        contiguous => {
            let size = isize::try_from(contiguous.size()).ok()?;
            first.checked_mul(size)?..first.checked_add_unsigned(count)?.checked_mul(size)?
        }
    };
    let address =
        |offset| data.base.addr().checked_add_signed(offset).filter(|&address| address < ADDRESSES.end);
    Some(address(offsets.start)?..address(offsets.end)?)
}
