//! One buffer of one rank, with guard bytes wherever no block lies.

use std::ops::Range;
use std::ptr;

use unisono_core::{Data, Datatype, Integers, Layout, Opaque, Result, Scalar, Segment, Shape};

use super::case::{Displacements, Form, Storage};
use super::{Store, hash};

const GUARD: u8 = 0xa5;
const MARGIN: usize = 128;
/// Elements of up to this size are drawn byte by byte, which is much faster than a copy for each run.
const SHORT_ELEMENT: usize = 32;

/// Where the packed bytes of an element lie. It is also the opaque type.
struct Pattern {
    scalar: Option<Scalar>,
    runs: Vec<Range<usize>>,
    size: usize,
    extent: usize,
}

impl Pattern {
    fn new(form: Form, scalar: Option<Scalar>, item: usize, group: usize) -> Self {
        let size = if form == Form::Contiguous { item } else { item * group };
        let (runs, extent) = match form {
            Form::Contiguous => (Vec::from_iter(Some(0..size)), size),
            Form::Strided => (Vec::from_iter(Some(0..size)), size + item),
            // The first item lies after the others.
            Form::Iov | Form::Opaque => {
                (vec![size + 1..size + 1 + item, 2..2 + size - item], size + item + 3)
            }
        };
        Self { scalar, runs, size, extent }
    }

    /// Visits each run of a part of the packed stream, with its place in that part.
    fn walk(&self, stream: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        if self.extent == self.size {
            return visit(stream.start, 0..stream.len());
        }
        for element in stream.start / self.size..stream.end.div_ceil(self.size) {
            let mut packed = element * self.size;
            for run in &self.runs {
                let (start, end) = (packed.max(stream.start), (packed + run.len()).min(stream.end));
                if start < end {
                    let place = element * self.extent + run.start + start - packed;
                    visit(place, start - stream.start..end - stream.start);
                }
                packed += run.len();
            }
        }
    }
}

impl Opaque for Pattern {
    fn size(&self) -> usize {
        self.size
    }

    fn scalar(&self) -> Option<Scalar> {
        self.scalar
    }

    unsafe fn pack(&self, base: *const u8, offset: usize, into: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        self.walk(offset..offset + len, |at, part| unsafe {
            into.add(part.start).copy_from(base.add(at), part.len());
        });
        Ok(())
    }

    unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        self.walk(offset..offset + len, |at, part| unsafe {
            base.add(at).copy_from(from.add(part.start), part.len());
        });
        Ok(())
    }
}

pub struct Region {
    store: Box<dyn Store>,
    /// Where element 0 lies in the bytes.
    origin: usize,
    storage: Storage,
    pattern: Pattern,
    layout: Option<Layout>,
    is_uneven: bool,
    /// The elements of each block.
    blocks: Vec<Range<usize>>,
    counts: Vec<i32>,
    displacements: Vec<usize>,
}

/// What a region is to hold.
pub struct Contents {
    pub item: (Option<Scalar>, usize),
    pub group: usize,
    /// Items in each block.
    pub counts: Vec<usize>,
    pub is_uneven: bool,
    pub seed: u64,
}

impl Region {
    /// `allocate` is told the length, and whether the type is opaque.
    pub fn new(
        contents: Contents,
        mut storage: Storage,
        allocate: impl Fn(usize, bool) -> Box<dyn Store>,
    ) -> Self {
        let Contents { item: (scalar, item), group, counts, is_uneven, seed } = contents;
        if scalar.is_none() && storage.form != Form::Contiguous {
            storage.form = Form::Opaque;
        }
        storage.displacements = match storage.displacements {
            _ if !is_uneven => Displacements::Absent,
            Displacements::Absolute if storage.form == Form::Opaque => Displacements::Shuffled,
            wanted => wanted,
        };
        // A user's operation takes an opaque element of no scalar for one item.
        let pattern = Pattern::new(storage.form, scalar, item, if scalar.is_some() { group } else { 1 });
        let counts: Vec<_> = counts.iter().map(|items| items * item / pattern.size).collect();
        let blocks = arrange(&counts, (storage.displacements != Displacements::Absent).then_some(seed));
        let elements = blocks.iter().map(|block| block.end).max().unwrap_or(0);

        let store = allocate((elements + 1) * pattern.extent + 3 * MARGIN, storage.form == Form::Opaque);
        let bytes = store.bytes();
        let (start, bias) = match bytes.addr() + MARGIN {
            first if storage.displacements == Displacements::Absolute => {
                (first.next_multiple_of(pattern.extent), first.div_ceil(pattern.extent))
            }
            first => (first.next_multiple_of(64) + storage.misalignment, 0),
        };
        let segment = |run: &Range<usize>| Segment { offset: run.start as isize, len: run.len() };
        let segments: Vec<_> = pattern.runs.iter().map(segment).collect();
        let layout = scalar.and_then(|scalar| match storage.form {
            Form::Strided => Some(Layout::strided(scalar, group, group + 1).unwrap()),
            Form::Iov => Some(Layout::iov(scalar, &segments, pattern.extent as isize).unwrap()),
            Form::Contiguous | Form::Opaque => None,
        });
        Self {
            store,
            origin: start - bytes.addr(),
            storage,
            pattern,
            layout,
            is_uneven,
            counts: counts.iter().map(|&count| count as i32).collect(),
            displacements: blocks.iter().map(|block| block.start + bias).collect(),
            blocks,
        }
    }

    pub fn is_contiguous(&self) -> bool {
        self.storage.form == Form::Contiguous
    }

    pub fn is_absolute(&self) -> bool {
        self.storage.displacements == Displacements::Absolute
    }

    pub fn block(&self, index: usize) -> Range<usize> {
        self.blocks[index].clone()
    }

    /// The whole buffer, as an argument.
    pub fn data(&self) -> Data<'_> {
        let whole = self.part(0..self.blocks.iter().map(Range::len).sum());
        let displacements = Some(Integers::Usize(&self.displacements))
            .filter(|_| self.storage.displacements != Displacements::Absent);
        let shape = Shape::Blocks { counts: Integers::I32(&self.counts), displacements };
        let base = if self.is_absolute() { ptr::null_mut() } else { whole.base };
        if self.is_uneven { Data { base, shape, ..whole } } else { whole }
    }

    /// Some elements, as an argument.
    pub fn part(&self, elements: Range<usize>) -> Data<'_> {
        let datatype = match (&self.layout, self.pattern.scalar) {
            (Some(layout), _) => Datatype::Layout(layout),
            _ if !self.is_contiguous() => Datatype::Opaque(&self.pattern),
            (_, Some(scalar)) => Datatype::Scalar(scalar),
            (_, None) => Datatype::Bytes(self.pattern.size),
        };
        let base =
            self.store.bytes().cast::<u8>().wrapping_add(self.origin + elements.start * self.pattern.extent);
        Data { memory: self.store.kind(), ..Data::new(base, datatype, elements.len()) }
    }

    /// What the memory holds while it holds no block.
    pub fn blank(&self) -> Vec<u8> {
        vec![GUARD; self.store.bytes().len()]
    }

    /// Writes packed bytes into an image of the memory, from that element on.
    pub fn draw(&self, image: &mut [u8], first: usize, packed: &[u8]) {
        let Pattern { ref runs, size, extent, .. } = self.pattern;
        if size != extent && size <= SHORT_ELEMENT {
            let places: &[usize] = &runs.iter().cloned().flatten().collect::<Vec<_>>();
            let (mut element, mut within) = (self.origin + first * extent, 0);
            for &byte in packed {
                image[element + places[within]] = byte;
                within += 1;
                if within == size {
                    (element, within) = (element + extent, 0);
                }
            }
            return;
        }
        let start = first * size;
        self.pattern.walk(start..start + packed.len(), |at, part| {
            image[self.origin + at..][..part.len()].copy_from_slice(&packed[part]);
        });
    }

    /// Has an image accept whatever the memory holds in the blocks.
    pub fn excuse_blocks(&self, image: &mut [u8]) {
        let memory = self.store.read();
        for block in &self.blocks {
            self.pattern.walk(block.start * self.pattern.size..block.end * self.pattern.size, |at, part| {
                let run = self.origin + at..self.origin + at + part.len();
                image[run.clone()].copy_from_slice(&memory[run]);
            });
        }
    }

    pub fn load(&self, image: &[u8]) {
        self.store.write(image);
    }

    /// Says where the memory first differs from an image.
    pub fn compare(&self, image: &[u8]) -> Result<(), String> {
        let memory = &*self.store.read();
        if memory == image {
            return Ok(());
        }
        let at = memory.iter().zip(image).position(|(found, wanted)| found != wanted).unwrap();
        let [found, wanted] = [memory, image].map(|bytes| &bytes[at..bytes.len().min(at + 16)]);
        let offset = at as isize - self.origin as isize;
        Err(format!("byte {offset} of blocks {:?} is {found:02x?}, not {wanted:02x?}", self.blocks))
    }
}

/// Puts blocks end to end or, given a seed, in any order and with gaps.
fn arrange(counts: &[usize], seed: Option<u64>) -> Vec<Range<usize>> {
    let random = |block: usize| seed.map_or(0, |seed| hash(&[seed, block as u64]) as usize);
    let mut order: Vec<_> = (0..counts.len()).collect();
    order.sort_by_key(|&block| random(block));
    let (mut blocks, mut next) = (vec![0..0; counts.len()], 0);
    for block in order {
        let start = next + random(block) % 3;
        next = start + counts[block];
        blocks[block] = start..next;
    }
    blocks
}
