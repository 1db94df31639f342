//! Measures the link between two ranks.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use unisono::{Context, Endpoint};

use crate::traffic::Interval;

const SHORT_BYTES: usize = 8;
/// Long enough to hide the latency, and short enough to stay registered under the usual locked-memory limit.
const LONG_BYTES: usize = 2 << 20;
/// The first trips connect and register, which the median of this many leaves out.
const FEWEST_TRIPS: usize = 5;
const SAMPLING_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Speed {
    pub latency_us: f64,
    pub latency_mechanism: String,
    pub bandwidth_gb_s: f64,
    pub bandwidth_mechanism: String,
}

/// Both ends call it. The context's timeout bounds each message.
pub fn measure(context: &Context, peer: u32) -> Result<Speed> {
    let world = context.world();
    let (endpoint, leads) = (world.endpoint(peer)?, world.rank() < peer);
    let one_way = |bytes| {
        let before = context.stats();
        let trip = median_trip(&endpoint, leads, bytes)?;
        let mechanism = Interval { before, after: context.stats() }.own_mechanism();
        anyhow::Ok((trip.as_secs_f64() / 2.0, mechanism.unwrap_or_default()))
    };
    // This comes first, since a peer gets its fastest connection only once it has been busy.
    let (long, bandwidth_mechanism) = one_way(LONG_BYTES)?;
    let (short, latency_mechanism) = one_way(SHORT_BYTES)?;
    let (latency_us, bandwidth_gb_s) = (short * 1e6, LONG_BYTES as f64 / long / 1e9);
    Ok(Speed { latency_us, latency_mechanism, bandwidth_gb_s, bandwidth_mechanism })
}

/// Sends a message there and back, again and again. Its first byte says whether it is the last.
fn median_trip(peer: &Endpoint, leads: bool, bytes: usize) -> Result<Duration> {
    let mut original: Vec<u8> = (0..bytes).map(|place| (place % 251) as u8).collect();
    let (mut echo, mut trips, start) = (vec![0_u8; bytes], Vec::new(), Instant::now());
    while echo[0] == 0 {
        let departure = Instant::now();
        if leads {
            original[0] = u8::from(trips.len() + 1 >= FEWEST_TRIPS && departure - start >= SAMPLING_TIME);
            peer.send(0, &original[..])?;
            peer.receive(0, &mut echo[..])?;
        } else {
            peer.receive(0, &mut echo[..])?;
            peer.send(0, &echo[..])?;
        }
        trips.push(departure.elapsed());
    }
    ensure!(echo[1..] == original[1..], "the data was damaged on its way");
    trips.sort_unstable();
    Ok(trips[trips.len() / 2])
}
