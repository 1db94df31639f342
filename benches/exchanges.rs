//! Times messages and one-sided operations between two ranks, on the transports that the settings name.

mod threads;
mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use timing::{median, time};
use unisono::{Context, Result, launch, text};

const SIZES: [usize; 4] = [8, 3000, 100_000, 1 << 20];
const TURNS: usize = 9;

/// Microseconds for one call, which the other rank may answer.
fn micros(calls: u32, mut call: impl FnMut() -> Result<()>) -> f64 {
    median((0..TURNS).map(|_| time(calls, || call().expect("the peer is alive")))) / 1e3
}

/// The columns of one size. Rank 1 answers messages, and waits in a barrier during the one-sided operations.
fn row(context: &Context, bytes: usize, calls: u32) -> Result<[f64; 5]> {
    let (world, mut data) = (context.world(), vec![1_u64; bytes / 8]);
    let (is_first, other) = (world.rank() == 0, 1 - world.rank());
    let (peer, window) = (world.endpoint(other)?, world.window::<u64>(data.len())?);
    let tagged = micros(calls, || match is_first {
        true => peer.send(0, &data).and_then(|()| peer.receive(0, &mut data)),
        false => peer.receive(0, &mut data).and_then(|()| peer.send(0, &data)),
    });

    let (handled, payload, mut sent) = (Arc::new(AtomicU64::new(0)), vec![0; bytes], 0);
    let count = Arc::clone(&handled);
    let _handler = world.on_message(bytes as u32, move |_, _| _ = count.fetch_add(1, Relaxed))?;
    let active = micros(calls, || {
        is_first.then(|| peer.notify(bytes as u32, &payload)).transpose()?;
        sent += 1;
        while handled.load(Relaxed) < sent {
            context.progress();
        }
        (!is_first).then(|| peer.notify(bytes as u32, &payload)).transpose().map(drop)
    });

    let calls = if is_first { calls } else { 0 };
    let put = micros(calls, || window.put(other, 0, &data).and_then(|()| window.flush_to(other)));
    let get = micros(calls, || window.get(other, 0, &mut data));
    let add = micros(calls, || window.fetch_add(other, 0, 1).map(drop));
    window.close().map(|()| [tagged / 2.0, active / 2.0, put, get, add])
}

/// The one argument, if there is one, is the only size.
fn main() -> Result<()> {
    let only =
        std::env::args().skip(1).find(|word| word != "--bench").map(|size| text::bytes(&size)).transpose()?;
    let sizes = only.map_or(SIZES.to_vec(), |size| vec![size as usize]);
    let rows =
        threads::on_two_cores(launch::in_process(2).expect("two sockets are to be had"), |_, mut link| {
            let context = Context::builder().bootstrap(&mut link).build()?;
            sizes
                .iter()
                .map(|&bytes| row(&context, bytes, if bytes < 10_000 { 300 } else { 30 }))
                .collect::<Result<Vec<_>>>()
        })?;
    println!(
        "{:>8} {:>11} {:>11} {:>11} {:>11} {:>11}",
        "bytes", "tagged, us", "active", "put+flush", "get", "fetch_add"
    );
    for (bytes, row) in sizes.iter().zip(rows) {
        println!("{bytes:8} {}", row.map(|time| format!("{time:11.2}")).join(" "));
    }
    Ok(())
}
