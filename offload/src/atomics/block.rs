//! Integer arithmetic on bytes that have been added up one by one.

use unisono_core::{Op, Scalar};

use super::MOST_BYTES;

const _: () = assert!(cfg!(target_endian = "little"), "carries run towards higher addresses");

/// For each byte of a block, its sum over some members.
pub type Limbs = [u16; MOST_BYTES];

/// What a member gives or takes in one call.
#[derive(Clone, Copy)]
pub struct Block {
    bytes: [u8; MOST_BYTES],
    len: usize,
}

pub fn can_combine(scalar: Scalar, op: Op) -> bool {
    scalar.is_integer() && matches!(op, Op::Sum | Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor)
}

impl Block {
    pub const EMPTY: Self = Self { bytes: [0; MOST_BYTES], len: 0 };

    /// `None` if that is too long.
    pub fn zeroed(len: usize) -> Option<Self> {
        (len <= MOST_BYTES).then_some(Self { len, ..Self::EMPTY })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }

    /// A block as long as this, from the limbs of a single member.
    pub fn replaced_by(&self, limbs: &Limbs) -> Self {
        Self { bytes: limbs.map(|limb| limb as u8), len: self.len }
    }

    /// This block combined with those of so many others, which have been through here themselves.
    pub fn combined(mut self, reduction: Option<(Scalar, Op)>, others: usize, limbs: &Limbs) -> Self {
        let Some((scalar, op)) = reduction else { return self };
        for (element, limbs) in self.bytes_mut().chunks_mut(scalar.size()).zip(limbs.chunks(scalar.size())) {
            if op == Op::Sum {
                let mut carry = 0;
                for (byte, limb) in element.iter_mut().zip(limbs) {
                    [*byte, carry] = (u16::from(*byte) + limb + u16::from(carry)).to_le_bytes();
                }
                continue;
            }
            let truths = usize::from(limbs[0]) + usize::from(element.iter().any(|&byte| byte != 0));
            element.fill(0);
            element[0] = u8::from(match op {
                Op::LogicalAnd => truths > others,
                Op::LogicalOr => truths > 0,
                _ => truths % 2 == 1,
            });
        }
        self
    }
}
