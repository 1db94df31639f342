//! How large the default heap is.

use std::sync::Once;

use unisono::settings::LogLevel;
use unisono::{Collective, ErrorKind, Medium, Multi, Op, Result, SymmetricHeap, Team, text};

use crate::environment;
use crate::state::Pe;

const VARIABLE: &str = "SHMEM_SYMMETRIC_SIZE";
const DEFAULT: usize = 512 << 20;
/// Where the default is more than a machine allows, it is halved, down to this.
const LEAST_DEFAULT: usize = 1 << 20;

/// It has the largest size that any PE asks for, since a launcher may pass the variable only to some.
pub fn default_heap(world: &Team<Multi>) -> Result<SymmetricHeap<Multi>> {
    let mut wanted = [setting()?.map_or(0, |bytes| bytes.max(1))];
    world.run(Collective::allreduce_in_place(&mut wanted, Op::Max).on_any_route())?;
    let (is_default, mut bytes) = if wanted == [0] { (true, DEFAULT) } else { (false, wanted[0] as usize) };
    loop {
        match world.heap(bytes, Medium::Host) {
            Err(error) if is_default && error.kind() == ErrorKind::System && bytes > LEAST_DEFAULT => {
                bytes /= 2
            }
            made => return made.map_err(|error| error.within(format_args!("the heap of {VARIABLE}"))),
        }
    }
}

pub fn warn_of_no_room(pe: &Pe, bytes: usize, capacity: usize) {
    static WARNING: Once = Once::new();
    if pe.world.rank() == 0 {
        let capacity = text::show_bytes(capacity as u64);
        let words =
            format_args!("the symmetric heap of {capacity} has no room for {bytes} bytes; raise {VARIABLE}");
        WARNING.call_once(|| unisono::log(pe.context.settings().log, LogLevel::Warn, words));
    }
}

fn setting() -> Result<Option<u64>> {
    let value = environment::variable("SYMMETRIC_SIZE").filter(|value| !value.is_empty());
    value.map(|value| parse(&value.to_string_lossy()).map_err(|error| error.within(VARIABLE))).transpose()
}

/// The specification rounds a fraction up, and ignores what follows the multiplier.
fn parse(typed: &str) -> Result<u64> {
    const MULTIPLIERS: [char; 4] = ['k', 'm', 'g', 't'];
    let lower = typed.to_ascii_lowercase();
    let (number, suffix) = lower.split_at(lower.find(MULTIPLIERS).unwrap_or(lower.len()));
    let power = MULTIPLIERS.iter().position(|&unit| suffix.starts_with(unit)).map_or(0, |index| index + 1);
    match number.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => {
            Ok((number * (1_u64 << (10 * power)) as f64).ceil() as u64)
        }
        _ => text::bytes(typed),
    }
}
