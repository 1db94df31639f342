//! Compute that, like a GPU's, touches no memory until some time after it was asked to.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use unisono_core::{Compute, Reduction};
use unisono_reduce::HostCompute;

use super::Dice;

type Kernel = Box<dyn FnOnce(&mut HostCompute)>;

pub struct Device {
    host: HostCompute,
    pending: VecDeque<Kernel>,
    dice: Dice,
    busy_polls: Rc<Cell<usize>>,
}

impl Device {
    pub fn new(dice: Dice, busy_polls: Rc<Cell<usize>>) -> Self {
        Self { host: HostCompute::new(), pending: VecDeque::new(), dice, busy_polls }
    }
}

impl Compute for Device {
    unsafe fn copy(&mut self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the caller keeps the ranges valid while we are busy.
        self.pending.push_back(Box::new(move |host| unsafe { host.copy(from, into, len) }));
    }

    unsafe fn reduce(&mut self, Reduction { scalar, op, inputs, output, count, divisor }: Reduction<'_>) {
        let inputs = inputs.to_vec();
        // SAFETY: the caller keeps the arrays valid while we are busy.
        self.pending.push_back(Box::new(move |host| unsafe {
            host.reduce(Reduction { scalar, op, inputs: &inputs, output, count, divisor })
        }));
    }

    fn is_busy(&mut self) -> bool {
        if self.dice.below(4) == 0
            && let Some(kernel) = self.pending.pop_front()
        {
            kernel(&mut self.host);
        }
        let is_busy = !self.pending.is_empty();
        self.busy_polls.update(|polls| polls + usize::from(is_busy));
        is_busy
    }
}
