//! Integrates 4 / (1 + x²) over [0, 1], a strip for each rank.
//!
//! `cargo build --example pi && unisono run -n 4 -- target/debug/examples/pi`

use unisono::{Context, Op, Result};

fn main() -> Result<()> {
    let world = Context::new()?.world();

    // Only rank 0 knows the number of steps, as if it had read an input file.
    let mut steps = [if world.rank() == 0 { 1_000_000_u32 } else { 0 }];
    world.broadcast(&mut steps, 0)?;

    let width = 1.0 / f64::from(steps[0]);
    let height = |step: u32| 4.0 / (1.0 + ((f64::from(step) + 0.5) * width).powi(2));
    let strip: f64 = (world.rank()..steps[0]).step_by(world.size() as usize).map(height).sum();

    let mut pi = [0.0_f64];
    world.allreduce(&[strip * width], &mut pi, Op::Sum)?;
    assert!((pi[0] - std::f64::consts::PI).abs() < 1e-9);
    if world.rank() == 0 {
        println!("pi is about {:.9}, say {} ranks", pi[0], world.size());
    }
    Ok(())
}
