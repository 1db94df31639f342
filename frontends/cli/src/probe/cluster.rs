//! The nodes of a job, compared, and the links between them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use unisono::{Bootstrap, Context, Offload, Tender};

use super::compare::{self, Difference, Facts};
use super::links::{self, Speed};
use super::node::{self, Node, Outcome};
use super::rounds::rounds;
use super::verdict::{self, Link, Suspect};
use crate::exchange::gather;
use crate::output::counted;
use crate::traffic;

/// What a rank says of its node.
#[derive(Serialize, Deserialize)]
pub struct Card {
    name: String,
    facts: Facts,
}

pub fn introduce(job: &mut dyn Bootstrap, node: &Node) -> Result<Vec<Card>> {
    gather(job, &Card { name: node::name(), facts: node.facts() })
}

#[derive(Serialize)]
pub struct Cluster {
    pub ranks: u32,
    pub nodes: u32,
    pub network: Option<&'static str>,
    /// Why the ranks could not connect, and so no link was measured.
    pub error: Option<String>,
    pub groups: Vec<Vec<String>>,
    pub differences: Vec<Difference>,
    pub links: Vec<Link>,
    pub suspects: Vec<Suspect>,
    /// The outcome of each one's test, if the job has several nodes and all links work.
    pub offloads: BTreeMap<&'static str, Outcome>,
}

/// The first rank of a node, which speaks for it.
struct Leader {
    rank: usize,
    name: String,
}

impl Cluster {
    /// Every rank calls it. `begin` is told of each round.
    pub fn examine(
        job: &mut dyn Bootstrap,
        cards: &[Card],
        context: Result<&Context, &unisono::Error>,
        begin: &dyn Fn(&str),
    ) -> Result<Self> {
        let leaders = leaders(cards, context.ok());
        let mut links = Vec::new();
        if let Ok(context) = context {
            for (number, pairs) in (1..).zip(rounds(leaders.len())) {
                begin(&format!("round {number} of the links"));
                let pairs: Vec<_> = pairs.iter().map(|pair| pair.map(|node| &leaders[node])).collect();
                links.extend(measure_round(job, context, &pairs)?);
            }
        }
        let is_sound = !links.is_empty() && links.iter().all(|link| link.error.is_none());
        let test = |context: &Context, offload: Offload| {
            begin(&format!("testing {offload}"));
            (
                offload.into(),
                context.world().test_offload(offload).map(|found| describe(offload, &found)).into(),
            )
        };
        let tested = context.ok().filter(|_| is_sound).into_iter();
        let offloads =
            tested.flat_map(|context| Offload::ALL.iter().map(|&offload| test(context, offload))).collect();
        links.sort_by(|one, other| one.nodes.cmp(&other.nodes));
        let nodes: Vec<_> =
            leaders.into_iter().map(|Leader { rank, name }| (name, &cards[rank].facts)).collect();
        Ok(Self {
            ranks: job.size(),
            nodes: nodes.len() as u32,
            network: context
                .ok()
                .and_then(|context| traffic::network(&context.stats()))
                .map(|(_, name)| name),
            error: context.err().map(ToString::to_string),
            groups: compare::groups(&nodes),
            differences: compare::differences(&nodes),
            suspects: verdict::judge(&mut links),
            links,
            offloads,
        })
    }

    /// Why a job could not rely on these nodes. A difference, a slow link or a missing offload is no failure.
    pub fn failure(&self) -> Option<String> {
        let failed = self.links.iter().filter(|link| link.error.is_some()).count() as u32;
        match self.error {
            Some(_) => Some("the ranks could not connect".to_owned()),
            None => (failed > 0).then(|| format!("{} failed", counted(failed, "link"))),
        }
    }
}

fn describe(offload: Offload, found: &Tender) -> String {
    match offload {
        Offload::Aggregate => format!(
            "it passed its test, with up to {} children and {:.1} Gbit/s for an aggregator",
            found.fan_in,
            8.0 * found.combiner_bytes_per_ns
        ),
        _ => "it passed its test".to_owned(),
    }
}

/// A context knows which ranks share memory. Without one, those of one name are taken for a node.
fn leaders(cards: &[Card], context: Option<&Context>) -> Vec<Leader> {
    let nodes = context.map(Context::nodes);
    let mut by_name = BTreeMap::<&str, Vec<usize>>::new();
    for (rank, card) in cards.iter().enumerate() {
        let namesakes = by_name.entry(&card.name).or_default();
        if nodes.as_ref().map_or(namesakes.is_empty(), |nodes| nodes[rank] as usize == rank) {
            namesakes.push(rank);
        }
    }
    let mut leaders = Vec::new();
    for (name, ranks) in by_name {
        let name = |rank| if ranks.len() == 1 { name.to_owned() } else { format!("{name} (rank {rank})") };
        leaders.extend(ranks.iter().map(|&rank| Leader { rank, name: name(rank) }));
    }
    leaders.sort_by_key(|leader| leader.rank);
    leaders
}

/// The results go through the launcher, which works when a link does not, and which also ends the round.
fn measure_round(job: &mut dyn Bootstrap, context: &Context, pairs: &[[&Leader; 2]]) -> Result<Vec<Link>> {
    let me = job.rank().index();
    let mut both_ways = pairs.iter().flat_map(|&[low, high]| [(low.rank, high.rank), (high.rank, low.rank)]);
    let measure = |(_, peer)| links::measure(context, peer as u32).map_err(|error| format!("{error:#}"));
    let mine = both_ways.find(|&(rank, _)| rank == me).map(measure);
    let mut all: Vec<Option<Result<Speed, String>>> = gather(job, &mine)?;
    let link = |pair: &[&Leader; 2]| {
        let [low, high] = pair.map(|end| all[end.rank].take().unwrap_or_else(|| Err("not tried".to_owned())));
        let outcome = low.and_then(|speed| high.map(|_| speed));
        let nodes = pair.map(|end| end.name.clone());
        Link { nodes, error: outcome.as_ref().err().cloned(), speed: outcome.ok(), slow: false }
    };
    Ok(pairs.iter().map(link).collect())
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use unisono::Settings;
    use unisono::launch::in_process;

    use super::*;

    fn connect(job: &mut dyn Bootstrap) -> Context {
        let (timeout, transports) = (Some(Duration::from_millis(200)), Some(vec!["tcp".to_owned()]));
        let mut settings = Settings::default();
        (settings.timeout, settings.transports) = (timeout, transports);
        Context::builder().settings(settings).bootstrap(job).build().unwrap()
    }

    #[test]
    fn a_link_whose_peer_never_answers_fails_the_probe() {
        let [mut first, mut silent] = in_process(2).unwrap().try_into().unwrap();
        let silent = thread::spawn(move || {
            let _context = connect(&mut silent);
            gather(&mut silent, &None::<Result<Speed, String>>).unwrap();
        });
        let cards = ["a", "b"].map(|name| Card { name: name.to_owned(), facts: Facts::new() });
        let context = connect(&mut first);
        let cluster = Cluster::examine(&mut first, &cards, Ok(&context), &|_| ()).unwrap();
        silent.join().unwrap();
        assert!(cluster.links[0].error.as_ref().unwrap().contains("timed out"));
        assert_eq!(cluster.failure().unwrap(), "1 link failed");
    }
}
