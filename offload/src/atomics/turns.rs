//! Gives calls their rounds, in the team's order.
//!
//! A member that has given a later call, but not the one whose turn it is, passes. The root then moves that
//! call to a line of its own, or skips it if it has been excused. Only the root's knowledge counts, so members
//! may learn of an excuse at any time, and a run of excused calls costs at most one round.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use unisono_core::{
    Conduit, ContextRank, Envelope, Error, ErrorKind, Key, Piece, Result, Snag, Tallies, TallyHandle, Tender,
};

use super::block::Block;
use super::rounds::{Rounds, Share, Verdict};
use super::tree::Tree;
use super::{MOST_BYTES, MOST_HELD};

/// The line of the calls that nobody has passed on.
const MAIN: usize = 0;

struct Call {
    envelope: Envelope,
    line: usize,
    state: State,
}

enum State {
    Expected,
    Given(Block),
    Combined(Block),
}

impl Call {
    fn share(&self) -> Option<Share<'_>> {
        if let State::Given(block) = &self.state { Some((&self.envelope, block)) } else { None }
    }
}

/// One member's conduit. It does no I/O but through its [`Tallies`].
pub struct Turns {
    rounds: Rounds,
    tender: Tender,
    /// By their numbers, which count the calls that have been expected. An excused one is absent.
    calls: BTreeMap<u64, Call>,
    numbers: FxHashMap<Key, u64>,
    expected: u64,
    /// The call whose round the main line is in.
    turn: u64,
    latest_given: Option<u64>,
    /// The calls of each other line. The root allots a line again as soon as it has released the last, so
    /// elsewhere the next may have to queue.
    postponed: Vec<VecDeque<u64>>,
    has_news: bool,
}

impl Turns {
    /// The tallies have [`WORDS`](super::WORDS) words, and `handles` are those of all members.
    pub fn new(tallies: Box<dyn Tallies>, tree: Tree, handles: &[TallyHandle], tender: Tender) -> Self {
        let (calls, numbers, postponed) = Default::default();
        let rounds = Rounds::new(tallies, tree, handles);
        Self {
            rounds,
            tender,
            calls,
            numbers,
            expected: 0,
            turn: 0,
            latest_given: None,
            postponed,
            has_news: false,
        }
    }

    /// True if all additions have landed.
    fn advance(&mut self) -> Result<bool> {
        while self.latest_given >= Some(self.turn) && self.play(MAIN, self.turn)? {}
        for line in 1..=self.postponed.len() {
            while let Some(&number) = self.postponed[line - 1].front()
                && self.calls[&number].share().is_some()
                && self.play(line, number)?
            {
                self.postponed[line - 1].pop_front();
            }
        }
        self.rounds.tallies.poll()
    }

    /// True if the call's round has ended.
    fn play(&mut self, line: usize, number: u64) -> Result<bool> {
        let Self { rounds, calls, postponed, .. } = self;
        let judge = || match calls.range(number..).next() {
            Some((&next, _)) if next > number => Ok(Verdict::Skipped(next - number)),
            _ => match postponed.iter().take_while(|line| !line.is_empty()).count() {
                taken if taken < MOST_HELD => Ok(Verdict::Postponed(taken + 1)),
                _ => Err(too_many_held()),
            },
        };
        let Some(verdict) = rounds.advance(line, calls.get(&number).and_then(Call::share), judge)? else {
            return Ok(false);
        };
        let mut turns = 1;
        match verdict {
            Verdict::Combined(block) => {
                _ = calls.entry(number).and_modify(|call| call.state = State::Combined(block))
            }
            _ if line != MAIN => return Err(another_way()),
            Verdict::Postponed(line) => self.postpone(number, line),
            Verdict::Skipped(skipped) => {
                turns = skipped;
                while let Some((&excused, call)) = self.calls.range(number..number + skipped).next() {
                    if !matches!(call.state, State::Expected) {
                        return Err(another_way());
                    }
                    self.forget(excused);
                }
            }
        }
        if line == MAIN {
            self.turn += turns;
        }
        self.has_news = true;
        Ok(true)
    }

    fn postpone(&mut self, number: u64, line: usize) {
        self.postponed.resize_with(self.postponed.len().max(line), VecDeque::new);
        // The root has freed the line. So if this member has yet to give the call before, that is excused.
        if let Some(&last) = self.postponed[line - 1].back().filter(|last| self.calls[last].share().is_none())
        {
            self.forget(last);
        }
        if let Some(call) = self.calls.get_mut(&number) {
            call.line = line;
            self.postponed[line - 1].push_back(number);
        }
    }

    fn forget(&mut self, number: u64) {
        let Some(Call { envelope, line, .. }) = self.calls.remove(&number) else { return };
        self.numbers.remove(&envelope.key);
        if line != MAIN {
            self.postponed[line - 1].retain(|&queued| queued != number);
        }
    }

    fn find(&mut self, key: &Key) -> Result<(u64, &mut Call)> {
        let number = *self.numbers.get(key).ok_or_else(another_way)?;
        Ok((number, self.calls.get_mut(&number).expect("a call goes with its number")))
    }
}

fn too_many_held() -> Error {
    let cause = format!("{MOST_HELD} earlier calls are held back; start some, or set another UNISONO_ROUTE");
    Error::system("let a call overtake another on route atomics", cause)
}

fn another_way() -> Error {
    Error::new(ErrorKind::Mismatch, "this rank took route atomics, and other members another")
}

impl Conduit for Turns {
    fn tender(&self) -> Tender {
        self.tender
    }

    fn expect(&mut self, call: &Envelope) {
        self.numbers.insert(call.key, self.expected);
        self.calls.insert(self.expected, Call { envelope: *call, line: MAIN, state: State::Expected });
        self.expected += 1;
    }

    fn excuse(&mut self, call: &Key) {
        if let Some(&number) = self.numbers.get(call) {
            self.forget(number);
        }
    }

    fn poll(&mut self) -> Result<bool, Snag> {
        self.advance()?;
        Ok(std::mem::take(&mut self.has_news))
    }

    fn give(&mut self, piece: &Piece, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<bool, Snag> {
        let mut block = Block::zeroed(piece.len).filter(|_| piece.is_last).ok_or_else(|| {
            Error::invalid(format_args!("route atomics carries one piece of at most {MOST_BYTES} bytes"))
        })?;
        fill(block.bytes_mut())?;
        let (number, call) = self.find(&piece.envelope.key)?;
        call.state = State::Given(block);
        self.latest_given = self.latest_given.max(Some(number));
        self.advance()?;
        Ok(true)
    }

    fn take(
        &mut self,
        _: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        let State::Combined(block) = &self.find(&piece.envelope.key)?.1.state else { return Ok(false) };
        drain(block.bytes())?;
        Ok(true)
    }

    /// The program may compute or exit next, so the children's release must have landed.
    fn finish(&mut self, call: &Key) -> Result<bool, Snag> {
        let has_landed = self.rounds.tallies.poll()?;
        if has_landed {
            self.excuse(call);
        }
        Ok(has_landed)
    }

    fn awaited(&mut self, call: &Key, members: &mut Vec<ContextRank>) {
        // A parent that has released this member may have left since the last poll. An error comes again in the next.
        self.advance().ok();
        if let Ok((_, &mut Call { line, state: State::Given(_), .. })) = self.find(call) {
            self.rounds.awaited(line, members);
        }
    }
}
