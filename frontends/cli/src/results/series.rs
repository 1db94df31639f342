//! Sorts results by case and size, and merges those that were measured more than once.

use std::collections::{BTreeMap, HashMap};
use std::iter;

use super::{Document, Row, Trait, label, noise};

/// One case at all its sizes.
pub struct Series<'a> {
    pub collective: &'a str,
    /// The job's, and then the [row's](Row::traits).
    pub traits: Vec<Trait>,
    pub cells: BTreeMap<u64, Cell<'a>>,
}

/// Every measurement of a case at one size, the fastest first.
#[derive(Default)]
pub struct Cell<'a>(Vec<&'a Row>);

impl<'a> Series<'a> {
    /// In the order in which they were first measured.
    pub fn of(documents: &'a [Document]) -> Vec<Self> {
        let (mut all, mut places) = (Vec::new(), HashMap::new());
        for Document { run, results, .. } in documents {
            let job = Trait::new(run.job(), documents.iter().all(|other| other.run.job() == run.job()));
            for row in results {
                let traits = iter::once(job.clone()).chain(row.traits()).collect();
                let series = Self { collective: &row.collective, traits, cells: BTreeMap::new() };
                let place = *places.entry(series.identity()).or_insert_with(|| {
                    all.push(series);
                    all.len() - 1
                });
                let Cell(rows) = all[place].cells.entry(row.bytes).or_default();
                rows.insert(rows.partition_point(|other| other.median_us < row.median_us), row);
            }
        }
        all
    }

    /// Equal for the same case in any file.
    pub fn identity(&self) -> Vec<String> {
        iter::once(self.collective.to_owned()).chain(self.traits.iter().map(|it| it.words.clone())).collect()
    }

    pub fn label(&self) -> String {
        label(self.collective, &self.traits)
    }
}

impl<'a> Cell<'a> {
    pub fn passes(&self) -> usize {
        self.0.len()
    }

    /// The measurement whose time is the median, which stands for all.
    pub fn row(&self) -> &'a Row {
        self.0[(self.passes() - 1) / 2]
    }

    /// By what fraction its time is uncertain. That is the [spread](noise::spread) within a pass or between the
    /// passes, whichever is wider, and it narrows with their number.
    pub fn noise(&self) -> f64 {
        let within = noise::median(self.0.iter().filter_map(|row| row.noise_percent)).unwrap_or(0.0) / 100.0;
        let between = noise::spread(self.0.iter().map(|row| row.median_us));
        within.max(between) / (self.passes() as f64).sqrt()
    }
}
