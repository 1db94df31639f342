//! Warm 8-byte sends, for callgrind to count. One thread drives both ranks, so nothing is spent on waiting.
//!
//! `valgrind --tool=callgrind --toggle-collect='*warm_send*' PROGRAM`

use unisono::{Context, Endpoint, Multi, Result, launch};

/// Enough to earn an RC connection.
const COLD: u64 = 100;
const WARM: u64 = 1000;

#[inline(never)]
fn warm_send(to: &Endpoint<Multi>, word: u64) -> Result<()> {
    to.send(0, &[word])
}

fn main() -> Result<()> {
    let links = launch::in_process(2).expect("two sockets are to be had").into_iter();
    // SAFETY: once it is made, only the main thread uses a context.
    let build = |mut link| unsafe { Context::builder().bootstrap(&mut link).build_serialized() };
    let connect = |link| std::thread::spawn(move || build(link));
    let contexts = Vec::from_iter(links.map(connect))
        .into_iter()
        .map(|thread| thread.join().expect("it does not panic"));
    let contexts = contexts.collect::<Result<Vec<_>>>()?;
    let peers = [contexts[0].world().endpoint(1)?, contexts[1].world().endpoint(0)?];
    for word in 0..COLD + WARM {
        let (sender, mut received) = (word as usize % 2, [0_u64]);
        if word < COLD { peers[sender].send(0, &[word]) } else { warm_send(&peers[sender], word) }?;
        peers[1 - sender].receive(0, &mut received)?;
        assert_eq!(received, [word]);
    }
    println!("{WARM} warm sends\n{}", contexts[0].stats());
    Ok(())
}
