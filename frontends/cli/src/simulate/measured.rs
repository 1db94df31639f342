//! Takes from the results of `unisono perf` those that the model describes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unisono::Scalar;
use unisono::text::show_bytes;
use unisono_simulate::Measurement;

use crate::output::plain;
use crate::results::{self, Document, Row, Run};

pub struct Measured {
    pub run: Run,
    pub row: Row,
    pub measurement: Measurement,
}

impl Measured {
    fn new(run: &Run, row: &Row) -> Result<Self> {
        let scalar = row.r#type.as_deref().map_or(Ok(Scalar::U8), str::parse)?;
        let call = (row.collective.parse()?, scalar, row.route.as_deref().context("it has no route")?);
        let measurement = Measurement::new(call, (run.ranks, run.nodes), row.bytes, row.median_us * 1e3)?;
        Ok(Self { run: run.clone(), row: row.clone(), measurement })
    }
}

/// Each file holds at least one such result.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Measured>> {
    paths
        .iter()
        .map(|path| read_file(path))
        .collect::<Result<Vec<_>>>()
        .map(|all| all.into_iter().flatten().collect())
}

fn read_file(path: &Path) -> Result<Vec<Measured>> {
    let mut all = Vec::new();
    for Document { run, results, .. } in results::read(path)? {
        for row in results.iter().filter(|row| row.is_plain()) {
            let place = || format!("{path:?}: {} at {}", plain(&row.label()), show_bytes(row.bytes));
            all.push(Measured::new(&run, row).with_context(place)?);
        }
    }
    ensure!(
        !all.is_empty(),
        "{path:?} has no result that the model describes; measure host memory, without --team, --mode, --data or --offset"
    );
    Ok(all)
}
