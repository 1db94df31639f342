//! Describes a collective call. One table makes each constructor and the blocking method of the same name.

use std::ptr;
use std::time::Duration;

use unisono_core::{Call, Error, Kind, Result};

use super::buffer::View;
use super::{Destination, Operation, Source, Team, Threading};
use crate::shared::Shared;

/// One rank's arguments to a collective, with its buffers borrowed.
///
/// [Run](Team::run) it, [post](super::Scope::post) it, or make it [persistent](Team::persistent).
/// Counts come from the buffers. One that holds a block for each rank has equal blocks, unless the
/// collective's name ends in `v`: it then needs [`View::with_blocks`]. A buffer that only the root uses
/// is ignored elsewhere, and may be empty there.
#[must_use = "a collective does nothing until it is run or posted"]
pub struct Collective<'a> {
    call: Call<'a>,
    /// The context that each buffer is tied to, if it is.
    owners: [*const (); 2],
}

impl<'a> Collective<'a> {
    #[inline(always)]
    fn of(kind: Kind) -> Self {
        Self { call: Call::without_buffers(kind), owners: [ptr::null(); 2] }
    }

    /// Wraps arguments that the compiler cannot vouch for.
    ///
    /// # Safety
    /// The buffers are as the call describes them, and nothing else uses them while it runs.
    pub unsafe fn from_call(call: Call<'a>) -> Self {
        Self { call, owners: [ptr::null(); 2] }
    }

    /// Matches the call with those of the same tag, in the order posted, whatever lies between them.
    /// Members may post calls with different tags in different orders.
    #[inline]
    pub fn tag(mut self, tag: u32) -> Self {
        self.call.tag = Some(tag);
        self
    }

    /// Fails the call, and with it the team, if it has waited this long.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.call.timeout = Some(timeout);
        self
    }

    /// Marks a call that only sets something up. The selector chooses among the hosts' routes even where another
    /// is forced, and a team of any [`Usage`](crate::Usage) takes it. All members must do the same.
    #[inline]
    pub fn on_any_route(mut self) -> Self {
        self.call.any_route = true;
        self
    }

    /// A broadcast from the first of a pair to the second. The root's buffer is only read.
    #[inline(always)]
    pub(super) fn message<T, Access>(view: View<'a, T, Access>, tag: u32) -> Self {
        let mut message = Self::of(Kind::Broadcast).source(view).tag(tag).on_any_route();
        (message.call.destination, message.call.in_place) = (message.call.source, true);
        message
    }

    #[inline(always)]
    pub(crate) fn call_on(&self, context: &Shared) -> Result<&Call<'a>> {
        match self.owners.iter().all(|&owner| owner.is_null() || ptr::addr_eq(owner, context)) {
            true => Ok(&self.call),
            false => {
                Err(Error::invalid("a buffer that is shared in one context was passed to a team of another"))
            }
        }
    }

    /// Whether other collectives may use one of its buffers too.
    pub(super) fn is_linked(&self) -> bool {
        self.owners.iter().any(|owner| !owner.is_null())
    }

    #[inline(always)]
    fn source<T, Access>(mut self, view: View<'a, T, Access>) -> Self {
        (self.call.source, self.owners[0]) = (view.data, view.owner);
        self
    }

    #[inline(always)]
    fn destination<T>(mut self, view: Destination<'a, T>) -> Self {
        (self.call.destination, self.owners[1]) = (view.data, view.owner);
        self
    }

    /// The one buffer of a call in place. A rank that has only a source or a destination finds it there.
    #[inline(always)]
    fn buffer<T>(mut self, view: Destination<'a, T>) -> Self {
        (self.call.source, self.call.in_place) = (view.data, true);
        self.destination(view)
    }

    #[inline(always)]
    fn op<S, D>(mut self, op: impl Operation<'a, S, D>) -> Self {
        self.call.operator = op.into_operator();
        self
    }

    #[inline(always)]
    fn root(mut self, root: u32) -> Self {
        self.call.root = root.into();
        self
    }
}

macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident $kind:ident [$($generic:ident),*] ($($argument:ident: $role:ident $type:ty),*);)*) => {
        impl<'a> Collective<'a> {
            $(
                $(#[$doc])*
                #[inline(always)]
                pub fn $name<$($generic: 'a),*>($($argument: $type),*) -> Self {
                    Self::of(Kind::$kind)$(.$argument(collectives!(@$role $argument)))*
                }
            )*
        }

        /// Blocking collectives. Each is [`Team::run`] of the [`Collective`] with the same name.
        impl<M: Threading> Team<M> {
            $(
                $(#[$doc])*
                #[inline]
                #[allow(clippy::extra_unused_lifetimes, reason = "the three that take no buffer share this pattern")]
                pub fn $name<'a, $($generic: 'a),*>(&self, $($argument: $type),*) -> Result<()> {
                    self.run(Collective::$name::<$($generic),*>($($argument),*))
                }
            )*
        }
    };
    (@view $argument:ident) => { $argument.into() };
    (@value $argument:ident) => { $argument };
}

/// Gives each family of collectives its arguments.
macro_rules! families {
    (
        signals { $($(#[$signal_doc:meta])* $signal:ident $signal_kind:ident ($($signal_root:ident)?);)* }
        moves { $($(#[$move_doc:meta])* $move:ident $move_in_place:ident $move_kind:ident ($($move_root:ident)?);)* }
        reductions { $($(#[$doc:meta])* $reduce:ident $reduce_in_place:ident $kind:ident ($($root:ident)?);)* }
    ) => {
        collectives! {
            /// Copies the root's buffer to every other rank's.
            broadcast Broadcast [T] (buffer: view impl Into<Destination<'a, T>>, root: value u32);
            $($(#[$signal_doc])* $signal $signal_kind [] ($($signal_root: value u32)?);)*
            $(
                $(#[$move_doc])*
                $move $move_kind [T] (
                    source: view impl Into<Source<'a, T>>,
                    destination: view impl Into<Destination<'a, T>>
                    $(, $move_root: value u32)?
                );
                #[doc = concat!("[`Self::", stringify!($move), "`] in one buffer. Where that holds a block for each rank,")]
                /// this rank's own is in its place. A rank that has only one block passes just that.
                $move_in_place $move_kind [T] (buffer: view impl Into<Destination<'a, T>> $(, $move_root: value u32)?);
            )*
            $(
                $(#[$doc])*
                ///
                /// The types may differ, as with `bf16` in and `f32` out. The work is done in the wider.
                $reduce $kind [S, D] (
                    source: view impl Into<Source<'a, S>>,
                    destination: view impl Into<Destination<'a, D>>,
                    op: value impl Operation<'a, S, D>
                    $(, $root: value u32)?
                );
                #[doc = concat!("[`Self::", stringify!($reduce), "`] in one buffer. The result replaces the part of it")]
                /// that it was made from.
                $reduce_in_place $kind [T] (
                    buffer: view impl Into<Destination<'a, T>>,
                    op: value impl Operation<'a, T, T>
                    $(, $root: value u32)?
                );
            )*
        }
    };
}

families! {
    signals {
        /// No rank leaves before all have entered.
        barrier Barrier ();
        /// The root does not leave before all have entered.
        fanin Fanin (root);
        /// No rank leaves before the root has entered.
        fanout Fanout (root);
    }
    moves {
        /// Puts each rank's source in its block of the root's destination.
        gather gather_in_place Gather (root);
        /// [`Self::gather`] with uneven blocks in the root's destination.
        gatherv gatherv_in_place Gatherv (root);
        /// Puts each block of the root's source in that rank's destination.
        scatter scatter_in_place Scatter (root);
        /// [`Self::scatter`] with uneven blocks in the root's source.
        scatterv scatterv_in_place Scatterv (root);
        /// Puts each rank's source in its block of every destination.
        allgather allgather_in_place Allgather ();
        /// [`Self::allgather`] with uneven blocks in the destination.
        allgatherv allgatherv_in_place Allgatherv ();
        /// Puts block `j` of rank `i`'s source in block `i` of rank `j`'s destination.
        alltoall alltoall_in_place Alltoall ();
        /// [`Self::alltoall`] with uneven blocks in both buffers.
        alltoallv alltoallv_in_place Alltoallv ();
    }
    reductions {
        /// Combines all sources, element by element, into the root's destination.
        reduce reduce_in_place Reduce (root);
        /// Combines all sources, element by element, into every destination. All get the same bits.
        allreduce allreduce_in_place Allreduce ();
        /// Combines block `i` of all sources into rank `i`'s destination.
        reduce_scatter reduce_scatter_in_place ReduceScatter ();
        /// [`Self::reduce_scatter`] with uneven blocks in the source.
        reduce_scatterv reduce_scatterv_in_place ReduceScatterv ();
        /// Combines the sources of ranks `0..=i` into rank `i`'s destination.
        scan scan_in_place Scan ();
        /// Combines the sources of ranks `0..i` into rank `i`'s destination, and leaves rank 0's alone.
        exscan exscan_in_place Exscan ();
    }
}
