//! Where the bytes of a datatype with gaps lie.

use std::ops::Range;
use std::sync::Arc;

use crate::{Error, Result, Scalar};

/// One run of an I/O vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Bytes from the start of the element, or an address if the buffer's base is null.
    pub offset: isize,
    /// Bytes in the run.
    pub len: usize,
}

/// Elements of another layout, evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Repeat<'a> {
    /// Bytes from the start of the outer element to the first.
    pub offset: isize,
    /// How many there are.
    pub count: usize,
    /// Bytes from each to the next.
    pub stride: isize,
    /// What is repeated.
    pub item: &'a Arc<Layout>,
}

/// Where the scalars of one element lie, and how far apart elements are.
///
/// What repeats is stored once, so a column of a matrix takes the same memory however long it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    scalar: Option<Scalar>,
    /// Each part, after the packed bytes that come before it. None is empty.
    parts: Vec<(usize, Part)>,
    size: usize,
    extent: isize,
    span: Range<isize>,
    counts_bytes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    /// Its `len` is the packed bytes of one item.
    row: Row,
    /// Absent if an item is one run.
    item: Option<Arc<Layout>>,
}

/// `count` runs of `len` bytes, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub at: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Row {
    #[inline(always)]
    pub fn run(at: isize, len: usize) -> Self {
        Self { at, len, count: 1, stride: 0 }
    }

    #[inline(always)]
    pub fn place(&self, number: isize) -> isize {
        self.at.wrapping_add(number.wrapping_mul(self.stride))
    }

    /// The bytes that its items lie within, if one at zero would lie within `item`.
    fn span(&self, item: Range<isize>) -> Option<Range<isize>> {
        let last = isize::try_from(self.count - 1).ok()?.checked_mul(self.stride)?.checked_add(self.at)?;
        Some(self.at.min(last).checked_add(item.start)?..self.at.max(last).checked_add(item.end)?)
    }

    /// Visits `len` packed bytes from `offset` on. `item` is as in [`Part`].
    fn visit(&self, item: Option<&Layout>, offset: isize, mut len: usize, visit: &mut impl FnMut(Row)) {
        let size = self.len as isize;
        let (mut number, mut skipped) = (offset.div_euclid(size), offset.rem_euclid(size) as usize);
        while len > 0 {
            let (at, mut count, taken) = (self.place(number), 1, len.min(self.len - skipped));
            match item {
                Some(item) => item.visit_element(at, skipped, taken, visit),
                None if taken < self.len => visit(Self::run(at.wrapping_add_unsigned(skipped), taken)),
                None => {
                    count = len / taken;
                    visit(Self { at, count, ..*self });
                }
            }
            (number, skipped, len) = (number + count as isize, 0, len - count * taken);
        }
    }
}

impl Layout {
    /// Elements of `block` scalars, which begin `stride` scalars apart: a column of a matrix, say.
    pub fn strided(scalar: Scalar, block: usize, stride: usize) -> Result<Self> {
        let bytes = |scalars: usize| isize::try_from(scalars).ok()?.checked_mul(scalar.size() as isize);
        match (bytes(block), bytes(stride)) {
            (Some(len), Some(extent)) => {
                Self::iov(scalar, &[Segment { offset: 0, len: len as usize }], extent)
            }
            _ => Err(Error::invalid(format_args!("block {block} or stride {stride} overflows an address"))),
        }
    }

    /// Elements made of the segments, in that order, which begin `extent` bytes apart.
    pub fn iov(scalar: Scalar, segments: &[Segment], extent: isize) -> Result<Self> {
        let mut layout = Self::empty(Some(scalar), extent);
        for (number, &Segment { offset, len }) in segments.iter().enumerate() {
            let refuse = |why: &str| Error::invalid(format_args!("segment {number} of the layout {why}"));
            if len % scalar.size() != 0 {
                return Err(refuse(&format!("has {len} bytes, not a whole number of {scalar}")));
            }
            layout.push(Row::run(offset, len), None).ok_or_else(|| refuse("overflows an address"))?;
        }
        Ok(layout)
    }

    /// Elements made of other layouts' elements, in that order, which begin `extent` bytes apart. `scalar` is what
    /// they all consist of. Without one, only a user's operation reduces them, an element at a time.
    pub fn nested<'a>(
        scalar: Option<Scalar>,
        repeats: impl IntoIterator<Item = Repeat<'a>>,
        extent: isize,
    ) -> Result<Self> {
        let mut layout = Self::empty(scalar, extent);
        for (number, repeat) in repeats.into_iter().enumerate() {
            layout.repeat(repeat).ok_or_else(|| {
                Error::invalid(format_args!("part {number} of the layout overflows an address"))
            })?;
        }
        Ok(layout)
    }

    /// For a buffer of one element, whose counts and displacements are in packed bytes. Its blocks may thus
    /// differ in type.
    #[must_use]
    pub fn counted_in_bytes(self) -> Self {
        Self { scalar: None, counts_bytes: true, ..self }
    }

    fn empty(scalar: Option<Scalar>, extent: isize) -> Self {
        Self { scalar, parts: Vec::new(), size: 0, extent, span: 0..0, counts_bytes: false }
    }

    fn repeat(&mut self, Repeat { offset, count, stride, item }: Repeat<'_>) -> Option<()> {
        let [(_, Part { row, item: inner })] = &item.parts[..] else {
            return self.push(Row { at: offset, len: item.size, count, stride }, Some(item));
        };
        let at = offset.checked_add(row.at)?;
        let continues = row.stride.checked_mul(row.count as isize) == Some(stride);
        match () {
            _ if row.count == 1 => self.push(Row { at, len: row.len, count, stride }, inner.as_ref()),
            _ if count == 1 || continues => {
                self.push(Row { at, count: count.checked_mul(row.count)?, ..*row }, inner.as_ref())
            }
            _ => self.push(Row { at: offset, len: item.size, count, stride }, Some(item)),
        }
    }

    /// Adds a part, and joins runs that touch. `None` if it overflows an address.
    fn push(&mut self, mut row: Row, item: Option<&Arc<Self>>) -> Option<()> {
        let (before, bytes) = (self.size, row.len.checked_mul(row.count)?);
        if bytes == 0 {
            return Some(());
        }
        self.size = (before as isize).checked_add_unsigned(bytes)? as usize;
        let span = row.span(item.map_or(0..row.len as isize, |item| item.span.clone()))?;
        self.span =
            if before == 0 { span } else { self.span.start.min(span.start)..self.span.end.max(span.end) };
        if item.is_none() && (row.count == 1 || row.stride == row.len as isize) {
            row = Row::run(row.at, bytes);
            if let Some((_, Part { row: last @ Row { count: 1, .. }, item: None })) = self.parts.last_mut()
                && last.at + last.len as isize == row.at
            {
                last.len += bytes;
                return Some(());
            }
        }
        self.parts.push((before, Part { row, item: item.cloned() }));
        Some(())
    }

    /// The type of the scalars, if they are of one.
    pub fn scalar(&self) -> Option<Scalar> {
        self.scalar
    }

    /// Packed bytes in one element.
    pub fn size(&self) -> usize {
        if self.counts_bytes { 1 } else { self.size }
    }

    /// Bytes from one element to the next.
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// Where an element's bytes lie, if they are one run.
    pub fn as_run(&self) -> Option<Segment> {
        match self.parts[..] {
            [] => Some(Segment { offset: 0, len: 0 }),
            [(_, Part { row: Row { at, len, count: 1, .. }, item: None })] => {
                Some(Segment { offset: at, len })
            }
            _ => None,
        }
    }

    /// The bytes, from the buffer's base, within which elements `first..first + count` lie.
    /// `None` if they overflow an address.
    pub fn span(&self, first: isize, count: usize) -> Option<Range<isize>> {
        if count == 0 || self.size == 0 {
            return Some(0..0);
        }
        if self.counts_bytes {
            let end = usize::try_from(first).ok()?.checked_add(count)?;
            return (end <= self.size).then(|| self.span.clone());
        }
        let at = first.checked_mul(self.extent)?;
        Row { at, len: self.size, count, stride: self.extent }.span(self.span.clone())
    }

    /// Visits, in order, the runs that hold `len` packed bytes of a buffer, from `offset` on.
    #[inline]
    pub(crate) fn for_each_row(&self, offset: isize, len: usize, mut visit: impl FnMut(Row)) {
        let run = self.as_run();
        let elements =
            Row { at: run.map_or(0, |run| run.offset), len: self.size, count: 1, stride: self.extent };
        elements.visit(run.is_none().then_some(self), offset, len, &mut visit);
    }

    /// The same within the one element that starts at `at`.
    fn visit_element(&self, at: isize, offset: usize, mut len: usize, visit: &mut impl FnMut(Row)) {
        let first = if offset == 0 { 0 } else { self.parts.partition_point(|part| part.0 <= offset) - 1 };
        for (before, Part { row, item }) in &self.parts[first..] {
            let (row, skipped) =
                (Row { at: at.wrapping_add(row.at), ..*row }, offset.saturating_sub(*before));
            let taken = len.min(row.len * row.count - skipped);
            match item {
                None if taken == row.len * row.count => visit(row),
                _ => row.visit(item.as_deref(), skipped as isize, taken, visit),
            }
            len -= taken;
            if len == 0 {
                return;
            }
        }
    }
}
