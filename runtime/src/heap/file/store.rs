//! One member's file. Both of its pointers name a whole edition at every moment, so anything else is damage.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use tempfile::TempPath;

use super::format::{Edition, Header, refusal};
use crate::heap::books::Books;

pub struct Store {
    pub path: PathBuf,
    pub file: File,
    pub header: Header,
    /// By pointer.
    pub editions: [Edition; 2],
    /// The pointer whose edition all members have.
    pub current: usize,
    /// The kernel tells of lost writes only once, so no later flush could vouch for the data.
    has_lost_writes: bool,
}

impl Store {
    fn new(path: &Path, file: File, header: Header, editions: [Edition; 2]) -> Self {
        Self { path: path.to_owned(), file, header, editions, current: 0, has_lost_writes: false }
    }

    /// The file and the books of each edition, unless there is no such file. It writes nothing.
    pub fn open(path: &Path) -> io::Result<Option<(Self, [Books; 2])>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_symlink() => {
                return Err(refusal(
                    "it is a link to a file that is missing; restore that, or remove the link",
                ));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if !file.metadata()?.is_file() {
            return Err(refusal("it is not a regular file"));
        }
        lock(&file)?;
        let header = Header::read(&file)?;
        let (first, second) = (Edition::read(&file, &header, 0)?, Edition::read(&file, &header, 1)?);
        Ok(Some((Self::new(path, file, header, [first.0, second.0]), [first.1, second.1])))
    }

    /// Makes the file of an empty heap, under another name until it is [installed](Store::install).
    pub fn draft(path: &Path, header: Header) -> io::Result<(Self, TempPath)> {
        let (file, name) =
            tempfile::Builder::new().prefix(".unisono-").tempfile_in(folder_of(path))?.into_parts();
        lock(&file)?;
        let books = Edition::encode(0, &Books::new(header.capacity));
        reserve(&file, header.end() + books.len() as u64)?;
        header.write(&file)?;
        let edition = Edition::write(&file, header.end(), 0, &books)?;
        edition.publish(&file, 0).and_then(|()| edition.publish(&file, 1))?;
        file.sync_all()?;
        Ok((Self::new(path, file, header, [edition.clone(), edition]), name))
    }

    /// Gives a draft its name, unless another file has taken that. The result takes the name away again, unless it
    /// is kept.
    pub fn install(&self, draft: TempPath) -> io::Result<TempPath> {
        draft.persist_noclobber(&self.path)?;
        let name = TempPath::try_from_path(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all().map(|()| name)
    }

    /// Gives blocks to the holes that a copy of the file may have, and syncs a pointer that a killed job has turned.
    pub fn settle(&mut self) -> io::Result<()> {
        reserve(&self.file, self.header.end()).and_then(|()| self.sync())
    }

    /// Makes the data durable, and these books, to which nothing points yet.
    pub fn stage(&mut self, books: &Books) -> io::Result<Edition> {
        if self.has_lost_writes {
            return Err(io::Error::other("its disk has failed an earlier flush, and may have lost data"));
        }
        let number = self.editions[self.current].number + 1;
        let bytes = Edition::encode(number, books);
        let (len, taken) = (bytes.len() as u64, self.editions.each_ref().map(|edition| &edition.place));
        let is_clear =
            |&start: &u64| taken.iter().all(|place| place.end <= start || start + len <= place.start);
        let start = [self.header.end(), taken[0].end, taken[1].end].into_iter().filter(is_clear).min();
        let start = start.expect("there is room after the last edition");
        check_file_size(start + len)?;
        let edition = Edition::write(&self.file, start, number, &bytes)?;
        // This also writes the pages that any process has changed through a mapping.
        self.sync().map(|()| edition)
    }

    /// Puts a staged edition in place of the one that is not current.
    pub fn publish(&mut self, edition: Edition) -> io::Result<()> {
        let spare = 1 - self.current;
        edition.publish(&self.file, spare)?;
        self.editions[spare] = edition;
        self.sync()
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data().inspect_err(|_| self.has_lost_writes = true)
    }

    /// Notes that all members have saved the same edition.
    pub fn commit(&mut self) {
        self.current = 1 - self.current;
    }

    /// Lets another heap open the file, though peers and forked children may still map it.
    pub fn unlock(self) {
        self.file.unlock().ok();
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The lock lasts until it is released, or no process has the file open or mapped.
fn lock(file: &File) -> io::Result<()> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::other("it is in use, by another job or another heap of this one")
        }
        TryLockError::Error(cause) => io::Error::other(format!("it cannot be locked: {cause}")),
    })
}

/// A store to a page that has no block, on a full disk, would raise SIGBUS.
fn reserve(file: &File, len: u64) -> io::Result<()> {
    check_file_size(len)?;
    // Some file systems would fill the disk before they refused. One that tells no size has no blocks.
    let (disk, missing) = (rustix::fs::fstatvfs(file)?, len.saturating_sub(file.metadata()?.blocks() * 512));
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if disk.f_blocks > 0 && missing > free {
        return Err(io::Error::other(format!("it needs {missing} bytes of its disk, and {free} are free")));
    }
    loop {
        // SAFETY: it takes no pointer. Unlike the system call, it serves file systems that cannot preallocate.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Fails unless a file may have so many bytes. A write past the limit raises a signal that kills the process.
pub fn check_file_size(len: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < len => Err(io::Error::other(format!(
            "that takes a file of {len} bytes, and the size limit is {limit}; raise it with `ulimit -f unlimited`"
        ))),
        _ => Ok(()),
    }
}
