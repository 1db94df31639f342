//! One round: notes go up the tree and are combined, and the root's verdict comes down.
//!
//! The rounds of a line follow one another. A child adds again only after the verdict, for which its parent
//! has emptied the box; and a parent only after the child's next note. So two rounds never mix.

use unisono_core::{Channel, ContextRank, Envelope, Error, ErrorKind, Result, Tallies, TallyHandle};

use super::block::Block;
use super::tree::{Neighbour, Tree};
use super::words::{BOX_WORDS, FIGURE, Inbox, Note, Pile};

/// A box for the children's notes and one for the parent's.
pub const LINE_WORDS: usize = 2 * BOX_WORDS;

/// On the way up, it is the mark of a pass. So the sum of the marks says whether anybody has passed.
const POSTPONED: u64 = 1;
const SKIPPED: u64 = 2;

/// A call, and what this member has given in it.
pub type Share<'a> = (&'a Envelope, &'a Block);

/// How a round ends, on all members alike.
#[derive(Clone, Copy)]
pub enum Verdict {
    /// All have given, and this is the result.
    Combined(Block),
    /// Somebody has passed, and the call moves to that line.
    Postponed(usize),
    /// So many calls, from this one on, are carried out by other means.
    Skipped(u64),
}

struct Line {
    from_children: Inbox,
    from_parent: Inbox,
    has_reported: bool,
}

/// One member's part in the rounds of all lines.
pub struct Rounds {
    pub tallies: Box<dyn Tallies>,
    tree: Tree,
    /// Of the parent, if there is one, and then of the children.
    handles: Vec<TallyHandle>,
    lines: Vec<Line>,
}

impl Rounds {
    pub fn new(tallies: Box<dyn Tallies>, tree: Tree, all: &[TallyHandle]) -> Self {
        let handles = tree.neighbours().map(|neighbour| all[neighbour.member]).collect();
        Self { tallies, tree, handles, lines: Vec::new() }
    }

    /// Takes a line's round as far as it goes. Without a share this member passes, and if anybody does, the
    /// root asks `judge`. After an error the round stays as it was.
    pub fn advance(
        &mut self,
        line: usize,
        share: Option<Share<'_>>,
        judge: impl FnOnce() -> Result<Verdict>,
    ) -> Result<Option<Verdict>> {
        let first_word = line * LINE_WORDS;
        self.lines.extend((self.lines.len()..=line).map(|line| Line {
            from_children: Inbox::at(line * LINE_WORDS),
            from_parent: Inbox::at(line * LINE_WORDS + BOX_WORDS),
            has_reported: false,
        }));
        let Self { tallies, tree: Tree { parent, children }, handles, lines } = self;
        let line = &mut lines[line];
        let verdict = if line.has_reported {
            let Some(pile) = line.from_parent.pile(&**tallies, 1) else { return Ok(None) };
            let verdict = read_verdict(&pile, share)?;
            line.from_parent.empty(&pile);
            line.has_reported = false;
            verdict
        } else {
            let Some(pile) = line.from_children.pile(&**tallies, children.len()) else { return Ok(None) };
            let sum = share.filter(|_| pile.marks == 0).map(|share| combine(share, &pile, children));
            let sum = sum.transpose()?.map(Verdict::Combined);
            if let Some((parent, place)) = *parent {
                line.from_children.empty(&pile);
                line.has_reported = true;
                let note = write(sum.unwrap_or(Verdict::Postponed(0)), share);
                send(&mut **tallies, (parent, &handles[0]), first_word, note.addends(place));
                return Ok(None);
            }
            let verdict = sum.map_or_else(judge, Ok)?;
            line.from_children.empty(&pile);
            verdict
        };
        let note = write(verdict, share);
        for child in children.iter().copied().zip(&handles[parent.iter().len()..]) {
            send(&mut **tallies, child, first_word + BOX_WORDS, note.addends(0));
        }
        Ok(Some(verdict))
    }

    /// Appends those whose notes a line's round lacks.
    pub fn awaited(&self, line: usize, members: &mut Vec<ContextRank>) {
        let (line, Tree { parent, children }) = (self.lines.get(line), &self.tree);
        if line.is_some_and(|line| line.has_reported) {
            return members.extend(parent.map(|(parent, _)| parent.rank));
        }
        let has_heard = |place| line.is_some_and(|line| line.from_children.has_heard(&*self.tallies, place));
        // Once all heads have landed, the words do not tell whose block is late.
        let is_block_late = (0..children.len()).all(has_heard);
        let late = children.iter().enumerate().filter(|&(place, _)| is_block_late || !has_heard(place));
        members.extend(late.map(|(_, child)| child.rank));
    }
}

fn send(
    tallies: &mut dyn Tallies,
    (to, handle): (Neighbour, &TallyHandle),
    first_word: usize,
    addends: impl Iterator<Item = u64>,
) {
    (first_word..).zip(addends).for_each(|(word, addend)| tallies.add(to.rank, handle, word, addend));
}

/// A digest of all that the members of a call must agree on.
fn check((call, block): Share<'_>) -> u64 {
    call.to_words().into_iter().fold(Channel(block.bytes().len() as u64), Channel::derive).0
}

fn combine(share @ (call, own): Share<'_>, pile: &Pile, children: &[Neighbour]) -> Result<Block> {
    if pile.figures == FIGURE.cut(check(share).wrapping_mul(children.len() as u64)) {
        return Ok(own.combined(call.signature.reduction(), children.len(), &pile.limbs));
    }
    let ranks = Vec::from_iter(children.iter().map(|child| child.rank.to_string())).join(" or ");
    let message = format!("this rank called {call}, but rank {ranks} of the job made another call");
    Err(Error::new(ErrorKind::Mismatch, message))
}

fn write(verdict: Verdict, share: Option<Share<'_>>) -> Note {
    match verdict {
        Verdict::Combined(block) => Note { mark: 0, figure: share.map_or(0, check), block },
        Verdict::Postponed(line) => Note { mark: POSTPONED, figure: line as u64, block: Block::EMPTY },
        Verdict::Skipped(calls) => Note { mark: SKIPPED, figure: calls, block: Block::EMPTY },
    }
}

fn read_verdict(pile: &Pile, share: Option<Share<'_>>) -> Result<Verdict> {
    match (pile.marks, share) {
        (0, Some(share @ (_, own))) if pile.figures == FIGURE.cut(check(share)) => {
            Ok(Verdict::Combined(own.replaced_by(&pile.limbs)))
        }
        (POSTPONED, _) if (1..=super::MOST_HELD as u64).contains(&pile.figures) => {
            Ok(Verdict::Postponed(pile.figures as usize))
        }
        (SKIPPED, _) => Ok(Verdict::Skipped(pile.figures)),
        _ => Err(Error::new(ErrorKind::Mismatch, "the result that came is that of another call")),
    }
}
