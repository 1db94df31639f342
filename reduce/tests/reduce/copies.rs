use proptest::{collection::vec, prelude::*};
use unisono_core::Compute;
use unisono_reduce::HostCompute;

use crate::{arrays::Guarded, seeded};

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_streamed_copy_takes_any_length_and_alignment(bytes in vec(any::<u8>(), 0..400), offsets in [0..64usize, 0..64usize]) {
        let mut source = Guarded::new(&bytes, offsets[0]);
        let mut copy = Guarded::new(&vec![0xee; bytes.len()], offsets[1]);
        // SAFETY: both arrays have this length.
        unsafe { HostCompute::new().stream(source.pointer(), copy.pointer(), bytes.len()) };
        prop_assert_eq!(copy.contents(), bytes);
    }
}
