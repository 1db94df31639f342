//! What each rank does: shares the time out among the things to measure, while rank 0 keeps the file.

use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use unisono::profile::{Profile, Revision, Sizes};
use unisono::settings::{ProfileSource, Statistics};
use unisono::{Bootstrap, Context, Settings};

use super::bench::{Bench, neighbours};
use super::routes::{Purpose, Survey};
use super::{Arguments, parameters, report};
use crate::exchange::{gather, gather_in, report_once};
use crate::output::{note, print};

/// Of all the time.
const PARAMETERS_SHARE: f64 = 0.25;
/// Of the rest, if there are smaller teams to measure too.
const WORLD_SHARE: f64 = 0.55;
const MOST_SMALLER_TEAMS: usize = 3;

pub struct Job {
    bootstrap: Box<dyn Bootstrap>,
    /// Without a profile.
    pub context: Context,
}

impl Job {
    /// Another context of the same ranks.
    pub fn connect(&mut self, profile: Profile) -> Result<Context> {
        let builder = Context::builder().settings(self.context.settings()).profile(profile);
        Ok(builder.bootstrap(self.bootstrap.as_mut()).build()?)
    }

    /// The sizes, largest first, of the equal teams into which the ranks of every node fall.
    fn smaller_teams(&self) -> Result<Vec<u32>> {
        let nodes = self.context.nodes();
        let runs: Vec<_> = nodes.chunk_by(|one, next| one == next).map(<[u32]>::len).collect();
        let on_node = if runs.iter().all(|&run| run == runs[0]) { runs[0] } else { 0 };
        let sizes = (2..=on_node).rev().filter(|size| on_node % size == 0 && *size < nodes.len());
        // They all work at once, so they must have one shape, and nodes may differ in crowding.
        let world = self.context.world();
        let is_crowded = world.subteam(neighbours(&world, 1))?.shape().is_crowded;
        let is_alike = gather_in(&world, &is_crowded)?.iter().all(|&its| its == is_crowded);
        Ok(sizes.filter(|_| is_alike).take(MOST_SMALLER_TEAMS).map(|size| size as u32).collect())
    }
}

/// The environment's, without what would steer or slow the measurement.
fn plain(mut settings: Settings) -> Settings {
    (settings.stats, settings.trace) = (Statistics::Off, None);
    settings.routes.clear();
    settings
}

pub fn check(
    mut bootstrap: Box<dyn Bootstrap>,
    arguments: &Arguments,
    settings: Settings,
) -> Result<ExitCode> {
    let mut bench = Bench::start(arguments.sample);
    let context = Context::builder().settings(plain(settings)).bootstrap(bootstrap.as_mut()).build()?;
    let (world, end) = (context.world(), arguments.time.as_secs_f64());
    let survey = Survey::run(&mut bench, &context, world.size(), &arguments.scope(), Purpose::Check, end)?;
    if world.rank() == 0 {
        let profile = context.profile().map(|profile| format!("with profile {}", profile.file().display()));
        report::check(&survey, profile.as_deref().unwrap_or("without a profile"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn tune(
    mut bootstrap: Box<dyn Bootstrap>,
    arguments: &Arguments,
    mut settings: Settings,
) -> Result<ExitCode> {
    let mut bench = Bench::start(arguments.sample);
    let is_first = bootstrap.rank().0 == 0;
    let Some(profile) = share_profile(bootstrap.as_mut(), arguments, &settings)? else {
        return Ok(ExitCode::FAILURE);
    };
    // Rules are for the calls that demand nothing.
    settings.reproducible = false;
    let builder = Context::builder().settings(plain(settings.clone())).profile(Profile::default());
    let context = builder.bootstrap(bootstrap.as_mut()).build()?;
    let (surveys, revisions) = measure(&mut Job { bootstrap, context }, &mut bench, arguments, profile)?;
    if !is_first {
        return Ok(ExitCode::SUCCESS);
    }
    let has_results = revisions.iter().any(|revision| !revision.parameters.is_empty())
        || surveys.iter().any(|survey| survey.measured().next().is_some());
    let has_cells = surveys.iter().any(|survey| !survey.findings.is_empty());
    ensure!(
        has_results,
        if has_cells {
            "nothing was measured in time; raise --time"
        } else {
            "no call has a choice of routes"
        }
    );
    // The results are shown even if they cannot be saved, and saved even if they cannot be shown.
    let store = arguments.store(&settings)?;
    let saved = store.save(&revisions);
    let shown = surveys.iter().try_for_each(|survey| report::gains(survey, &revisions));
    saved?;
    shown?;
    let users = match &settings.profile {
        ProfileSource::Auto if store.is_default() => "Later jobs load it.",
        ProfileSource::File(file) if *file == store.file => "Later jobs load it.",
        _ if store.is_default() => "Jobs load it if UNISONO_PROFILE is unset.",
        _ => "Jobs load it if UNISONO_PROFILE names it.",
    };
    print(format_args!("Wrote {} after {:.0?}. {users}", store.file.display(), bench.elapsed()))?;
    Ok(ExitCode::SUCCESS)
}

/// Rank 0's file as it is now. Nothing, if a rank has reported why it cannot be used.
fn share_profile(
    job: &mut dyn Bootstrap,
    arguments: &Arguments,
    settings: &Settings,
) -> Result<Option<Profile>> {
    let own = (job.rank().0 == 0).then(|| arguments.store(settings)?.open()).transpose();
    let Some(own) = report_once(job, own)? else { return Ok(None) };
    let own = own.map(|profile| (profile.file().display().to_string(), profile.text().to_owned()));
    let (file, text) = gather(job, &own)?.swap_remove(0).context("rank 0 sent no profile")?;
    let profile = Profile::parse(file, &text)?;
    let alike = profile.check_hardware().context("a profile is for nodes that are all alike");
    Ok(report_once(job, alike)?.map(|()| profile))
}

/// Parameters come first, since they bear on which route wins.
fn measure(
    job: &mut Job,
    bench: &mut Bench,
    arguments: &Arguments,
    mut profile: Profile,
) -> Result<(Vec<Survey>, Vec<Revision>)> {
    let (world, settings) = (job.context.world(), job.context.settings());
    let (scope, end) = (arguments.scope(), arguments.time.as_secs_f64());
    let announce = |what: &str| (world.rank() == 0).then(|| note(format_args!("measuring {what}")));
    let (mut surveys, mut revisions) = (Vec::new(), Vec::new());

    // These settings would overrule every value that is tried.
    let is_free = bench.agree(&world, f64::from(u8::from(settings.decides_single_copy())))? == 0.0;
    if is_free && arguments.collectives.is_empty() && world.shape().nodes == 1 {
        announce("the parameters");
        let revision = parameters::tune(job, bench, &profile, &scope, PARAMETERS_SHARE * end)?;
        profile = profile.revised(&revision)?;
        revisions.push(revision);
    }

    let sizes = [vec![world.size()], job.smaller_teams()?].concat();
    for (done, &ranks) in sizes.iter().enumerate() {
        if done > 0 && bench.now >= end {
            break;
        }
        let share =
            if done == 0 && sizes.len() > 1 { WORLD_SHARE } else { 1.0 / (sizes.len() - done) as f64 };
        announce(&format!("the routes of {ranks} ranks"));
        let shape = world.subteam(neighbours(&world, ranks))?.shape();
        let calls = scope.kinds.iter().map(|&kind| (kind, Sizes::default())).collect();
        let cleared = Revision { calls, ..Revision::empty(shape) };
        let context = job.connect(profile.revised(&cleared)?)?;
        let until = bench.now + share * (end - bench.now);
        let survey = Survey::run(bench, &context, ranks, &scope, Purpose::Rules, until)?;
        revisions.push(survey.revision()?);
        surveys.push(survey);
    }
    Ok((surveys, revisions))
}
