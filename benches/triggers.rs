//! The delay from a trigger to the end of an 8-byte allreduce. Run it under `unisono run`. Rank 0 fires last,
//! when its progress thread is asleep on a counter, or is polling a window and has yet to sleep between polls.

#[expect(dead_code, reason = "the benchmarks share it")]
mod timing;

use std::thread;
use std::time::{Duration, Instant};

use unisono::{Collective, Context, Counter, Event, Op, Result};

const SAMPLES: u64 = 200;
/// Less than the wait after which the other ranks sleep between their polls.
const ARMED: Duration = Duration::from_millis(2);

fn main() -> Result<()> {
    let world = Context::new()?.world();
    let (counter, window) = (Counter::new(), world.window::<u64>(1)?);
    let mut sums = world.persistent([0_u64], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)));
    let mut measure = |name: &str, reaches: &dyn Fn(u64) -> Result<Event>, add: &dyn Fn() -> Result<()>| {
        let sample = |threshold| {
            let ended = sums.trigger(&[reaches(threshold)?])?;
            thread::sleep(if world.rank() == 0 { ARMED } else { Duration::ZERO });
            let start = Instant::now();
            add()?;
            while world.rank() == 0 && ended.outcome().is_none() {
                thread::yield_now();
            }
            let delay = start.elapsed();
            sums.wait().map(|_| delay.as_secs_f64() * 1e6)
        };
        let delay = timing::median((1..=SAMPLES).map(sample).collect::<Result<Vec<_>>>()?);
        (world.rank() == 0).then(|| println!("{name}: {delay:.1} us from trigger to completion (median)"));
        Result::Ok(())
    };
    let add_to_counter = || {
        counter.add(1);
        Ok(())
    };
    measure("counter", &|threshold| Ok(counter.reaches(threshold)), &add_to_counter)?;
    measure("window", &|threshold| window.reaches(0, threshold), &|| {
        window.fetch_add(world.rank(), 0, 1).map(drop)
    })?;
    window.close()
}
