//! Parts of arrays with several axes. Each axis repeats the layout of the faster ones, whose extent is their whole.

use std::sync::Arc;

use unisono::{Layout, Repeat, Result};

use super::derived::block;
use crate::abi::Abi;

/// From the arguments of `MPI_Type_create_subarray`.
pub fn subarray(abi: &Abi, numbers: &[isize], item: &Arc<Layout>) -> Result<Arc<Layout>> {
    let axes = numbers[0] as usize;
    let [sizes, lengths, starts, order] = [0, 1, 2, 3].map(|list| &numbers[1 + list * axes..]);
    fastest_first(abi, axes, order[0]).try_fold(Arc::clone(item), |item, axis| {
        let bytes = |elements: isize| elements.saturating_mul(item.extent());
        Layout::nested(None, [block(bytes(starts[axis]), lengths[axis], &item)], bytes(sizes[axis]))
            .map(Arc::new)
    })
}

/// From the arguments of `MPI_Type_create_darray`. Each distribution is a cyclic one, with blocks of some length.
pub fn darray(abi: &Abi, numbers: &[isize], item: &Arc<Layout>) -> Result<Arc<Layout>> {
    let (rank, axes) = (numbers[1], numbers[2] as usize);
    let [sizes, distributions, arguments, grid, order] =
        [0, 1, 2, 3, 4].map(|list| &numbers[3 + list * axes..]);
    let [in_blocks, cyclic, default] = abi.distribute.map(|constant| constant as isize);
    fastest_first(abi, axes, order[0]).try_fold(Arc::clone(item), |item, axis| {
        let (size, ranks) = (sizes[axis], grid[axis]);
        // The grid is in C's order, whatever the array's.
        let coordinate = rank / grid[axis + 1..axes].iter().product::<isize>() % ranks;
        let length = match (distributions[axis], arguments[axis]) {
            (how, _) if how != in_blocks && how != cyclic => size,
            (_, length) if length != default => length,
            (how, _) if how == cyclic => 1,
            _ => (size + ranks - 1) / ranks,
        };
        let (first, period) = (coordinate * length, ranks * length);
        let whole = if size >= first + length { (size - first - length) / period + 1 } else { 0 };
        let (last, bytes) =
            (first + whole * period, |elements: isize| elements.saturating_mul(item.extent()));
        let row = &Arc::new(Layout::nested(None, [block(0, length, &item)], 0)?);
        let rows = Repeat { offset: bytes(first), count: whole as usize, stride: bytes(period), item: row };
        Layout::nested(None, [rows, block(bytes(last), (size - last).max(0), &item)], bytes(size))
            .map(Arc::new)
    })
}

fn fastest_first(abi: &Abi, axes: usize, order: isize) -> impl Iterator<Item = usize> {
    let is_c = order == abi.order_c as isize;
    (0..axes).map(move |axis| if is_c { axes - 1 - axis } else { axis })
}
