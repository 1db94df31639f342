use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use unisono_core::{Datatype, Layout, Scalar, Segment};

use crate::{assert_refused, seeded};

/// Where the buffer's base lies in the memory of a test, which is twice as long.
const BASE: isize = 1024;

/// Segments in any order, which may be empty, overlap or lie before the base.
fn segments() -> impl Strategy<Value = Vec<Segment>> {
    vec((-40..40_isize, 0..6_usize).prop_map(|(offset, pairs)| Segment { offset, len: 2 * pairs }), 0..5)
}

/// The place of each packed byte.
fn places(segments: &[Segment], extent: isize, first: isize, count: usize) -> Vec<isize> {
    let element = || segments.iter().flat_map(|segment| (segment.offset..).take(segment.len));
    (first..).take(count).flat_map(|number| element().map(move |at| number * extent + at)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_piece_of_the_stream_is_packed_and_unpacked_at_its_places(
        segments in segments(), extent in -90..90_isize, first in -3..3_isize, count in 0..5_usize, cuts: [Index; 2],
    ) {
        let layout = Layout::iov(Scalar::U16, &segments, extent).unwrap();
        let places = places(&segments, extent, first, count);
        prop_assert_eq!(layout.size() * count, places.len());
        let start = cuts[0].index(places.len() + 1);
        let piece = &places[start..][..cuts[1].index(places.len() - start + 1)];
        let (datatype, offset) = (Datatype::Layout(&layout), first * layout.size() as isize + start as isize);

        let mut memory: Vec<u8> = (0..2 * BASE).map(|at| (at % 251) as u8).collect();
        let mut packed = vec![0; piece.len()];
        // SAFETY: every place lies within `BASE` bytes of the base, and `packed` is as long as the piece.
        unsafe { datatype.pack(memory.as_ptr().offset(BASE), offset, packed.as_mut_ptr(), piece.len()) }?;
        prop_assert_eq!(&packed, &Vec::from_iter(piece.iter().map(|at| memory[(BASE + at) as usize])));

        let mut expected = memory.clone();
        packed.reverse();
        piece.iter().zip(&packed).for_each(|(at, &byte)| expected[(BASE + at) as usize] = byte);
        // SAFETY: as above.
        unsafe { datatype.unpack(memory.as_mut_ptr().offset(BASE), offset, packed.as_ptr(), piece.len()) }?;
        prop_assert_eq!(memory, expected);
    }

    #[test]
    fn a_span_runs_from_the_lowest_byte_to_the_highest(
        segments in segments(), extent in -90..90_isize, first in -3..3_isize, count in 0..5_usize,
    ) {
        let places = places(&segments, extent, first, count);
        let ends = places.iter().min().zip(places.iter().max()).map_or(0..0, |(&low, high)| low..high + 1);
        prop_assert_eq!(Layout::iov(Scalar::U16, &segments, extent)?.span(first, count), Some(ends));
    }
}

#[test]
fn a_strided_layout_counts_in_scalars() {
    let (column, mut runs) = (Layout::strided(Scalar::F64, 2, 5).unwrap(), Vec::new());
    Datatype::Layout(&column).for_each_run(8, 32, |at, len| runs.push((at, len)));
    assert_eq!(runs, [(8, 8), (40, 16), (80, 8)]);
}

#[test]
fn a_segment_holds_whole_scalars() {
    let segments = [4, 6].map(|len| Segment { offset: 0, len });
    assert_refused(Layout::iov(Scalar::F32, &segments, 16), "segment 1 of the layout has 6 bytes");
}

#[test]
fn what_overflows_an_address_is_refused() {
    let iov = |segments: &[Segment]| Layout::iov(Scalar::U8, segments, 1);
    assert_refused(Layout::strided(Scalar::F64, 1, 1 << 60), "overflows an address");
    assert_refused(iov(&[Segment { offset: isize::MAX, len: 1 }]), "segment 0 of the layout overflows");
    assert_refused(iov(&[Segment { offset: 0, len: 1 << 62 }; 2]), "segment 1 of the layout overflows");
    assert_eq!(Layout::strided(Scalar::F64, 1, 4).unwrap().span(0, 1 << 60), None);
}
