//! Sums along the rows of a grid of ranks and then down its columns, while the program is free to compute.
//!
//! `cargo build --example grid && unisono run -n 6 -- target/debug/examples/grid`

use unisono::{Collective, Context, Op, Result, Usage};

const COLUMNS: u32 = 2;

fn main() -> Result<()> {
    let context = Context::new()?;
    let world = context.world();
    let [row, column] = world.split_2d(COLUMNS, [Usage::Full; 2])?;

    let mut values = context.allocate::<f32>(100_000)?;
    values.fill(1.0);
    context.scope(|scope| {
        let values = scope.share(&mut values);
        let along = scope.post(&row, Collective::allreduce_in_place(values.destination(), Op::Sum))?;
        let down = Collective::allreduce_in_place(values.destination(), Op::Sum);
        scope.post_after(&column, &[along.completion()], down)?;
        Ok(())
    })?;

    if world.rank() == 0 {
        assert!(values.iter().all(|&total| total == world.size() as f32));
        println!("the grid has {} ranks", values[0]);
    }
    Ok(())
}
