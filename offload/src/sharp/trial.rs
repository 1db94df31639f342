//! Finds out what SHARP computes as we promise to, on every member.

use std::ops::BitAnd;
use std::thread;

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_collect_to_vec};
use unisono_core::{Error, Link, Op, Result, Scalar, Tender};

use super::group::{Area, Group, NAP};
use super::line::Favour;
use super::shim::{OPS, SCALARS};

/// The checks of calls, and broadcasts, rest on these.
const NEEDED: [(Scalar, Op); 2] = [(Scalar::U64, Op::Max), (Scalar::U32, Op::Sum)];
const _: () = assert!(SCALARS.len() * OPS.len() <= u64::BITS as usize);
const ELEMENTS: usize = 8;
/// Long enough to stream.
const LONG_BYTES: usize = 64 << 10;
const AREA: Area = Area::Data(0);

pub struct Findings {
    arithmetic: Vec<(Scalar, Op)>,
    /// What a group may have under way, unless long messages stream.
    window_bytes: Option<u32>,
}

impl Findings {
    pub fn tender(&self, link: Link) -> Tender {
        let mut tender = super::tender(link).combining(|scalar, op| self.arithmetic.contains(&(scalar, op)));
        if let Some(window) = self.window_bytes {
            tender.bytes_per_ns = tender.bytes_per_ns.min(f64::from(window) / tender.latency_ns);
        }
        tender
    }
}

/// Whether it is worth a trial. A switch orders neither NaNs nor zeros as we do.
pub fn is_candidate(scalar: Scalar, op: Op) -> bool {
    SCALARS.contains(&scalar) && OPS.contains(&op) && (scalar.is_integer() || op == Op::Sum)
}

/// All members call it. It blocks.
pub fn run(group: &mut Group) -> Result<Findings> {
    let all = allgather(group, &[group.job().abilities()?])?;
    let is_offered = |type_place: usize, op_place: usize| {
        all.iter().all(|abilities| {
            (abilities.scalars >> type_place) & (abilities.ops >> op_place) & 1 == 1
                && (SCALARS[type_place].is_integer() || abilities.is_reproducible == 1)
        })
    };
    let places = (0..SCALARS.len()).flat_map(|scalar| (0..OPS.len()).map(move |op| (scalar, op)));
    let offered =
        places.filter(|&(scalar, op)| is_offered(scalar, op)).map(|(scalar, op)| (SCALARS[scalar], OPS[op]));
    let tried: Vec<_> = offered.filter(|&(scalar, op)| is_candidate(scalar, op)).collect();
    let mut passed = 0_u64;
    for (at, &(scalar, op)) in tried.iter().enumerate() {
        passed |= u64::from(computes(group, scalar, op)?) << at;
    }
    let listed =
        |mask: u64| (0..).zip(&tried).filter(move |(at, _)| mask >> at & 1 == 1).map(|(_, &pair)| pair);
    if let Some((scalar, op)) = NEEDED.into_iter().find(|&needed| listed(passed).all(|pair| pair != needed)) {
        let cause = format_args!("its {op} of {scalar} is missing or wrong; have the fabric checked");
        return Err(Error::system("use SHARP", cause));
    }
    carry_a_long_message(group)?;
    let arithmetic = listed(allgather(group, &[passed])?.into_iter().fold(passed, BitAnd::bitand)).collect();
    let limited = all.iter().filter(|abilities| abilities.is_streaming == 0 && abilities.window_bytes > 0);
    Ok(Findings { arithmetic, window_bytes: limited.map(|abilities| abilities.window_bytes).min() })
}

fn allgather<T: Pod>(group: &Group, mine: &[T]) -> Result<Vec<T>> {
    Ok(pod_collect_to_vec(&group.job().line.ask(Favour::Allgather(cast_slice(mine).to_vec()))?))
}

fn computes(group: &mut Group, scalar: Scalar, op: Op) -> Result<bool> {
    let (rank, size) = (group.job().place.rank, group.job().place.size);
    let mine = encode(scalar, |element| sample(scalar, rank, element));
    group.bytes(AREA, mine.len()).copy_from_slice(&mine);
    if group.allreduce(AREA, mine.len(), scalar, op).is_err() {
        return Ok(false);
    }
    wait(group)?;
    let expected = encode(scalar, |element| {
        let samples = (0..size).map(|rank| sample(scalar, rank, element));
        samples.reduce(|left, right| combine(op, left, right)).unwrap_or_default()
    });
    Ok(group.bytes(AREA, mine.len()) == expected)
}

/// Streaming takes a lock on the tree only at its first use, and another job may hold that.
fn carry_a_long_message(group: &mut Group) -> Result<()> {
    let (rank, size) = (group.job().place.rank as u32, group.job().place.size as u32);
    cast_slice_mut(group.bytes(AREA, LONG_BYTES)).fill(rank + 1);
    group.broadcast(AREA, LONG_BYTES, 0)?;
    wait(group)?;
    group.allreduce(AREA, LONG_BYTES, Scalar::U32, Op::Sum)?;
    wait(group)?;
    match cast_slice(group.bytes(AREA, LONG_BYTES)).iter().all(|&sum: &u32| sum == size) {
        true => Ok(()),
        false => {
            Err(Error::system("use SHARP", "a long message is missing or wrong; have the fabric checked"))
        }
    }
}

fn wait(group: &mut Group) -> Result<()> {
    while !group.poll()? && group.is_busy(AREA) {
        group.job().line.check()?;
        thread::sleep(NAP);
    }
    Ok(())
}

/// Integers of both signs, whose sums overflow. Floats are subnormal, and so add as their bits do.
fn sample(scalar: Scalar, rank: usize, element: usize) -> i128 {
    let noise = ((rank * ELEMENTS + element + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let spare_bits = 64 - 8 * scalar.size();
    match scalar {
        Scalar::F32 | Scalar::F64 => (noise >> 60).into(),
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => (noise as i64 >> spare_bits).into(),
        _ => (noise >> spare_bits).into(),
    }
}

fn combine(op: Op, left: i128, right: i128) -> i128 {
    match op {
        Op::Min => left.min(right),
        Op::Max => left.max(right),
        Op::BitAnd => left & right,
        Op::BitOr => left | right,
        Op::BitXor => left ^ right,
        _ => left + right,
    }
}

fn encode(scalar: Scalar, value: impl Fn(usize) -> i128) -> Vec<u8> {
    (0..ELEMENTS).flat_map(|element| value(element).to_le_bytes().into_iter().take(scalar.size())).collect()
}
