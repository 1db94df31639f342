use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use unisono_core::{Datatype, Layout, Repeat, Scalar, Segment};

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

/// A layout of layouts, and the place of each packed byte of one element.
fn trees() -> impl Strategy<Value = (Arc<Layout>, Vec<isize>)> {
    let leaf = |len: usize| {
        let layout = Layout::iov(Scalar::U8, &[Segment { offset: 0, len }], len as isize).unwrap();
        (Arc::new(layout), (0..len as isize).collect::<Vec<_>>())
    };
    // Distances are mostly multiples of the runs, so that runs touch and rows continue each other.
    let distance = || (-4..5_isize).prop_map(|words| 4 * words);
    proptest::sample::select(vec![0, 1, 4, 8, 16]).prop_map(leaf).prop_recursive(3, 12, 2, move |items| {
        (vec((distance(), 0..4_usize, distance(), items), 1..3), distance()).prop_map(|(parts, extent)| {
            let repeats = parts.iter().map(|&(offset, count, stride, (ref item, _))| Repeat {
                offset,
                count,
                stride,
                item,
            });
            let places = parts.iter().flat_map(|(offset, count, stride, (_, places))| {
                (0..*count as isize)
                    .flat_map(move |number| places.iter().map(move |at| offset + number * stride + at))
            });
            (Arc::new(Layout::nested(None, repeats, extent).unwrap()), places.collect())
        })
    })
}

#[test]
fn a_long_column_is_stored_once() {
    let item = &Arc::new(Layout::strided(Scalar::F64, 1, 1).unwrap());
    let column = Layout::nested(None, [Repeat { offset: 8, count: 1 << 40, stride: 80, item }], 0).unwrap();
    let mut runs = Vec::new();
    Datatype::Layout(&column).for_each_run((8 << 39) + 4, 12, |at, len| runs.push((at, len)));
    assert_eq!(runs, [((80 << 39) + 12, 4), ((80 << 39) + 88, 8)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nested_layouts_pack_the_bytes_of_their_parts_in_order((layout, element) in trees(), cuts: [Index; 2]) {
        let extent = layout.extent();
        let places: Vec<_> = (0..3).flat_map(|number| element.iter().map(move |at| number * extent + at)).collect();
        let ends = places.iter().min().zip(places.iter().max()).map_or(0..0, |(&low, high)| low..high + 1);
        prop_assert_eq!((layout.size(), layout.span(0, 3)), (element.len(), Some(ends)));
        let start = cuts[0].index(places.len() + 1);
        let piece = &places[start..][..cuts[1].index(places.len() - start + 1)];

        let memory: Vec<u8> = (0..2 * BASE).map(|at| (at % 251) as u8).collect();
        let (mut packed, datatype) = (vec![0; piece.len()], Datatype::Layout(&layout));
        // SAFETY: every place lies within `BASE` bytes of the base, and `packed` is as long as the piece.
        unsafe { datatype.pack(memory.as_ptr().offset(BASE), start as isize, packed.as_mut_ptr(), piece.len()) }?;
        prop_assert_eq!(&packed, &Vec::from_iter(piece.iter().map(|at| memory[(BASE + at) as usize])));
    }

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
