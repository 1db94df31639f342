//! Tells buffers that are the same from buffers that interleave, and both from buffers that overlap in part.

use std::ops::Range;

use unisono_core::{Error, Result};

use super::measure::{Measure, Side};
use super::{Geometry, is_same_layout};

/// Only this many separate runs of a buffer are compared: a full list could rival the buffer in size.
const MOST_RUNS: usize = 1 << 16;

/// Handles a source and a destination whose hulls meet. If one is the other, the call is in place.
#[inline(never)]
pub fn resolve(
    geometry: &mut Geometry,
    sides: [&Side<'_>; 2],
    measures: [&Measure; 2],
    ranks: u32,
    converts: bool,
) -> Result<()> {
    let [source, destination] = sides;
    let (datatype, same_base) = (source.data.datatype, source.data.base == destination.data.base);
    if !converts && is_same_layout(&datatype, &destination.data.datatype) {
        let [read, written] =
            [0, 1].map(|side| sides[side].data.base.wrapping_offset(measures[side].own_offset));
        let is_same = match (source.wide, destination.wide) {
            (true, true) => same_base && packed_blocks(source, ranks).eq(packed_blocks(destination, ranks)),
            _ => read == written && (same_base || datatype.is_contiguous()),
        };
        let is_shifted = !is_same && same_base && source.wide != destination.wide && datatype.is_contiguous();
        if is_same || is_shifted {
            let in_source = source.kind.works_in_source();
            (geometry.in_place, geometry.uses) = (true, [in_source, !in_source]);
            geometry.shifted = is_shifted;
            geometry.plain &= !is_shifted;
            return Ok(());
        }
    }
    let (read, written) = (sorted_runs(source, ranks), sorted_runs(destination, ranks));
    let mut written = written.iter().peekable();
    for run in &read {
        while written.next_if(|other| other.end <= run.start).is_some() {}
        if let Some(other) = written.peek().filter(|other| other.start < run.end) {
            return Err(Error::invalid(format_args!(
                "the source and the destination overlap in part, at {:#x}; pass separate buffers, or work in place",
                run.start.max(other.start)
            )));
        }
    }
    Ok(())
}

/// Two ranks' data must not land on the same element.
#[inline(never)]
pub fn refuse_overlapping_blocks(side: &Side<'_>, ranks: u32) -> Result<()> {
    let mut blocks: Vec<_> = side.blocks(ranks).zip(0..).filter(|((_, count), _)| *count > 0).collect();
    blocks.sort_unstable();
    match blocks.windows(2).find(|pair| pair[0].0.0 + pair[0].0.1 > pair[1].0.0) {
        Some(pair) => Err(Error::invalid(format_args!(
            "the {} displacements make the blocks of ranks {} and {} overlap",
            side.name, pair[0].1, pair[1].1
        ))),
        None => Ok(()),
    }
}

/// The offset and length of each block, in packed bytes. An empty block has no offset.
fn packed_blocks(side: &Side<'_>, ranks: u32) -> impl Iterator<Item = (isize, usize)> {
    let size = side.data.datatype.size() as isize;
    side.blocks(ranks)
        .map(move |(first, count)| if count == 0 { (0, 0) } else { (first * size, (count * size) as usize) })
}

fn sorted_runs(side: &Side<'_>, ranks: u32) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    for (offset, len) in packed_blocks(side, ranks) {
        side.data.datatype.for_each_run(offset, len, |at, run| {
            let start = side.data.base.addr().wrapping_add_signed(at);
            if runs.len() < MOST_RUNS {
                runs.push(start..start + run);
            }
        });
    }
    runs.sort_unstable_by_key(|run| run.start);
    runs
}
