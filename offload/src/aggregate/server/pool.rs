//! An aggregator's slots for one session: contributions come in, and their combinations go up or down.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unisono_core::{Compute, Reduction};

use crate::aggregate::can_combine;
use crate::aggregate::message::{Breach, Message, Name, Statement, Terms};

/// A bit for each child.
pub type Children = u128;

/// What keeping one message costs, beside its bytes.
const BOOKKEEPING_BYTES: usize = 256;

/// The contributions to one opening or chunk.
#[derive(Default)]
struct Slot {
    given: Children,
    /// In the children's order, whatever order they came in.
    parts: Vec<Box<[u8]>>,
}

/// One piece, until its last result has gone down.
struct Gathering {
    statement: Statement,
    /// One that does not agree with it.
    dissent: Option<Statement>,
    opened: Children,
    wanted: Children,
    /// The opening's slot and then the chunks', without those that have been combined.
    slots: VecDeque<Slot>,
    combined: usize,
    answered: usize,
}

/// What one child has in the pool.
#[derive(Default)]
struct Account {
    /// Its openings and its chunks whose results its stream has not taken.
    held: [u32; 2],
    /// Each with the count that it lowers.
    results: VecDeque<(Option<usize>, Vec<u8>)>,
}

pub struct Pool {
    terms: Terms,
    accounts: Vec<Account>,
    pieces: FxHashMap<Name, Gathering>,
    /// What waits to go to the parent. It needs no limit of its own: the parent has room for as much as any
    /// one child may have here. The top has none.
    upward: Option<VecDeque<Vec<u8>>>,
    inputs: Vec<*const u8>,
    output: Vec<u8>,
}

impl Pool {
    pub fn new(terms: Terms, children: usize, is_top: bool) -> Self {
        let accounts = (0..children).map(|_| Account::default()).collect();
        let (pieces, inputs, output) = Default::default();
        Self { terms, accounts, pieces, upward: (!is_top).then(VecDeque::new), inputs, output }
    }

    /// The most memory that one child can make it use.
    pub fn bytes_per_child(terms: &Terms) -> u64 {
        let cost = |count: u32, len: usize| u64::from(count) * (len + BOOKKEEPING_BYTES) as u64;
        cost(terms.chunks, terms.chunk_bytes as usize)
            .saturating_add(cost(terms.openings, terms.short_bytes()))
    }

    /// Takes in a child's next message.
    pub fn contribute(
        &mut self,
        child: usize,
        bytes: &[u8],
        compute: &mut dyn Compute,
    ) -> Result<(), Breach> {
        let (name, message) = Message::read(bytes)?;
        let (terms, bit) = (self.terms, 1 << child);
        let (count, most, longest) = match message {
            Message::Chunk(_) => (1, terms.chunks, terms.chunk_bytes as usize),
            _ => (0, terms.openings, terms.short_bytes()),
        };
        let (piece, data) = match message {
            Message::Opening { statement, is_wanted, data } => {
                (self.open(name, bit, [statement; 2], is_wanted)?, data)
            }
            Message::Mismatch(statements) => (self.open(name, bit, statements, false)?, &[][..]),
            Message::Chunk(data) => {
                let piece = self.pieces.get_mut(&name).filter(|piece| piece.opened & bit != 0);
                (piece.ok_or(Breach("a chunk before its opening"))?, data)
            }
        };
        // A stream keeps its order, so this is for the first slot that lacks the child.
        let index = piece.slots.partition_point(|slot| slot.given & bit != 0);
        if index == piece.slots.len() {
            piece.slots.push_back(Slot::default());
        }
        let slot = &mut piece.slots[index];
        slot.parts.insert((slot.given & (bit - 1)).count_ones() as usize, data.into());
        slot.given |= bit;
        let is_full = slot.parts.len() == self.accounts.len();
        let held = &mut self.accounts[child].held[count];
        *held += 1;
        if *held > most || data.len() > longest {
            return Err(Breach("more than it has room for"));
        }
        if is_full { self.combine(name, compute) } else { Ok(()) }
    }

    fn open(
        &mut self,
        name: Name,
        bit: Children,
        statements: [Statement; 2],
        is_wanted: bool,
    ) -> Result<&mut Gathering, Breach> {
        let piece = match self.pieces.entry(name) {
            Entry::Occupied(entry) if entry.get().opened & bit != 0 => {
                return Err(Breach("an opening twice"));
            }
            entry => entry.or_insert_with(|| Gathering {
                statement: statements[0],
                dissent: None,
                opened: 0,
                wanted: 0,
                slots: VecDeque::with_capacity(1),
                combined: 0,
                answered: 0,
            }),
        };
        piece.dissent =
            piece.dissent.or(statements.into_iter().find(|its| !its.agrees_with(&piece.statement)));
        piece.opened |= bit;
        piece.wanted |= if is_wanted { bit } else { 0 };
        Ok(piece)
    }

    /// Combines the piece's first slot, which is full, and passes the outcome on.
    fn combine(&mut self, name: Name, compute: &mut dyn Compute) -> Result<(), Breach> {
        let piece = self.pieces.get_mut(&name).expect("it has just been given to");
        let slot = piece.slots.pop_front().expect("slots fill in order");
        let (statement, chunk) = (piece.statement, piece.combined.checked_sub(1));
        let (len, is_wanted) = (statement.len as usize, piece.wanted != 0);
        piece.combined += 1;
        let mut output = std::mem::take(&mut self.output);
        let message = match (piece.dissent, chunk, self.terms.chunks_of(len)) {
            (Some(_), Some(_), _) => return Ok(()),
            (Some(dissent), None, _) => Message::Mismatch([statement, dissent]),
            (None, None, chunks) => {
                output.resize(if chunks == 0 { len } else { 0 }, 0);
                self.reduce(&statement, &slot, &mut output, compute)?;
                Message::Opening { statement, is_wanted, data: &output }
            }
            (None, Some(chunk), chunks) if chunk < chunks => {
                output.resize(self.terms.place(chunk, len).len(), 0);
                self.reduce(&statement, &slot, &mut output, compute)?;
                Message::Chunk(&output)
            }
            _ => return Err(Breach("more chunks than its piece has")),
        };
        match &mut self.upward {
            Some(upward) => upward.push_back(written(name, message)),
            None => self.answer(name, message)?,
        }
        self.output = output;
        Ok(())
    }

    fn reduce(
        &mut self,
        statement: &Statement,
        slot: &Slot,
        output: &mut [u8],
        compute: &mut dyn Compute,
    ) -> Result<(), Breach> {
        if slot.parts.iter().any(|part| part.len() != output.len()) {
            return Err(Breach("data of the wrong length"));
        }
        if output.is_empty() {
            return Ok(());
        }
        let reduction = statement.envelope().signature.reduction().filter(|&(scalar, op)| {
            op.applies_to(scalar) && can_combine(scalar) && output.len().is_multiple_of(scalar.size())
        });
        let (scalar, op) = reduction.ok_or(Breach("data that cannot be combined"))?;
        self.inputs.clear();
        self.inputs.extend(slot.parts.iter().map(|part| part.as_ptr()));
        let divisor = if self.upward.is_none() { self.terms.contributors } else { 1 };
        let (count, output) = (output.len() / scalar.size(), output.as_mut_ptr());
        // SAFETY: all arrays hold `count` elements, the operation applies to them, and they outlast the wait.
        unsafe { compute.reduce(Reduction { scalar, op, inputs: &self.inputs, output, count, divisor }) };
        while compute.is_busy() {}
        Ok(())
    }

    /// Takes in the parent's next message.
    pub fn relay(&mut self, bytes: &[u8]) -> Result<(), Breach> {
        Message::read(bytes).and_then(|(name, message)| self.answer(name, message))
    }

    fn answer(&mut self, name: Name, result: Message<'_>) -> Result<(), Breach> {
        let piece = self.pieces.get_mut(&name).filter(|piece| piece.answered < piece.combined);
        let piece = piece.ok_or(Breach("a result that was not asked for"))?;
        // A disputed piece stays, to take the chunks that are on their way, so it keeps its room.
        let count = match result {
            Message::Mismatch(_) => None,
            _ => Some(usize::from(piece.answered > 0)),
        };
        for (child, account) in self.accounts.iter_mut().enumerate() {
            let its = if piece.wanted & 1 << child != 0 { result } else { result.emptied() };
            account.results.push_back((count, written(name, its)));
        }
        piece.answered += 1;
        if count.is_some() && piece.answered > self.terms.chunks_of(piece.statement.len as usize) {
            self.pieces.remove(&name);
        }
        Ok(())
    }

    /// Replaces `into` by the next message for a child, if there is one.
    pub fn next_down(&mut self, child: usize, into: &mut Vec<u8>) -> bool {
        let account = &mut self.accounts[child];
        let Some((count, result)) = account.results.pop_front() else { return false };
        count.into_iter().for_each(|count| account.held[count] -= 1);
        *into = result;
        true
    }

    /// The same for the parent.
    pub fn next_up(&mut self, into: &mut Vec<u8>) -> bool {
        self.upward.as_mut().and_then(VecDeque::pop_front).map(|message| *into = message).is_some()
    }

    /// The children that have not opened a piece which others have.
    pub fn missing(&self, name: Name) -> Children {
        self.pieces.get(&name).map_or(0, |piece| !piece.opened)
    }
}

fn written(name: Name, message: Message<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.write(name, &mut bytes);
    bytes
}
