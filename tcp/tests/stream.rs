//! Frames survive however the socket cuts them.

#[expect(dead_code, reason = "the wire uses the rest")]
#[path = "../src/scratch.rs"]
mod scratch;
#[expect(dead_code, reason = "the wire uses the rest")]
#[path = "../src/stream.rs"]
mod stream;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use scratch::{PAYLOAD_BYTES, Scratch};
use stream::{End, FRAME_BYTES, Stream};
use unisono_core::{ContextRank, Head, Lease, Loss, Sink};

type Frame = (Head, Vec<u8>);

#[derive(Default)]
struct Frames {
    whole: Vec<Frame>,
    open: Option<Frame>,
}

impl Sink for Frames {
    fn deliver(&mut self, _: ContextRank, head: &Head, payload: &[u8], _: Option<Lease>) -> bool {
        assert!(self.open.is_none());
        self.whole.push((*head, payload.to_vec()));
        false
    }

    fn place(&mut self, _: ContextRank, head: &Head, len: usize) -> *mut u8 {
        // The place moves each time, as it may.
        let bytes = self.open.as_ref().map_or(vec![0; len], |(_, so_far)| so_far.clone());
        self.open.insert((*head, bytes)).1.as_mut_ptr()
    }

    fn complete(&mut self, _: ContextRank) {
        self.whole.push(self.open.take().unwrap());
    }

    fn lose(&mut self, _: ContextRank, _: Loss) {
        unreachable!("only the wire reports a loss");
    }
}

/// A stream, and the other end of its socket.
fn connect() -> (Stream, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    [&near, &far].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    (Stream::new(near.into()), far)
}

fn frames(lengths: impl IntoIterator<Item = usize>) -> Vec<Frame> {
    let frame = |(number, len)| ([number, 1, 2, 3, !number], (0..len).map(|at| (at % 251) as u8).collect());
    (0..).zip(lengths).map(frame).collect()
}

/// What goes on the socket for these frames, which it has room for.
fn bytes_of(frames: &[Frame]) -> Vec<u8> {
    let ((mut stream, mut far), mut bytes) = (connect(), Vec::new());
    frames.iter().for_each(|(head, payload)| assert_eq!(stream.write(head, payload), Some(0)));
    drop(stream);
    far.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Reads all that has come.
fn drain(stream: &mut Stream, sink: &mut Frames) -> Result<(), End> {
    let mut scratch = Scratch::new();
    while stream.read(ContextRank(0), &mut scratch, sink)? {}
    Ok(())
}

#[test]
fn frames_survive_a_cut_at_every_byte() {
    let frames = frames([0, 1, 100, PAYLOAD_BYTES + 9, 0, 3000, 7]);
    let (bytes, (mut stream, mut far)) = (bytes_of(&frames), connect());
    let halves = (0..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
    for parts in halves.chain([bytes.chunks(1).collect()]) {
        let mut sink = Frames::default();
        for part in &parts {
            far.write_all(part).unwrap();
            assert!(drain(&mut stream, &mut sink).is_ok());
        }
        assert!(sink.whole == frames, "cut after {} bytes", parts[0].len());
    }
}

#[test]
fn frames_survive_a_full_socket() {
    let frames = frames((0..60).map(|number| [FRAME_BYTES, 0, 2000, 70_001, 8][number % 5]));
    let (mut sender, far) = connect();
    rustix::net::sockopt::set_socket_send_buffer_size(&sender.socket, 16 << 10).unwrap();
    let (mut receiver, mut sink) = (Stream::new(far.into()), Frames::default());
    let (mut sent, mut refusals, mut tails) = (0, 0, 0);
    while sent < frames.len() || sender.has_tail() {
        match frames.get(sent).and_then(|(head, payload)| sender.write(head, &payload.clone())) {
            Some(copied) => (sent, tails) = (sent + 1, tails + usize::from(copied > 0)),
            None => {
                refusals += 1;
                assert!(drain(&mut receiver, &mut sink).is_ok());
                sender.flush();
            }
        }
    }
    assert!(drain(&mut receiver, &mut sink).is_ok());
    assert!(sink.whole == frames && refusals > 0 && tails > 0);
}

#[test]
fn a_frame_that_claims_too_many_bytes_ends_the_stream() {
    let ((mut stream, mut far), mut bytes) = (connect(), bytes_of(&frames([0])));
    bytes[..8].copy_from_slice(&(FRAME_BYTES as u64 + 1).to_ne_bytes());
    far.write_all(&bytes).unwrap();
    assert!(matches!(drain(&mut stream, &mut Frames::default()), Err(End::Malformed)));
}
