//! What an algorithm produces and the executor runs.

use unisono_core::TeamRank;

/// One of a rank's three buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// The caller's source. It is written only by a call that works in place in it.
    Source,
    /// The caller's destination, and a broadcast's only buffer.
    Destination,
    /// The executor's own memory, which starts out undefined.
    Scratch,
}

/// A part of a buffer that a step reads or writes whole.
///
/// A buffer with a block for each rank is indexed by rank, and the other buffer of such a collective
/// has only block 0. The buffers of a broadcast, reduce, allreduce or scan are cut into
/// [`Schedule::pieces`] blocks of nearly equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// Which buffer.
    pub buffer: Buffer,
    /// Which of its blocks.
    pub index: u32,
}

/// A message that a step waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incoming<P = TeamRank> {
    /// Its sender.
    pub from: P,
    /// How many messages that sender sent this rank before it, in this schedule.
    pub lane: u16,
    /// Its number among all that this rank receives, below [`Schedule::incoming`].
    pub number: u32,
}

/// An operand of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input<P = TeamRank> {
    /// A block of this rank's.
    Local(Block),
    /// A message of one block, which is read where it arrives.
    Message(Incoming<P>),
}

/// One thing that a rank does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<P = TeamRank> {
    /// Sends the blocks as one message. It ends without waiting for the receivers.
    Send {
        /// One other rank, or several that are all on this rank's node.
        to: Box<[P]>,
        /// The [lane](Incoming::lane), which is the same for each of them.
        lane: u16,
        /// None, for a message that only signals.
        blocks: Box<[Block]>,
        /// It is one block of the caller's that no step writes, so receivers may read it in place.
        constant: bool,
    },
    /// Waits for a message and stores it.
    Receive {
        /// Which.
        message: Incoming<P>,
        /// Where its blocks go.
        blocks: Box<[Block]>,
        /// It is one block of the caller's that no earlier step touches, so it may be filled ahead of time.
        untouched: bool,
    },
    /// Combines its inputs from the left, in one pass. A lone input is copied.
    Reduce {
        /// The operands.
        inputs: Box<[Input<P>]>,
        /// The result, which may be one of them.
        into: Block,
        /// If this completes a result, the number of ranks in it, which an average divides by. Else 1.
        divisor: u32,
    },
    /// Copies one block to another.
    Copy {
        /// What is read.
        from: Block,
        /// What is written.
        into: Block,
    },
    /// Hands the blocks to the route's offload, as one message. A rank does so at most once.
    Give {
        /// None, for a message that only signals.
        blocks: Box<[Block]>,
    },
    /// Waits for a message from the offload, and stores it.
    Take {
        /// The rank that gave it. Without one, it is the finished combination of what all ranks of this
        /// [rail](Schedule::rail) gave.
        from: Option<P>,
        /// Where its blocks go.
        blocks: Box<[Block]>,
    },
}

impl<P> Step<P> {
    /// The blocks that it reads.
    pub fn reads(&self) -> impl Iterator<Item = &Block> {
        let (listed, inputs): (&[_], &[_]) = match self {
            Self::Send { blocks, .. } | Self::Give { blocks } => (blocks, &[]),
            Self::Receive { .. } | Self::Take { .. } => (&[], &[]),
            Self::Reduce { inputs, .. } => (&[], inputs),
            Self::Copy { from, .. } => (std::slice::from_ref(from), &[]),
        };
        listed.iter().chain(inputs.iter().filter_map(|input| match input {
            Input::Local(block) => Some(block),
            Input::Message(_) => None,
        }))
    }

    /// The blocks that it writes.
    pub fn writes(&self) -> &[Block] {
        match self {
            Self::Send { .. } | Self::Give { .. } => &[],
            Self::Receive { blocks, .. } | Self::Take { blocks, .. } => blocks,
            Self::Reduce { into, .. } | Self::Copy { into, .. } => std::slice::from_ref(into),
        }
    }
}

/// All that one rank does in one collective.
///
/// A round starts when the one before it has ended. Its steps start in order, and none writes what
/// another reads or writes. Long blocks are cut into fragments: the schedule runs once for each, on
/// that fragment of every block, and different rounds work on different fragments at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule<P = TeamRank> {
    /// The steps of all rounds.
    pub steps: Vec<Step<P>>,
    /// For each round, the index after its last step. No round is empty.
    pub round_ends: Vec<u32>,
    /// Into how many blocks the buffers of a broadcast, reduce, allreduce or scan are cut. Otherwise 1.
    pub pieces: u32,
    /// For each scratch block, the piece, or the rank's block, whose length it has.
    pub scratch: Vec<u32>,
    /// How many messages this rank receives.
    pub incoming: u32,
    /// The rail whose ranks it gives to and takes from. It is 0 in a flat algorithm.
    pub rail: u32,
}

impl<P: Copy> Schedule<P> {
    /// The same schedule, with its peers under other names.
    pub fn map_peers<Q>(self, rename: impl Fn(P) -> Q) -> Schedule<Q> {
        let incoming = |Incoming { from, lane, number }| Incoming { from: rename(from), lane, number };
        let input = |input: &Input<P>| match *input {
            Input::Local(block) => Input::Local(block),
            Input::Message(message) => Input::Message(incoming(message)),
        };
        let step = |step| match step {
            Step::Send { to, lane, blocks, constant } => {
                Step::Send { to: to.into_iter().map(&rename).collect(), lane, blocks, constant }
            }
            Step::Receive { message, blocks, untouched } => {
                Step::Receive { message: incoming(message), blocks, untouched }
            }
            Step::Reduce { inputs, into, divisor } => {
                Step::Reduce { inputs: inputs.iter().map(input).collect(), into, divisor }
            }
            Step::Copy { from, into } => Step::Copy { from, into },
            Step::Give { blocks } => Step::Give { blocks },
            Step::Take { from, blocks } => Step::Take { from: from.map(&rename), blocks },
        };
        let Self { steps, round_ends, pieces, scratch, incoming: count, rail } = self;
        Schedule {
            steps: steps.into_iter().map(step).collect(),
            round_ends,
            pieces,
            scratch,
            incoming: count,
            rail,
        }
    }
}
