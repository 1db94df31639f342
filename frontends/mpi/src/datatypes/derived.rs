//! Asks MPI how a derived datatype was made, and makes the same of layouts.

use std::ffi::c_int;
use std::sync::{Arc, LazyLock};

use unisono::{Error, Layout, Repeat, Result};

use super::{ACTION, Basic, Datatypes, Description, arrays};
use crate::abi::{Abi, Combiner, Handle};
use crate::library;
use crate::mpi::{self, check};

/// Where there are large counts, the older functions refuse a type that was made with them.
static HAS_LARGE_COUNTS: LazyLock<bool> = LazyLock::new(|| library::has(c"PMPI_Type_get_envelope_c"));

/// A type's constructor, and how many integers, addresses, large counts and types that was given.
pub struct Envelope {
    combiner: c_int,
    lengths: [isize; 4],
}

impl Envelope {
    /// # Safety
    /// The datatype is live.
    pub unsafe fn of(datatype: Handle) -> Result<Self> {
        let (mut combiner, mut lengths, mut short) = (0, [0; 4], [0; 4]);
        // SAFETY: the caller's promise.
        let code = unsafe {
            if *HAS_LARGE_COUNTS {
                let [integers, addresses, counts, types] = &mut lengths;
                mpi::Type_get_envelope_c(datatype, integers, addresses, counts, types, &mut combiner)
            } else {
                let [integers, addresses, _, types] = &mut short;
                let code = mpi::Type_get_envelope(datatype, integers, addresses, types, &mut combiner);
                lengths = short.map(|len| len as isize);
                code
            }
        };
        check(code, ACTION).map(|()| Self { combiner, lengths })
    }

    pub fn is_predefined(&self, abi: &Abi) -> bool {
        abi.combiner(self.combiner).is_none()
    }
}

/// The arguments of a type's constructor.
pub struct Recipe {
    combiner: Combiner,
    /// In the order in which the constructor takes them.
    numbers: Vec<isize>,
    items: Vec<Arc<Description>>,
}

impl Recipe {
    /// `None` for a predefined type.
    ///
    /// # Safety
    /// The datatype is live.
    pub unsafe fn of(known: &Datatypes, abi: &Abi, datatype: Handle) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        let Envelope { combiner, lengths: [i, a, c, t] } = unsafe { Envelope::of(datatype) }?;
        let Some(combiner) = abi.combiner(combiner) else { return Ok(None) };
        let (mut integers, mut types) = (vec![0; i as usize], vec![0 as Handle; t as usize]);
        let [mut addresses, mut counts] = [a, c].map(|len| vec![0; len as usize]);
        let (to_integers, to_addresses, to_types) =
            (integers.as_mut_ptr(), addresses.as_mut_ptr(), types.as_mut_ptr().cast());
        // SAFETY: as above, and each list has room. MPI has made the derived items for us to free.
        let items = unsafe {
            let code = match *HAS_LARGE_COUNTS {
                true => mpi::Type_get_contents_c(
                    datatype,
                    i,
                    a,
                    c,
                    t,
                    to_integers,
                    to_addresses,
                    counts.as_mut_ptr(),
                    to_types,
                ),
                false => mpi::Type_get_contents(
                    datatype,
                    i as _,
                    a as _,
                    t as _,
                    to_integers,
                    to_addresses,
                    to_types,
                ),
            };
            check(code, ACTION)?;
            let describe = |index| {
                let mut item = abi.read(to_types, index);
                known.describe(abi, item).inspect(|it| _ = it.is_derived.then(|| mpi::Type_free(&mut item)))
            };
            (0..t as usize).map(describe).collect::<Result<_>>()?
        };
        let mut numbers: Vec<_> = integers.into_iter().map(|number| number as isize).collect();
        let before_counts = match combiner {
            Combiner::Subarray => 1,
            Combiner::Darray => 3,
            _ => 0,
        };
        numbers.splice(before_counts..before_counts, counts);
        numbers.extend(addresses);
        Ok(Some(Self { combiner, numbers, items }))
    }

    pub fn basic(&self) -> Option<Basic> {
        let is_used = |&(index, item): &(usize, &Arc<Description>)| {
            self.combiner != Combiner::Struct || self.numbers[1 + index] > 0 && item.layout.size() > 0
        };
        let mut basics = self.items.iter().enumerate().filter(is_used).map(|(_, item)| item.basic);
        let first = basics.next()?;
        first.filter(|_| basics.all(|other| other == first))
    }

    /// `size` and `extent` are MPI's figures for the type.
    pub fn layout(&self, abi: &Abi, size: usize, extent: isize) -> Result<Layout> {
        let layout = if size == 0 { Layout::nested(None, [], extent) } else { self.build(abi, extent) }?;
        match layout.size() {
            found if found == size => Ok(layout),
            found => {
                Err(Error::system(ACTION, format_args!("its parts have {found} bytes, and MPI says {size}")))
            }
        }
    }

    fn build(&self, abi: &Abi, extent: isize) -> Result<Layout> {
        use Combiner::*;
        let (numbers, item) = (&self.numbers[..], &self.items[0].layout);
        let unit = if matches!(self.combiner, Vector | Indexed | IndexedBlock) { item.extent() } else { 1 };
        let count = numbers.first().map_or(0, |&count| count as usize);
        let once = |item| Layout::nested(None, [block(0, 1, item)], extent);
        match self.combiner {
            Dup | Resized => once(item),
            Contiguous => Layout::nested(None, [block(0, numbers[0], item)], extent),
            Vector | Hvector => {
                let item = &Arc::new(Layout::nested(None, [block(0, numbers[1], item)], 0)?);
                Layout::nested(
                    None,
                    [Repeat { offset: 0, count, stride: numbers[2].saturating_mul(unit), item }],
                    extent,
                )
            }
            Indexed | Hindexed | Struct => {
                let (lengths, places) = numbers[1..].split_at(count);
                let item =
                    |index: usize| if self.combiner == Struct { &self.items[index].layout } else { item };
                let blocks = (0..count)
                    .map(|index| block(places[index].saturating_mul(unit), lengths[index], item(index)));
                Layout::nested(None, blocks, extent)
            }
            IndexedBlock | HindexedBlock => {
                let blocks =
                    numbers[2..].iter().map(|place| block(place.saturating_mul(unit), numbers[1], item));
                Layout::nested(None, blocks, extent)
            }
            Subarray => once(&arrays::subarray(abi, numbers, item)?),
            Darray => once(&arrays::darray(abi, numbers, item)?),
        }
    }
}

/// So many elements in a row, from `offset` on.
pub fn block(offset: isize, count: isize, item: &Arc<Layout>) -> Repeat<'_> {
    Repeat { offset, count: count as usize, stride: item.extent(), item }
}
