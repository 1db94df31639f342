//! Symbolic data: expressions over the ranks' contributions.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Flaw;
use super::flaw::require;
use super::spec::{Contribution, Demand};
use crate::Order;

/// What a block holds. Values are equal exactly if they are the same expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Given(Contribution),
    /// An index into [`Values`].
    Combined(u32),
}

#[derive(PartialEq, Eq, Hash)]
struct Combination {
    operands: Vec<Value>,
    divisor: u32,
}

/// Every combination that some rank has formed, each stored once.
#[derive(Default)]
pub struct Values {
    combinations: Vec<Rc<Combination>>,
    indices: FxHashMap<Rc<Combination>, u32>,
}

impl Values {
    pub fn combine(&mut self, rank: u32, operands: Vec<Value>, divisor: u32) -> Result<Value, Flaw> {
        if let [only] = *operands {
            require!(divisor == 1, WrongDivisor, rank, "a lone input is copied, not divided");
            return Ok(only);
        }
        let undivided = operands.iter().all(|&operand| self.divisor(operand) == 1);
        require!(undivided, WrongDivisor, rank, "it combines a value that has been divided");
        let index =
            self.indices.entry(Rc::new(Combination { operands, divisor })).or_insert_with_key(|new| {
                self.combinations.push(Rc::clone(new));
                self.combinations.len() as u32 - 1
            });
        Ok(Value::Combined(*index))
    }

    /// Proves that a result meets its demand.
    pub fn check(&self, rank: u32, result: Value, demand: &Demand, order: Order) -> Result<(), Flaw> {
        let count = demand.ranks.len();
        if count == 1
            && result == Value::Given(Contribution { rank: demand.ranks.start, block: demand.block })
        {
            return Ok(());
        }
        let (mut ranks, mut passes) = (Vec::with_capacity(count), 0);
        let mut pending = vec![result];
        while let Some(value) = pending.pop() {
            match value {
                Value::Given(given) => {
                    // The count also cuts short an expression that repeats itself exponentially often.
                    let belongs = given.block == demand.block && ranks.len() < count;
                    require!(belongs, WrongResult, rank, "{given:?} is out of place in {demand:?}");
                    ranks.push(given.rank);
                }
                Value::Combined(index) => {
                    passes += 1;
                    pending.extend(self.combinations[index as usize].operands.iter().rev());
                }
            }
        }
        let in_rank_order = ranks.is_sorted();
        ranks.sort_unstable();
        let complete = ranks.iter().copied().eq(demand.ranks.clone());
        require!(complete, WrongResult, rank, "{demand:?} holds ranks {ranks:?}");
        require!(in_rank_order || order < Order::Ranks, WrongOrder, rank, "{demand:?} is out of rank order");
        require!(passes <= 1 || order < Order::SinglePass, WrongOrder, rank, "{demand:?}: {passes} passes");
        let divisor = self.divisor(result);
        require!(divisor as usize == count, WrongDivisor, rank, "{demand:?} is divided by {divisor}");
        Ok(())
    }

    fn divisor(&self, value: Value) -> u32 {
        match value {
            Value::Given(_) => 1,
            Value::Combined(index) => self.combinations[index as usize].divisor,
        }
    }
}
