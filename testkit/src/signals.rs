//! Orders the ranks of a job through files, and so without the library that is being tested.

use std::fmt::Display;
use std::time::Duration;
use std::{fs, thread};

use unisono::Context;

use super::job::{directory, rank};

pub fn raise(name: &str) {
    publish(name, "");
}

pub fn publish(name: &str, value: impl Display) {
    let draft = directory().join(format!("draft-of-{}", rank()));
    fs::write(&draft, value.to_string()).unwrap();
    fs::rename(draft, directory().join(name)).unwrap();
}

pub fn peek(name: &str) -> Option<String> {
    fs::read_to_string(directory().join(name)).ok()
}

/// Returns what was published.
pub fn wait(name: &str) -> String {
    until(|| peek(name))
}

/// No rank leaves before the first `ranks` have entered.
pub fn meet(name: &str, ranks: u32) {
    meet_while(name, ranks, || {});
}

/// [`meet`] for the whole job, where a peer may need this rank to send something again.
pub fn meet_progressing(name: &str, context: &Context) {
    meet_while(name, context.world().size(), || context.progress());
}

fn meet_while(name: &str, ranks: u32, work: impl Fn()) {
    raise(&format!("{name}-{}", rank()));
    for rank in 0..ranks {
        until(|| {
            work();
            peek(&format!("{name}-{rank}"))
        });
    }
}

pub fn until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    loop {
        match poll() {
            Some(answer) => return answer,
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// What this rank has written to standard error so far.
pub fn own_stderr() -> String {
    wait(&format!("{}.stderr", rank()))
}
