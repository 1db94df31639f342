//! Trace files, which have their name only once they are whole.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use unisono_core::{Error, Result};

const HEAD: &str = concat!(
    r#"{"otherData":{"format":1,"unisono":""#,
    env!("CARGO_PKG_VERSION"),
    r#""},"displayTimeUnit":"ns","traceEvents":["#
);
/// How the line of an event begins.
const EVENT: &str = r#"{"ph":"#;

/// The names that this process's contexts have taken.
static TAKEN: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A trace that is being written.
pub struct TraceFile {
    pub path: PathBuf,
    writer: BufWriter<File>,
    is_empty: bool,
    /// The first error, after which nothing is written.
    state: io::Result<()>,
}

impl TraceFile {
    /// Takes that name. If another context or a running job has it, it takes `NAME.2.json`, and so on.
    pub fn claim(wanted: &Path) -> Result<Self> {
        // A link leads to the new trace, and is not replaced by it.
        let wanted = fs::canonicalize(wanted).unwrap_or_else(|_| wanted.to_owned());
        if wanted.as_os_str().as_encoded_bytes().ends_with(b"/") || wanted.exists() && !wanted.is_file() {
            return Err(unwritable(&wanted, "it is a folder or a device"));
        }
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut path, mut number) = (wanted.clone(), 1);
        loop {
            if !taken.contains(&path) {
                let file = Self::create(path)?;
                // A file system without locks does not keep jobs apart, but serves.
                if !matches!(file.writer.get_ref().try_lock(), Err(TryLockError::WouldBlock)) {
                    taken.insert(file.path.clone());
                    return Ok(file);
                }
            }
            number += 1;
            path = beside(&wanted, &number.to_string());
        }
    }

    pub fn create(path: PathBuf) -> Result<Self> {
        // Until it is locked, it may be another job's.
        let file = File::options().write(true).create(true).truncate(false).open(draft(&path));
        let writer = BufWriter::new(file.map_err(|cause| unwritable(&path, cause))?);
        Ok(Self { path, writer, is_empty: true, state: Ok(()) })
    }

    /// Adds the events among those lines.
    pub fn add(&mut self, lines: &str) {
        for event in lines.lines().filter(|line| line.starts_with(EVENT)) {
            if self.state.is_ok() {
                self.state = self.write(event.trim_end_matches(','));
            }
        }
    }

    /// Adds those of another trace.
    pub fn merge(&mut self, part: &Path) -> io::Result<()> {
        BufReader::new(File::open(part)?).lines().try_for_each(|line| line.map(|line| self.add(&line)))
    }

    /// Gives it its name. It has at least one event.
    pub fn commit(self) -> Result<()> {
        let Self { path, mut writer, state, .. } = self;
        let outcome = state
            .and_then(|()| writer.write_all(b"\n]}\n"))
            .and_then(|()| writer.flush())
            .and_then(|()| writer.get_ref().sync_data())
            .and_then(|()| fs::rename(draft(&path), &path));
        outcome.map_err(|cause| {
            fs::remove_file(draft(&path)).ok();
            Error::system(format_args!("write the trace {}", path.display()), cause)
        })
    }

    fn write(&mut self, event: &str) -> io::Result<()> {
        if std::mem::take(&mut self.is_empty) {
            self.writer.get_ref().set_len(0)?;
            return write!(self.writer, "{HEAD}\n{event}");
        }
        write!(self.writer, ",\n{event}")
    }
}

/// Such as `trace.rank3.json` for `trace.json`.
pub fn beside(path: &Path, label: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for piece in [label.as_ref()].into_iter().chain(path.extension()) {
        name.extend([".".as_ref(), piece]);
    }
    path.with_file_name(name)
}

/// Gives the file, if there is one, the name `FILE.old`.
pub fn set_aside(path: &Path) {
    fs::rename(path, with_ending(path, ".old")).ok();
}

fn draft(path: &Path) -> PathBuf {
    with_ending(path, ".unfinished")
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::invalid(format_args!("UNISONO_TRACE: cannot write {}: {cause}", path.display()))
}
