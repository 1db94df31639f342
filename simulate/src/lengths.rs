//! How long each fragment of each block is.

use unisono_algorithms::piece_bytes;

/// The lengths in one call. All pieces are full, up to one that has the rest, and after it they are empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    piece: u64,
    total: u64,
    pub fragment: u64,
}

impl Lengths {
    pub fn new(block_bytes: u64, pieces: u32, element: usize, fragment: u64) -> Self {
        let piece = match pieces {
            1 => block_bytes,
            _ => (piece_bytes(block_bytes as usize, pieces, element) as u64).min(block_bytes),
        };
        Self { piece, total: block_bytes, fragment }
    }

    /// Every piece has so many full fragments.
    pub fn full(fragments: u64, fragment: u64) -> Self {
        Self { piece: fragments * fragment, total: u64::MAX, fragment }
    }

    /// How many fragments the longest piece fills. The last may be a fraction.
    pub fn filled(&self) -> f64 {
        self.piece as f64 / self.fragment as f64
    }

    pub fn fragments(&self) -> usize {
        self.piece.div_ceil(self.fragment).max(1) as usize
    }

    /// The bytes in that fragment of those pieces, if they have it. Even an empty message has the first.
    pub fn of(&self, pieces: &[u32], fragment: u32) -> Option<f64> {
        let done = u64::from(fragment) * self.fragment;
        let len = |&index: &u32| {
            let whole = self.total.saturating_sub(u64::from(index) * self.piece).min(self.piece);
            whole.saturating_sub(done).min(self.fragment)
        };
        let bytes: u64 = pieces.iter().map(len).sum();
        (bytes > 0 || fragment == 0).then_some(bytes as f64)
    }
}
