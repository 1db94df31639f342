//! The steps that an offload carries.

use std::cell::RefCell;
use std::rc::Rc;

use unisono_algorithms::{Block, Step};
use unisono_core::{Compute, Conduit, ContextRank, Envelope, Part, Piece, Snag, Transport};

use super::steps::Turn;
use super::{Fault, Outcome, Work, mismatch};

/// This rank's place in an offload, for one call.
#[derive(Clone)]
pub struct Seat {
    pub conduit: Rc<RefCell<Box<dyn Conduit>>>,
    /// See [`Piece::root`].
    pub root: ContextRank,
    /// The members before and after this one, round the party.
    pub neighbours: [ContextRank; 2],
}

impl Seat {
    /// Runs `action` on the conduit, in the course of the call `ours`.
    pub fn enter<R>(
        &self,
        ours: &Envelope,
        action: impl FnOnce(&mut dyn Conduit) -> Result<R, Snag>,
    ) -> Outcome<R> {
        action(&mut **self.conduit.borrow_mut()).map_err(|snag| match snag {
            Snag::Mismatch(peer, theirs) => mismatch(peer, theirs, *ours),
            Snag::Failed(error) => Box::new(Fault::Local(error)),
        })
    }

    /// Whether a member has given something that the call would take.
    pub fn has_any_come(&self, work: &Work<'_>) -> Outcome<bool> {
        let mut origins = work.program.schedule.steps.iter().filter_map(origin);
        self.enter(work.envelope, |conduit| {
            conduit.poll().map(|_| origins.any(|from| conduit.has_come(from, &work.envelope.key)))
        })
    }

    /// For a call that takes another route: fails if one of those members has given something under its number.
    pub fn require_silence(&self, ours: &Envelope, party: &[ContextRank]) -> Outcome<()> {
        self.enter(ours, |conduit| {
            let Some(&from) = party.iter().find(|&&from| conduit.has_come(from, &ours.key)) else {
                return Ok(());
            };
            // The conduit refuses this, and says what the other call is.
            let piece = Piece { envelope: *ours, root: self.root, fragment: 0, len: 0, is_last: true };
            conduit.take(Some(from), &piece, &mut |_| Ok(())).map(drop)
        })
    }
}

/// The member whose message a step takes from the offload.
pub fn origin(step: &Step<ContextRank>) -> Option<ContextRank> {
    if let Step::Take { from, .. } = step { *from } else { None }
}

impl<T: Transport, C: Compute> Turn<'_, T, C> {
    /// True if the offload has taken this fragment.
    pub(super) fn give(&mut self, blocks: &[Block]) -> Outcome<bool> {
        let (seat, piece) = self.piece(blocks);
        // SAFETY: see `take`, and the conduit shows as many bytes as the piece has.
        let mut fill = |into: &mut [u8]| unsafe { self.load(blocks, into[..piece.len].as_mut_ptr()) };
        seat.enter(&piece.envelope, |conduit| conduit.give(&piece, &mut fill))
    }

    /// True if this fragment has come, and is stored.
    pub(super) fn collect(&mut self, from: Option<ContextRank>, blocks: &[Block]) -> Outcome<bool> {
        let (seat, piece) = self.piece(blocks);
        // SAFETY: as above.
        let mut drain = |from: &[u8]| unsafe { self.store(blocks, from[..piece.len].as_ptr()) };
        seat.enter(&piece.envelope, |conduit| conduit.take(from, &piece, &mut drain))
    }

    fn piece(&self, blocks: &[Block]) -> (Seat, Piece) {
        let seat = self.books.seat.clone().expect("a rank with such steps is given a seat");
        let piece = Piece {
            envelope: self.envelope(Part::default(), blocks),
            root: seat.root,
            fragment: self.cursor.fragment as u64,
            len: self.fragment_len(blocks),
            is_last: !self.buffers.has_fragment(blocks, self.cursor.fragment + 1),
        };
        (seat, piece)
    }
}
