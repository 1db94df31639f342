//! Decides what a sweep measures, and refuses what cannot work, before anything is allocated.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::HumanDuration;
use unisono::text::{self, show_bytes};
use unisono::{Context, Explanation, Kind, Network, Question, Settings, cuda};
use unisono_algorithms::Algorithm;

use super::arguments::{Arguments, distinct};
use super::case::{AUTO, Case, Manner, Subject, gpu_route, library_name};
use super::gpus::Gpus;
use super::manner::{Data, Mode};
use super::placement::Placement;
use super::room;
use super::teams::Grouping;
use crate::explain::{ask, question};
use crate::memory::Memory;
use crate::output::{self, counted, table};
use crate::results::Skipped;
use crate::sizes::{Size, Sweep};
use crate::traffic;

/// An hour and a half at the default time. More is taken for a slip of the hand.
const MOST_RESULTS: usize = 50_000;

/// What a plan depends on, of the job.
pub struct Shape {
    node_of: Vec<u32>,
    /// The ranks that draw on this host's memory, whichever node they are taken for.
    ranks_here: u32,
    /// With its name.
    pub network: Option<(Network, &'static str)>,
}

impl Shape {
    pub fn of(context: &Context, &Placement { ranks_here, .. }: &Placement) -> Self {
        Self { node_of: context.nodes(), ranks_here, network: traffic::network(&context.stats()) }
    }

    /// Of ranks that are yet to start here. Without shared memory each will be a node.
    pub fn of_local_ranks(settings: &Settings, ranks: u32) -> Self {
        let is_shm = |name: &String| text::choose("transport", name, [("shm", ())]).is_ok();
        let may_share = settings.transports.as_ref().is_none_or(|all| all.iter().any(is_shm));
        let node_of = (0..ranks).map(|rank| if may_share { 0 } else { rank }).collect();
        Self { node_of, ranks_here: ranks, network: None }
    }

    pub fn nodes(&self) -> u32 {
        BTreeSet::from_iter(&self.node_of).len() as u32
    }
}

pub struct Plan {
    pub shape: Shape,
    pub gpus: Gpus,
    /// The members of each team, for each shape that fits the job.
    pub teams: HashMap<Grouping, Vec<Vec<u32>>>,
    /// Each with the sizes at which it can be served.
    pub cases: Vec<(Case, Vec<Size>)>,
    pub skipped: Vec<Skipped>,
    /// How many results all passes have.
    pub results: usize,
}

impl Plan {
    pub fn new(arguments: &Arguments, settings: &Settings, shape: Shape, gpus: Gpus) -> Result<Self> {
        let subjects = subjects(arguments)?;
        let [without_data, with_data] =
            [false, true].map(|moves_data| manners(arguments, settings, moves_data));
        let manners = [without_data?, with_data?];
        let manners = |subject: &Subject| &manners[usize::from(subject.kind.moves_data())];
        // Asking the selector takes a while, so what is too much even without `--route all` is refused first.
        let least = |subject: &Subject| {
            let sizes = if subject.kind.moves_data() { arguments.sizes.count() } else { 1 };
            manners(subject).len()
                * distinct(&arguments.route).len().max(1)
                * sizes
                * arguments.repeat as usize
        };
        check_count(subjects.iter().map(least).fold(0, usize::saturating_add))?;

        let mut plan =
            Self { shape, gpus, teams: HashMap::new(), cases: vec![], skipped: vec![], results: 0 };
        for subject in subjects {
            for (route, sizes) in plan.find_routes(arguments, settings, subject)? {
                for &manner in manners(&subject) {
                    plan.add(arguments, Case { subject, route: route.clone(), manner }, &sizes)?;
                }
            }
        }
        ensure!(!plan.cases.is_empty(), "{}", plan.skipped[0].reason);
        plan.check_room().map(|()| plan)
    }

    fn add(&mut self, arguments: &Arguments, case: Case, sizes: &[Size]) -> Result<()> {
        if arguments.overlap && case.manner.mode == Mode::Blocking {
            self.skip(&case, "a blocking call overlaps with nothing; leave out --overlap or --mode blocking");
        } else if case.manner.data == Data::Fresh && case.subject.memory == Memory::Cuda {
            self.skip(
                &case,
                "--data fresh is for buffers that the processor writes, and not for --memory cuda",
            );
        } else {
            self.results += sizes.len() * arguments.repeat as usize;
            self.cases.push((case, sizes.to_vec()));
        }
        check_count(self.results)
    }

    fn skip(&mut self, case: &Case, reason: impl ToString) {
        let skipped = Skipped::new(&case.row(), reason.to_string());
        if self.skipped.last() != Some(&skipped) {
            self.skipped.push(skipped);
        }
    }

    /// The routes that were asked for, each with the sizes that it serves. The rest are skipped.
    fn find_routes(
        &mut self,
        arguments: &Arguments,
        settings: &Settings,
        subject: Subject,
    ) -> Result<Vec<(Option<String>, Vec<Size>)>> {
        let on = |route| Case { subject, route, manner: Manner::default() };
        let sweep = Sweep { sizes: arguments.sizes.clone(), scalar: subject.scalar };
        let defined = if subject.kind.reduces() { sweep.check_op(subject.op) } else { Ok(()) };
        let sizes = match defined.and_then(|()| self.deal(subject.team)) {
            Ok(ranks) => sweep.sizes(subject.kind, ranks),
            Err(reason) => {
                self.skip(&on(None), reason);
                return Ok(Vec::new());
            }
        };
        let mut routes = if arguments.route.is_empty() { vec![(None, sizes.clone())] } else { Vec::new() };
        for name in &arguments.route {
            match name.as_str() {
                "all" => routes.extend(self.offers(settings, subject, &sizes)),
                _ => routes.push((Some(name.clone()), sizes.clone())),
            }
        }
        let (mut served, mut seen) = (Vec::new(), BTreeSet::new());
        for (route, sizes) in routes.into_iter().filter(|(route, _)| seen.insert(route.clone())) {
            let (case, mut kept) = (on(route), Vec::new());
            for size in sizes {
                match self.refusal(settings, &case, size)? {
                    Some(reason) => self.skip(&case, reason),
                    None => kept.push(size),
                }
            }
            served.extend((!kept.is_empty()).then_some((case.route, kept)));
        }
        Ok(served)
    }

    /// Returns the size of the teams.
    fn deal(&mut self, shape: Grouping) -> Result<u32> {
        if !self.teams.contains_key(&shape) {
            self.teams.insert(shape, shape.teams(&self.shape.node_of)?);
        }
        Ok(self.team_ranks(shape))
    }

    pub fn team_ranks(&self, shape: Grouping) -> u32 {
        self.teams[&shape][0].len() as u32
    }

    /// The selector's choice, and then every route that it could take, with the sizes at which it could.
    fn offers(
        &self,
        settings: &Settings,
        subject: Subject,
        sizes: &[Size],
    ) -> Vec<(Option<String>, Vec<Size>)> {
        let mut routes = vec![(Some(AUTO.to_owned()), sizes.to_vec())];
        for &size in sizes {
            let offers = self.ask(settings, subject, size).swap_remove(0).offers;
            for name in offers.into_iter().filter_map(|offer| offer.cost.is_ok().then_some(Some(offer.route)))
            {
                match routes.iter_mut().find(|(known, _)| *known == name) {
                    Some((_, sizes)) => sizes.push(size),
                    None => routes.push((name, vec![size])),
                }
            }
        }
        routes
    }

    /// Why the case cannot be served at this size. It fails if there is no such route at all.
    fn refusal(&self, settings: &Settings, case: &Case, size: Size) -> Result<Option<String>> {
        let Subject { kind, memory, .. } = case.subject;
        match case.forced_route().and_then(gpu_route) {
            // The library would pass over it, and the results would be those of another route.
            Some(route) if memory != Memory::Cuda => {
                return Ok(Some(format!("--route {route} is for GPU memory; add --memory cuda")));
            }
            Some(route) if !kind.moves_data() => {
                return Ok(Some(format!("{kind} has no buffers for {route} to move")));
            }
            _ => {}
        }
        let mut settings = settings.clone();
        settings.routes.extend(case.route.as_deref().map(|route| (None, library_name(route).to_owned())));
        let exists = |name: &str| cuda::route(name).is_some() || name.parse::<Algorithm>().is_ok();
        match self.ask(&settings, case.subject, size).into_iter().find_map(|answer| answer.chosen.err()) {
            Some(error) if !settings.route_for(kind).is_none_or(exists) => bail!(error),
            error => Ok(error.map(|error| error.to_string())),
        }
    }

    /// The selector's answer for each number of nodes that a team spans.
    fn ask(&self, settings: &Settings, subject: Subject, size: Size) -> Vec<Explanation> {
        let Subject { kind, scalar, op, memory, team } = subject;
        let memory = if kind.moves_data() { memory } else { Memory::Host };
        let network = self.shape.network.unwrap_or_default().0;
        let is_shared = self.gpus.shares().any(|(_, ranks)| ranks.len() > 1);
        let gpus = self.gpus.count().filter(|_| is_shared).map(|gpus| gpus / self.shape.nodes());
        let span = |members: &Vec<u32>| {
            BTreeSet::from_iter(members.iter().map(|&rank| self.shape.node_of[rank as usize])).len() as u32
        };
        let answer = |nodes| {
            let call = Question { nodes, network, ..question(kind, self.team_ranks(team), scalar, size) };
            ask(settings, memory, &cuda::Question { call, reduction: Some((scalar, op)), gpus })
        };
        BTreeSet::from_iter(self.teams[&team].iter().map(span)).into_iter().map(answer).collect()
    }

    fn check_room(&self) -> Result<()> {
        let largest = |is_wanted: fn(Memory) -> bool| {
            let cases = self.cases.iter().filter(|(case, _)| is_wanted(case.subject.memory));
            let workloads = cases.filter_map(|(case, sizes)| {
                Some(case.workload(self.team_ranks(case.subject.team), *sizes.last()?))
            });
            workloads.max_by_key(|workload| workload.footprint())
        };
        largest(|memory| memory == Memory::Cuda).iter().try_for_each(|it| room::on_gpus(it, &self.gpus))?;
        largest(|_| true).iter().try_for_each(|it| room::on_host(it, self.shape.ranks_here, "--sizes"))
    }

    /// For `--dry-run`.
    pub fn print(&self, arguments: &Arguments) -> Result<()> {
        let cases = self.cases.iter().map(|(case, sizes)| match &sizes[..] {
            [first, .., last] => {
                let [first, last] = [first, last].map(|size| show_bytes(size.bytes));
                [case.row().label(), format!("{} sizes from {first} to {last}", sizes.len())]
            }
            _ => [case.row().label(), show_bytes(sizes[0].bytes)],
        });
        let skipped =
            self.skipped.iter().map(|case| [case.label().to_owned(), format!("skipped: {}", case.reason)]);
        let timings = self.results as u32 * if arguments.overlap { 3 } else { 1 };
        let time = HumanDuration(arguments.time.saturating_mul(timings).max(Duration::from_secs(1)));
        let (cases, results) =
            (table(cases.chain(skipped)).trim_fmt(), counted(self.results as u32, "result"));
        Ok(output::print(format_args!("{cases}\n\n{results}, which are timed for about {time}."))?)
    }
}

fn check_count(results: usize) -> Result<()> {
    ensure!(
        results <= MOST_RESULTS,
        "this sweep has {results} results or more, and the limit is {MOST_RESULTS}; shorten a list or --sizes"
    );
    Ok(())
}

/// Each of `bases` with each of `values`.
fn vary<B: Copy, V: Clone + PartialEq>(bases: Vec<B>, values: &[V], with: fn(B, V) -> B) -> Result<Vec<B>> {
    let values = distinct(values);
    check_count(bases.len() * values.len())?;
    Ok(bases.into_iter().flat_map(|base| values.iter().map(move |value| with(base, value.clone()))).collect())
}

/// A list that does not bear on a collective is not swept for it.
fn subjects(arguments: &Arguments) -> Result<Vec<Subject>> {
    let (scalars, ops, memories) = (arguments.scalars(), arguments.ops(), &arguments.memory);
    let of_kind = |kind: Kind| {
        let first =
            Subject { kind, scalar: scalars[0], op: ops[0], memory: memories[0], team: Grouping::World };
        let mut all = vec![first];
        if kind.moves_data() {
            all = vary(all, &scalars, |it, scalar| Subject { scalar, ..it })?;
            all = vary(all, memories, |it, memory| Subject { memory, ..it })?;
        }
        if kind.reduces() {
            all = vary(all, &ops, |it, op| Subject { op, ..it })?;
        }
        vary(all, &arguments.team, |it, team| Subject { team, ..it })
    };
    Ok(arguments.collectives().into_iter().map(of_kind).collect::<Result<Vec<_>>>()?.concat())
}

fn manners(arguments: &Arguments, settings: &Settings, moves_data: bool) -> Result<Vec<Manner>> {
    let mut all = vary(vec![Manner::default()], &arguments.modes(), |it, mode| Manner { mode, ..it })?;
    if moves_data {
        all = vary(all, &arguments.in_place, |it, in_place| Manner { in_place, ..it })?;
        all = vary(all, &arguments.data, |it, data| Manner { data, ..it })?;
        all = vary(all, &arguments.offset, |it, offset| Manner { offset, ..it })?;
    }
    vary(all, &arguments.progress_threads(settings), |it, progress_thread| Manner { progress_thread, ..it })
}
