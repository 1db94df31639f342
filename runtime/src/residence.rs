//! Finds out where a call's buffers live, for callers that do not say.

use unisono_core::{Call, Data, Datatype, MemoryKind, Shape};
use unisono_cuda::memory_of;

/// Asks the driver about each buffer that has so far been taken for host memory.
#[inline(never)]
pub fn look_up_memory(call: &mut Call<'_>) {
    for data in [&mut call.source, &mut call.destination] {
        if data.memory == MemoryKind::Host {
            data.memory = present_kind(data);
        }
    }
}

/// Whether a buffer's address now belongs to memory of another kind.
#[inline(never)]
pub fn has_moved(call: &Call<'_>) -> bool {
    [&call.source, &call.destination].into_iter().any(|data| data.memory != present_kind(data))
}

fn present_kind(data: &Data<'_>) -> MemoryKind {
    let address = first_byte(data);
    // Only its own callbacks know what an opaque type's address means.
    if address.is_null() || matches!(data.datatype, Datatype::Opaque(_)) {
        return MemoryKind::Host;
    }
    memory_of(address)
}

/// A displaced buffer's base may lie anywhere. An empty one has nothing else to go by, and if that is on a
/// GPU, this rank need not keep the others from a GPU's route.
fn first_byte(data: &Data<'_>) -> *const u8 {
    let blocks = if let Shape::Blocks { counts, .. } = data.shape { counts.len() as u32 } else { 1 };
    let mut offset = 0;
    if let Some((element, _)) = data.shape.blocks(blocks).find(|&(_, count)| count > 0) {
        let size = data.datatype.size();
        data.datatype.for_each_run(element.wrapping_mul(size as isize), size.min(1), |at, _| offset = at);
    }
    data.base.wrapping_offset(offset)
}
