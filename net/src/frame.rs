//! What the head of a frame says.

use unisono_core::{Channel, Envelope, Form, Head};

/// Frames to one peer are numbered modulo this.
pub const SEQUENCES: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A piece of a message, for the layer above.
    Piece(Form, Envelope),
    /// Nothing but the credit that every head carries.
    Credit,
    /// The borrower has finished with that loan.
    Return(u64),
    /// The lender has taken that loan back.
    Revoke(u64),
    /// The payload describes the sender's half of a circuit.
    Propose { insists: bool },
    /// The sender has joined the halves.
    Ready,
    /// The sender has no circuit to spare.
    Decline,
    /// The sender has done with the circuit.
    HangUp,
    /// Asks for an [`Frame::Answer`].
    Query,
    /// The sender's last call.
    Answer(Option<Envelope>),
    /// The sender is leaving in good order.
    Farewell,
    /// The payload belongs at that place. Unless the number is zero, it asks for a [`Frame::Receipt`].
    Put(Place, u64),
    /// The payload describes an update of the word at that place, whose old value nobody wants. The number is
    /// as for a put.
    Update(Place, u64),
    /// The put or update of that number has been acted on, as have those before it, and whether all were stored.
    Receipt(u64, bool),
    /// Asks for a [`Frame::Reply`] with that number, once all earlier frames have been acted on.
    Request(u64, Request),
    /// The payload is the result, if the request was served.
    Reply { number: u64, is_served: bool },
    /// The sender's last addition to the tallies of that name has landed.
    Retire(Channel),
}

/// A byte of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub window: u64,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Flush,
    Get(Place, u32),
    /// The payload describes the update.
    Update(Place),
}

/// A frame, its number, and the credit that the sender has given in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub frame: Frame,
    pub sequence: u32,
    pub credit: u32,
}

impl Frame {
    /// Whether the receiver may have to act on it while its program computes. Such a frame keeps off
    /// circuits, whose short frames wake nobody.
    #[inline(always)]
    pub fn must_wake(&self) -> bool {
        !matches!(self, Self::Piece(..) | Self::Credit | Self::Return(_))
    }
}

impl Header {
    #[inline(always)]
    pub fn encode(&self) -> Head {
        let one = |word: u64| [word, 0, 0, 0];
        let (kind, [a, b, c, d]): (u64, _) = match self.frame {
            Frame::Piece(form, envelope) => (form as u64, envelope.to_words()),
            Frame::Credit => (3, one(0)),
            Frame::Return(ticket) => (4, one(ticket)),
            Frame::Revoke(ticket) => (5, one(ticket)),
            Frame::Propose { insists } => (6, one(insists.into())),
            Frame::Ready => (7, one(0)),
            Frame::Decline => (8, one(0)),
            Frame::HangUp => (9, one(0)),
            Frame::Query => (10, one(0)),
            Frame::Answer(None) => (11, one(0)),
            Frame::Answer(Some(call)) => (12, call.to_words()),
            Frame::Farewell => (13, one(0)),
            Frame::Put(at, receipt) => (14, [receipt, at.window, at.offset, 0]),
            Frame::Request(number, Request::Flush) => (15, one(number)),
            Frame::Request(number, Request::Get(at, len)) => (16, [number, at.window, at.offset, len.into()]),
            Frame::Request(number, Request::Update(at)) => (17, [number, at.window, at.offset, 0]),
            Frame::Reply { number, is_served } => (18, [number, is_served.into(), 0, 0]),
            Frame::Retire(name) => (19, one(name.0)),
            Frame::Update(at, receipt) => (20, [receipt, at.window, at.offset, 0]),
            Frame::Receipt(number, is_stored) => (21, [number, is_stored.into(), 0, 0]),
        };
        [kind | u64::from(self.sequence << 8) | u64::from(self.credit) << 32, a, b, c, d]
    }

    /// `None` if it is malformed.
    #[inline(always)]
    pub fn decode(&[first, a, b, c, d]: &Head) -> Option<Self> {
        let (envelope, place) = (Envelope::from_words([a, b, c, d]), Place { window: b, offset: c });
        let frame = match first as u8 {
            0 => Frame::Piece(Form::Last, envelope),
            1 => Frame::Piece(Form::More, envelope),
            2 => Frame::Piece(Form::Loan, envelope),
            3 => Frame::Credit,
            4 => Frame::Return(a),
            5 => Frame::Revoke(a),
            6 => Frame::Propose { insists: a != 0 },
            7 => Frame::Ready,
            8 => Frame::Decline,
            9 => Frame::HangUp,
            10 => Frame::Query,
            11 => Frame::Answer(None),
            12 => Frame::Answer(Some(envelope)),
            13 => Frame::Farewell,
            14 => Frame::Put(place, a),
            15 => Frame::Request(a, Request::Flush),
            16 => Frame::Request(a, Request::Get(place, d.try_into().ok()?)),
            17 => Frame::Request(a, Request::Update(place)),
            18 => Frame::Reply { number: a, is_served: b != 0 },
            19 => Frame::Retire(Channel(a)),
            20 => Frame::Update(place, a),
            21 => Frame::Receipt(a, b != 0),
            _ => return None,
        };
        Some(Self { frame, sequence: first as u32 >> 8, credit: (first >> 32) as u32 })
    }
}
