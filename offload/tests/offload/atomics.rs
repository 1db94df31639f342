//! The tree of additions, on words whose additions are delayed and reordered.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use unisono_core::{
    Conduit, ContextRank, Envelope, Error, ErrorKind, Key, Kind, Link, Op, Piece, RankMap, Result, Scalar,
    Signature, Snag, Tallies, TallyHandle,
};
use unisono_offload::atomics::{MOST_BYTES, MOST_CHILDREN, MOST_HELD, Tree, Turns, WORDS, tender};

const LINK: Link =
    Link { latency_ns: 1e3, overhead_ns: 1e2, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 };
const OPS: [Op; 6] = [Op::Sum, Op::Sum, Op::Sum, Op::LogicalAnd, Op::LogicalOr, Op::LogicalXor];

struct Addition {
    from: usize,
    to: usize,
    word: usize,
    addend: u64,
}

#[derive(Default)]
struct Fabric {
    /// Each member's, as far as they have been added to.
    words: Vec<Vec<u64>>,
    flying: Vec<Addition>,
    unlanded: Vec<usize>,
    landed: usize,
}

impl Fabric {
    fn land(&mut self, which: usize) {
        let Addition { from, to, word, addend } = self.flying.swap_remove(which);
        let words = &mut self.words[to];
        words.resize(words.len().max(word + 1), 0);
        words[word] = words[word].wrapping_add(addend);
        self.unlanded[from] -= 1;
        self.landed += 1;
    }
}

struct Nic(Rc<RefCell<Fabric>>, usize);

impl Tallies for Nic {
    fn handle(&self) -> TallyHandle {
        [self.1 as u64; 6]
    }

    fn read(&self, word: usize) -> u64 {
        self.0.borrow().words[self.1].get(word).copied().unwrap_or(0)
    }

    fn add(&mut self, peer: ContextRank, theirs: &TallyHandle, word: usize, addend: u64) {
        assert!(theirs[0] == u64::from(peer.0) && word < WORDS);
        let mut fabric = self.0.borrow_mut();
        fabric.flying.push(Addition { from: self.1, to: peer.index(), word, addend });
        fabric.unlanded[self.1] += 1;
    }

    fn poll(&mut self) -> Result<bool> {
        Ok(self.0.borrow().unlanded[self.1] == 0)
    }
}

struct Party {
    fabric: Rc<RefCell<Fabric>>,
    members: Vec<Turns>,
}

impl Party {
    fn new(size: usize, radix: usize) -> Self {
        let fabric = Fabric { words: vec![Vec::new(); size], unlanded: vec![0; size], ..Fabric::default() };
        let (fabric, ranks) = (Rc::new(RefCell::new(fabric)), RankMap::whole(size as u32));
        let nics = Vec::from_iter((0..size).map(|me| Nic(fabric.clone(), me)));
        let handles = Vec::from_iter(nics.iter().map(Nic::handle));
        thread_local!(static TENDER: unisono_core::Tender = tender(LINK));
        let member = |nic: Nic| {
            let tree = Tree::new(&ranks, nic.1, radix);
            Turns::new(Box::new(nic), tree, &handles, TENDER.with(|tender| *tender))
        };
        Self { members: nics.into_iter().map(member).collect(), fabric }
    }

    fn expect(&mut self, call: &Piece) {
        self.members.iter_mut().for_each(|member| member.expect(&call.envelope));
    }

    /// Lands and polls until nothing is left to land.
    fn settle(&mut self) -> Result<(), Snag> {
        loop {
            self.members.iter_mut().try_for_each(|member| member.poll().map(drop))?;
            let mut fabric = self.fabric.borrow_mut();
            if fabric.flying.is_empty() {
                return Ok(());
            }
            (0..fabric.flying.len()).rev().for_each(|which| fabric.land(which));
        }
    }

    /// All members give the same bytes to an expected call, and must take the same result.
    fn run(&mut self, call: &Piece, bytes: &[u8]) -> Result<Vec<u8>, Snag> {
        self.members.iter_mut().try_for_each(|member| give(member, call, bytes))?;
        self.settle()?;
        let mut results = Vec::from_iter(self.members.iter_mut().map(|member| take(member, call).unwrap()));
        assert!(self.members.iter_mut().all(|member| member.finish(&call.envelope.key) == Ok(true)));
        results.dedup();
        assert_eq!(results.len(), 1);
        Ok(results.remove(0))
    }

    fn awaited(&mut self, call: &Piece) -> Vec<Vec<u32>> {
        let of = |member: &mut Turns| {
            let mut ranks = Vec::new();
            member.awaited(&call.envelope.key, &mut ranks);
            ranks.iter().map(|rank| rank.0).collect()
        };
        self.members.iter_mut().map(of).collect()
    }
}

fn call(sequence: usize, reduction: Option<(Scalar, Op)>, len: usize) -> Piece {
    let kind = if reduction.is_some() { Kind::Allreduce } else { Kind::Barrier };
    let key = Key { sequence: sequence as u32, ..Key::default() };
    let envelope = Envelope { key, signature: Signature::new(kind, 0, reduction), bytes: len as u64 };
    Piece { envelope, root: ContextRank(0), fragment: 0, len, is_last: true }
}

fn sum_of_bytes(sequence: usize, len: usize) -> Piece {
    call(sequence, Some((Scalar::U8, Op::Sum)), len)
}

fn give(member: &mut Turns, call: &Piece, bytes: &[u8]) -> Result<(), Snag> {
    let mut fill = |into: &mut [u8]| {
        into.copy_from_slice(&bytes[..call.len]);
        Ok(())
    };
    member.give(call, &mut fill).map(|has_room| assert!(has_room))
}

fn take(member: &mut Turns, call: &Piece) -> Option<Vec<u8>> {
    let mut result = None;
    let mut drain = |bytes: &[u8]| {
        result = Some(bytes.to_vec());
        Ok(())
    };
    assert_eq!(member.take(None, call, &mut drain), Ok(result.is_some()));
    result
}

fn failure(snag: Snag) -> Error {
    let Snag::Failed(error) = snag else { panic!("{snag:?}") };
    error
}

/// The result, by the widest integers.
fn reference(call: &Piece, inputs: &[[u8; MOST_BYTES]]) -> Vec<u8> {
    let Some((scalar, op)) = call.envelope.signature.reduction() else { return Vec::new() };
    let element = |start| {
        let values = inputs.iter().map(|input| {
            let mut wide = [0; 16];
            wide[..scalar.size()].copy_from_slice(&input[start..][..scalar.size()]);
            u128::from_le_bytes(wide)
        });
        let truths = || values.clone().filter(|&value| value != 0).count();
        let result = match op {
            Op::Sum => values.clone().fold(0, u128::wrapping_add),
            Op::LogicalAnd => (truths() == inputs.len()).into(),
            Op::LogicalOr => (truths() > 0).into(),
            _ => truths() as u128 % 2,
        };
        result.to_le_bytes().into_iter().take(scalar.size())
    };
    (0..call.len).step_by(scalar.size()).flat_map(element).collect()
}

/// One call of a seeded run.
struct Plan {
    call: Piece,
    inputs: Vec<[u8; MOST_BYTES]>,
    /// Absent if the call is excused, or if it must fail.
    result: Option<Vec<u8>>,
    /// A member that makes this call instead.
    odd: Option<(usize, Piece)>,
    /// A member that gives only once that later call has finished there.
    held: Option<(usize, usize)>,
}

fn any_call(rng: &mut Rng, sequence: usize) -> Piece {
    let (scalar, op) = (Scalar::ALL[rng.usize(..10)], OPS[rng.usize(..OPS.len())]);
    let most = if rng.usize(..4) == 0 { MOST_BYTES / scalar.size() } else { 1 };
    match rng.usize(..4) {
        0 => call(sequence, None, 0),
        _ => call(sequence, Some((scalar, op)), (1 + rng.usize(..most)) * scalar.size()),
    }
}

fn plan(rng: &mut Rng, size: usize, calls: usize) -> Vec<Plan> {
    let one = |sequence| {
        let call = any_call(rng, sequence);
        // All ones carry the furthest, and zeros matter to the logical operations.
        let input = |_| match rng.usize(..4) {
            0 => [0; MOST_BYTES],
            1 => [u8::MAX; MOST_BYTES],
            _ => std::array::from_fn(|at| if at < call.len { rng.u8(..) } else { 0 }),
        };
        let inputs = Vec::from_iter((0..size).map(input));
        let odd = (rng.usize(..30) == 0).then(|| (rng.usize(..size), any_call(rng, sequence)));
        let odd = odd.filter(|(_, odd)| odd.envelope != call.envelope);
        let result = (odd.is_none() && rng.usize(..5) > 0).then(|| reference(&call, &inputs));
        let later = sequence + 1 + rng.usize(..3);
        let held = (later < calls && rng.usize(..2) == 0).then(|| (rng.usize(..size), later));
        Plan { call, inputs, result, odd, held }
    };
    (0..calls).map(one).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unknown,
    Expected,
    Given,
    Taken,
    Ended,
}

/// Takes one member's call a step further, as the engine would. True if it has ended.
fn step(member: &mut Turns, me: usize, plan: &Plan, stages: &mut [Stage]) -> Result<bool, Snag> {
    let call = &plan.odd.filter(|&(odd, _)| odd == me).map_or(plan.call, |(_, call)| call);
    let at = call.envelope.key.sequence as usize;
    stages[at] = match stages[at] {
        Stage::Unknown if at == 0 || stages[at - 1] != Stage::Unknown => {
            member.expect(&call.envelope);
            Stage::Expected
        }
        Stage::Expected
            if plan.held.is_some_and(|(who, later)| who == me && stages[later] != Stage::Ended) =>
        {
            return Ok(false);
        }
        Stage::Expected if plan.result.is_none() && plan.odd.is_none() => {
            member.excuse(&call.envelope.key);
            Stage::Ended
        }
        Stage::Expected => give(member, call, &plan.inputs[me]).map(|()| Stage::Given)?,
        Stage::Given => {
            member.poll()?;
            let Some(result) = take(member, call) else { return Ok(false) };
            assert_eq!(Some(result), plan.result);
            Stage::Taken
        }
        Stage::Taken if member.finish(&call.envelope.key)? => Stage::Ended,
        _ => return Ok(false),
    };
    Ok(stages[at] == Stage::Ended)
}

/// True if it ended in a mismatch.
fn seeded_run(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let size = 2 + rng.usize(..if seed.is_multiple_of(16) { 39 } else { 3 });
    let calls = 1 + rng.usize(..if seed.is_multiple_of(15) { 12 } else { 4 });
    let (plans, mut party) = (plan(rng, size, calls), Party::new(size, 1 + rng.usize(..MOST_CHILDREN)));
    let (mut stages, lag) = (vec![Stage::Unknown; size * calls], 1 + rng.usize(..3));
    let mut running = Vec::from_iter((0..size).flat_map(|me| (0..calls).map(move |at| (me, at))));
    for _ in 0..1_000_000 {
        let mut fabric = party.fabric.borrow_mut();
        while !fabric.flying.is_empty() && rng.usize(..=lag) > 0 {
            let which = rng.usize(..fabric.flying.len());
            fabric.land(which);
        }
        drop(fabric);
        let which = rng.usize(..running.len());
        let (me, at) = running[which];
        match step(&mut party.members[me], me, &plans[at], &mut stages[me * calls..][..calls]) {
            Ok(has_ended) => _ = has_ended.then(|| running.swap_remove(which)),
            Err(snag) => {
                assert_eq!(failure(snag).kind(), ErrorKind::Mismatch, "seed {seed}");
                assert!(plans.iter().any(|plan| plan.odd.is_some()), "seed {seed}");
                return true;
            }
        }
        if running.is_empty() {
            assert!(party.fabric.borrow().flying.is_empty(), "seed {seed}");
            return false;
        }
    }
    panic!("seed {seed} is stuck");
}

#[test]
fn a_hundred_thousand_seeded_runs_give_the_result_or_a_mismatch() {
    let mismatches = (0..100_000).filter(|&seed| seeded_run(seed)).count();
    assert!((1000..20_000).contains(&mismatches), "{mismatches}");
}

#[test]
fn words_that_wrap_stay_exact() {
    let mut party = Party::new(1 + MOST_CHILDREN, MOST_CHILDREN);
    for sequence in 0..300 {
        let call = call(sequence, Some((Scalar::U128, Op::Sum)), 7 * size_of::<u128>());
        party.expect(&call);
        let result = party.run(&call, &[u8::MAX; MOST_BYTES]).unwrap();
        assert_eq!(result, (-9_i128).to_le_bytes().repeat(7));
    }
}

#[test]
fn a_barrier_is_one_addition_each_way_on_each_edge() {
    let (mut party, barrier) = (Party::new(40, 4), call(0, None, 0));
    party.expect(&barrier);
    party.run(&barrier, &[]).unwrap();
    assert_eq!(party.fabric.borrow().landed, 2 * 39);
}

#[test]
fn a_stuck_call_names_the_parent_or_the_missing_children() {
    let (mut party, call) = (Party::new(6, 2), sum_of_bytes(0, 8));
    party.expect(&call);
    for me in [0, 1, 2, 3, 5] {
        give(&mut party.members[me], &call, &[1; 8]).unwrap();
    }
    party.settle().unwrap();
    assert_eq!(party.awaited(&call), [vec![1], vec![4], vec![0], vec![1], vec![], vec![2]]);
    assert!(party.members.iter_mut().all(|member| take(member, &call).is_none()));
}

#[test]
fn a_long_run_of_excused_calls_costs_one_round() {
    let mut party = Party::new(3, 2);
    for excused in (0..10 * MOST_HELD).map(|sequence| sum_of_bytes(sequence, 1)) {
        party.expect(&excused);
        // The last member never learns of it.
        party.members[..2].iter_mut().for_each(|member| member.excuse(&excused.envelope.key));
    }
    let barrier = call(10 * MOST_HELD, None, 0);
    party.expect(&barrier);
    party.run(&barrier, &[]).unwrap();
    assert_eq!(party.fabric.borrow().landed, 2 * 2 * 2);
}

#[test]
fn calls_are_held_back_up_to_the_limit_and_their_words_serve_again() {
    let (mut party, mut sequences) = (Party::new(4, 2), 0..);
    let mut hold = |party: &mut Party, count| {
        let mut calls = Vec::from_iter(sequences.by_ref().take(count + 1).map(|at| sum_of_bytes(at, 1)));
        calls.iter().for_each(|call| party.expect(call));
        party.run(&calls.pop().unwrap(), &[1]).map(|_| calls)
    };
    for _ in 0..2 {
        for (call, value) in hold(&mut party, MOST_HELD).unwrap().iter().rev().zip(0..=u8::MAX) {
            assert_eq!(party.run(call, &[value]).unwrap(), [value.wrapping_mul(4)]);
        }
    }
    let error = failure(hold(&mut party, MOST_HELD + 1).unwrap_err());
    assert!(error.to_string().contains("255 earlier calls are held back"), "{error}");
}
