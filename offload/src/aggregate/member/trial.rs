//! The test with which an opening ends: a sum that fills a packet, through the whole tree.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use unisono_core::{
    Conduit, ContextRank, Envelope, Key, Kind, Op, Party, Piece, Result, Scalar, Signature, Snag,
};

use super::failure;
use crate::aggregate::Terms;

/// The members compare notes after each round, so only time in which all were running counts against the test.
const ROUNDS: u32 = 40;
const ROUND: Duration = Duration::from_millis(100);

pub async fn run(conduit: &mut dyn Conduit, party: &Party, terms: &Terms, aggregator: &str) -> Result<()> {
    let words = |factor: u64| -> Vec<u8> {
        (1..=u64::from(terms.chunk_bytes) / 8 + 1).flat_map(|word| (word * factor).to_le_bytes()).collect()
    };
    let members = party.crew.size() as u64;
    let (given, mut sum) = (words(party.crew.rank() as u64 + 1), Vec::new());
    let envelope = Envelope {
        key: Key { channel: party.id, ..Key::default() },
        signature: Signature::new(Kind::Allreduce, 0, Some((Scalar::U64, Op::Sum))),
        bytes: given.len() as u64,
    };
    let piece = Piece { envelope, root: ContextRank(0), fragment: 0, len: given.len(), is_last: true };
    let mut fill = |into: &mut [u8]| {
        into.copy_from_slice(&given);
        Ok(())
    };
    let mut drain = |from: &[u8]| {
        sum = from.to_vec();
        Ok(())
    };
    let mut has_come = conduit.give(&piece, &mut fill).map(|_| false);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let round = poll_fn(|_| {
            if has_come == Ok(false) {
                has_come = conduit.poll().and_then(|_| conduit.take(None, &piece, &mut drain));
            }
            if has_come == Ok(false) && start.elapsed() < ROUND { Poll::Pending } else { Poll::Ready(()) }
        });
        round.await;
        if party.crew.combine((has_come == Ok(false)).into(), Op::Max).await == 0 {
            break;
        }
    }
    match has_come {
        Ok(true) if sum == words(members * (members + 1) / 2) => Ok(()),
        Ok(true) | Err(Snag::Mismatch(..)) => Err(failure(aggregator, "got a test sum wrong")),
        Ok(false) => Err(failure(
            aggregator,
            "answers, but a test sum did not come back; check the MTU and the firewall",
        )),
        Err(Snag::Failed(error)) => Err(error),
    }
}
