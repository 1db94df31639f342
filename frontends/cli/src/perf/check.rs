//! Runs a collective on known inputs, and compares every element of the result with the right answer.

use anyhow::{Context, Result, bail};
use unisono::{Kind, Scalar, Team};

use super::buffers::Buffers;
use super::manner::Mode;
use super::overlap::Work;
use super::requests::Requests;
use super::values::{self, Value};
use super::workload::Workload;

/// Blocks repeat after this many elements. It is prime, so a misplaced fragment does not fit the pattern.
const PERIOD: usize = 1021;
/// In no type is an element made of this byte a right answer.
const POISON: u8 = 0xEE;

/// One checked call.
pub struct Trial {
    pub workload: Workload,
    pub root: u32,
    /// Trials of different rounds have different inputs, so that stale data does not pass.
    pub round: u32,
}

impl Trial {
    pub fn run(&self, team: &Team, buffers: &mut Buffers, mode: Mode) -> Result<()> {
        self.prepare(team.rank(), buffers);
        buffers.upload()?;
        Requests::new(team, buffers, mode).run(self.root, Work::NONE)?;
        buffers.download()?;
        self.verify(team.rank(), buffers).with_context(|| format!("WRONG RESULT on rank {}", team.rank()))
    }

    fn prepare(&self, rank: u32, buffers: &mut Buffers) {
        let Workload { kind, scalar, .. } = self.workload;
        buffers.fill(POISON);
        if kind.has_source(rank == self.root) || kind == Kind::Broadcast && rank == self.root {
            for (block, count) in (0..).zip(self.workload.source_counts(rank)) {
                let pattern = pattern(scalar, count, |position| self.input(rank, block, position));
                for period in buffers.source_block(block).chunks_mut(PERIOD * scalar.size()) {
                    period.copy_from_slice(&pattern[..period.len()]);
                }
            }
        }
    }

    fn verify(&self, rank: u32, buffers: &mut Buffers) -> Result<()> {
        let Workload { kind, scalar, .. } = self.workload;
        if !kind.has_destination(rank == self.root) || kind == Kind::Exscan && rank == 0 {
            return Ok(());
        }
        for (block, count) in (0..).zip(self.workload.destination_counts(rank)) {
            let pattern = pattern(scalar, count, |position| self.answer(rank, block, position));
            compare(scalar, buffers.destination_block(block), &pattern)
                .with_context(|| format!("block {block}"))?;
        }
        Ok(())
    }

    /// An element of a block of a rank's source.
    fn input(&self, rank: u32, block: u32, position: usize) -> Value {
        let Workload { kind, ranks, scalar, op, size, .. } = self.workload;
        let noise = values::noise((size.bytes, self.round, rank, block, position));
        match kind.reduces() {
            true => values::operand(op, scalar, rank, ranks, position + self.round as usize, noise),
            false => values::arbitrary(noise),
        }
    }

    /// An element of a block of a rank's destination.
    fn answer(&self, rank: u32, block: u32, position: usize) -> Value {
        let Workload { kind, ranks, op, .. } = self.workload;
        let input_of = |sender| self.input(sender, if kind.has_wide_source() { rank } else { 0 }, position);
        match kind {
            Kind::Scan => values::reduce(op, (0..rank + 1).map(input_of)),
            Kind::Exscan => values::reduce(op, (0..rank).map(input_of)),
            _ if kind.reduces() => values::reduce(op, (0..ranks).map(input_of)),
            _ if kind.has_wide_destination() => input_of(block),
            _ => input_of(self.root),
        }
    }
}

/// The first period of a block of `count` elements.
fn pattern(scalar: Scalar, count: usize, value_at: impl Fn(usize) -> Value) -> Vec<u8> {
    let mut bytes = vec![0; count.min(PERIOD) * scalar.size()];
    for (position, element) in bytes.chunks_mut(scalar.size()).enumerate() {
        values::encode(scalar, value_at(position), element);
    }
    bytes
}

fn compare(scalar: Scalar, block: &[u8], pattern: &[u8]) -> Result<()> {
    let periods = (0..).step_by(PERIOD).zip(block.chunks(PERIOD * scalar.size()));
    // Bytes that differ may be only padding, so the values decide.
    for (first, period) in periods.filter(|(_, period)| !pattern.starts_with(period)) {
        let pairs = period.chunks(scalar.size()).zip(pattern.chunks(scalar.size()));
        for (position, (found, expected)) in (first..).zip(pairs) {
            if values::decode(scalar, found) != values::decode(scalar, expected) {
                bail!("element {position} is {}, not {}", show(scalar, found), show(scalar, expected));
            }
        }
    }
    Ok(())
}

fn show(scalar: Scalar, element: &[u8]) -> String {
    match values::decode(scalar, element) {
        _ if element.iter().all(|&byte| byte == POISON) => "unwritten".to_owned(),
        value if scalar.is_complex() || scalar.is_located() => format!("({}, {})", value.re, value.im),
        value => value.re.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use unisono::Op;

    use super::*;
    use crate::memory::Memory;
    use crate::sizes::Size;

    const COUNT: usize = 3000;

    /// A correct allreduce on one rank, and its buffers afterwards.
    fn finished(scalar: Scalar) -> (Trial, Buffers) {
        let op = if scalar.is_located() { Op::MaxLoc } else { Op::Sum };
        let size = Size { bytes: (COUNT * scalar.size()) as u64, block: COUNT as u64 };
        let workload = Workload { kind: Kind::Allreduce, ranks: 1, scalar, op, in_place: false, size };
        let (context, trial) = (unisono::Context::new().unwrap(), Trial { workload, root: 0, round: 0 });
        let mut buffers = Buffers::of_member(&context, workload, (Memory::Host, None), 0, 0).unwrap();
        trial.run(&context.world(), &mut buffers, Mode::Blocking).unwrap();
        (trial, buffers)
    }

    #[test]
    fn one_wrong_element_is_found_in_every_type() {
        for &scalar in Scalar::ALL {
            let (trial, mut buffers) = finished(scalar);
            let last = &mut buffers.destination_block(0)[(COUNT - 1) * scalar.size()..];
            values::encode(scalar, values::decode(scalar, last) + 1.0, last);
            let error = trial.verify(0, &mut buffers).unwrap_err();
            assert!(format!("{error:#}").contains("element 2999 is"), "{scalar}: {error:#}");
        }
    }

    #[test]
    fn a_destination_that_was_never_written_is_found() {
        let (trial, mut buffers) = finished(Scalar::F32);
        trial.prepare(0, &mut buffers);
        let error = trial.verify(0, &mut buffers).unwrap_err();
        assert!(format!("{error:#}").contains("element 0 is unwritten"), "{error:#}");
    }

    #[test]
    fn the_result_of_another_round_does_not_pass() {
        let (trial, mut buffers) = finished(Scalar::F32);
        assert!(Trial { round: 1, ..trial }.verify(0, &mut buffers).is_err());
    }
}
