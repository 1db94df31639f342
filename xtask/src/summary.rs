//! Runs tiers, and says how each ended.

use std::time::Instant;
use std::{env, fmt, thread};

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::tiers::Tier;

/// The error of a tier that lacks something which it cannot install.
#[derive(Debug)]
struct Missing(String);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Missing {}

/// The error that skips a tier. `reason` says what is missing and how to get it.
pub fn skip(reason: String) -> anyhow::Error {
    Missing(reason).into()
}

/// Skips the tier unless a command works. `remedy` says how to get it.
pub fn require(shell: &Shell, command: &str, remedy: &str) -> Result<()> {
    let mut words = command.split(' ');
    let answer = shell.cmd(words.next().unwrap_or_default()).args(words).arg("--version").quiet().output();
    answer.map(drop).map_err(|_| skip(format!("{command} is missing; {remedy}")))
}

/// Runs every tier, even after one has failed.
pub fn run(shell: &Shell, tiers: &[&Tier]) -> Result<()> {
    let own_shell = shell.clone();
    thread::scope(|scope| {
        // Installing mostly waits for the network, so it goes on while the first tiers compile.
        scope.spawn(move || tiers.iter().for_each(|tier| _ = (tier.install)(&own_shell)));
        run_in_turn(shell, tiers)
    })
}

fn run_in_turn(shell: &Shell, tiers: &[&Tier]) -> Result<()> {
    let is_ci = env::var("CI").is_ok_and(|value| value.eq_ignore_ascii_case("true") || value == "1");
    let (mut lines, mut failed) = (Vec::new(), Vec::new());
    for tier in tiers {
        eprintln!("\n== {} ==", tier.name);
        let start = Instant::now();
        let verdict = verdict((tier.run)(shell), is_ci);
        if verdict.is_err() {
            failed.push(tier.name);
        }
        let (Ok(words) | Err(words)) = verdict;
        lines.push(format!("{:<10} {:>7.1} s  {words}", tier.name, start.elapsed().as_secs_f64()));
    }
    println!("\n== summary ==\n{}", lines.join("\n"));
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The words for the summary, as an error if they fail the run.
fn verdict(outcome: Result<()>, is_ci: bool) -> Result<String, String> {
    match outcome {
        Ok(()) => Ok("passed".to_owned()),
        Err(error) if !error.is::<Missing>() => Err(format!("FAILED: {error:#}")),
        Err(reason) if is_ci => Err(format!("FAILED, because CI may skip nothing: {reason:#}")),
        Err(reason) => Ok(format!("skipped: {reason:#}")),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn a_missing_program_is_a_skip_except_in_ci() {
        let lacking = || require(&Shell::new()?, "no-such-program", "install it").context("the C files");
        assert_eq!(
            verdict(lacking(), false).unwrap(),
            "skipped: the C files: no-such-program is missing; install it"
        );
        assert!(verdict(lacking(), true).is_err());
    }

    #[test]
    fn any_other_error_is_a_failure() {
        assert!(verdict(Err(anyhow::anyhow!("a test failed")), false).is_err());
    }
}
