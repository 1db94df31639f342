//! The sizes of a sweep, and what a size means for each collective.

use std::iter;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use unisono::{Kind, Op, Scalar, text};

/// Rounding up to whole blocks cannot overflow below this, and no memory is as large.
const MOST_BYTES: u64 = 1 << 60;

/// The arguments that say how much data a call has.
#[derive(clap::Args)]
pub struct Sweep {
    /// Bytes in a rank's largest buffer: FIRST:LAST (doubling), FIRST:LAST:FACTOR, or a list with commas
    #[arg(long, default_value = "8:16M")]
    pub sizes: Sizes,
    /// The type of the elements, such as i32, u8, bf16, f64, complex_f32 or located_f64
    #[arg(long = "type", value_name = "TYPE", default_value = "f32")]
    pub scalar: Scalar,
}

/// One size of one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Bytes in a rank's largest buffer, which is what nccl-tests calls the size.
    pub bytes: u64,
    /// Elements in one rank's block; the mean, where blocks are uneven.
    pub block: u64,
}

impl Sweep {
    pub fn check_op(&self, op: Op) -> Result<()> {
        ensure!(op.applies_to(self.scalar), "--op {op} is not defined on --type {}", self.scalar);
        Ok(())
    }

    /// Rounds a size down to whole elements in each block, but not to none.
    pub fn round(&self, kind: Kind, ranks: u32, bytes: u64) -> Size {
        let blocks = if kind.has_wide_source() || kind.has_wide_destination() { ranks } else { 1 };
        let step = self.scalar.size() as u64 * u64::from(blocks);
        let block = if kind.moves_data() && bytes > 0 { (bytes / step).max(1) } else { 0 };
        Size { bytes: block * step, block }
    }

    /// Rounds each size, and drops repeats.
    pub fn sizes(&self, kind: Kind, ranks: u32) -> Vec<Size> {
        let mut sizes: Vec<Size> = self.sizes.0.iter().map(|&bytes| self.round(kind, ranks, bytes)).collect();
        sizes.dedup();
        sizes
    }
}

/// In ascending order.
#[derive(Clone, Debug)]
pub struct Sizes(Vec<u64>);

impl Sizes {
    /// Before they are rounded.
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let is_digit_group = |item: &str| matches!(item.as_bytes(), [b'0', b'0'..=b'9', ..]);
        ensure!(
            !list.split(',').skip(1).any(is_digit_group),
            "a comma starts the next size, so write thousands without one"
        );
        let mut sizes = list.split(',').map(range).collect::<Result<Vec<_>>>()?.concat();
        sizes.sort_unstable();
        Ok(Self(sizes))
    }
}

fn range(item: &str) -> Result<Vec<u64>> {
    let (first, last, factor) = match item.split(':').collect::<Vec<_>>()[..] {
        [only] => (only, only, "2"),
        [first, last] => (first, last, "2"),
        [first, last, factor] => (first, last, factor),
        _ => bail!("a range is FIRST:LAST or FIRST:LAST:FACTOR"),
    };
    let (first, last) = (text::bytes(first)?, text::bytes(last)?);
    let factor = factor.trim().parse().ok().filter(|&factor: &u64| factor >= 2);
    let factor = factor.context("the factor must be a whole number, 2 or more")?;
    ensure!(first <= last, "the range ends before it starts");
    ensure!(last <= MOST_BYTES, "no memory holds {}", text::show_bytes(last));
    let sizes = iter::successors(Some(first), |size| size.checked_mul(factor).map(|next| next.max(1)));
    Ok(sizes.take_while(|&size| size <= last).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(sizes: &str, kind: Kind) -> Vec<u64> {
        let sweep = Sweep { sizes: sizes.parse().unwrap(), scalar: Scalar::F32 };
        sweep.sizes(kind, 3).iter().map(|size| size.bytes).collect()
    }

    #[test]
    fn ranges_factors_and_lists_combine() {
        assert_eq!(bytes_of("4KiB,8:32,64:1k:4", Kind::Allreduce), [8, 16, 32, 64, 256, 1024, 4096]);
        assert_eq!(bytes_of("0:8", Kind::Allreduce), [0, 4, 8]);
    }

    #[test]
    fn thousands_with_commas_are_not_taken_for_a_list() {
        for typed in ["4,096", "1,048,576", "8:1,000"] {
            assert!(typed.parse::<Sizes>().unwrap_err().to_string().contains("write thousands without"));
        }
        assert_eq!(bytes_of("8,512,0", Kind::Allreduce), [0, 8, 512]);
    }

    #[test]
    fn a_size_covers_the_blocks_of_all_ranks() {
        assert_eq!(bytes_of("4:64", Kind::Allgather), [12, 24, 60]);
    }

    #[test]
    fn a_collective_without_data_has_one_size() {
        assert_eq!(bytes_of("8:16M", Kind::Barrier), [0]);
    }
}
