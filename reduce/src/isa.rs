//! The instruction sets, and which of them this CPU has.

use strum::VariantArray;

/// An instruction set that the kernels are compiled for. Later ones are faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Isa {
    /// What every CPU of this architecture has.
    Baseline,
    /// AVX2 and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// NEON, with its `f16` conversions.
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Isa {
    /// The fastest that this CPU has.
    pub fn best() -> Self {
        Self::detected().next_back().unwrap_or(Self::Baseline)
    }

    /// All that this CPU has, slowest first.
    pub fn available() -> Vec<Self> {
        Self::detected().collect()
    }

    fn detected() -> impl DoubleEndedIterator<Item = Self> {
        Self::VARIANTS.iter().copied().filter(|isa| isa.is_available())
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            Self::Baseline => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::target::Avx2::is_detected(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => crate::target::Avx512::is_detected(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => crate::target::Neon::is_detected(),
        }
    }
}
