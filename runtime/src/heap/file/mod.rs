//! A heap in files, one for each member, that a later job opens again.

mod format;
mod mapping;
mod store;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Error, ErrorKind, Result};
use unisono_net::Reach;

use self::format::{Checksum, Header, refusal};
use self::mapping::FileMapping;
pub use self::store::{Store, check_file_size};
use super::books::Books;
use super::descriptors;
use crate::onesided::Parts;
use crate::{Team, Threading};

/// What a member has found. It is all zeros if there is no file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    capacity: u64,
    identity: [u8; 16],
    /// An edition's checksum covers its number, and tells two attempts at one flush apart.
    editions: [Checksum; 2],
}

impl Card {
    fn has_file(&self) -> bool {
        self.capacity != 0
    }

    /// Both pointers of a new file name one edition.
    fn was_flushed(&self) -> bool {
        self.editions[0] != self.editions[1]
    }
}

/// Opens this member's file, or makes it with that capacity and identity if no member has one. All members call it.
///
/// A kill may have left only some files made. No flush can have returned then, so the rest are made to match.
pub fn open<M: Threading>(
    team: &Team<M>,
    pattern: &Path,
    capacity: Option<u64>,
    identity: [u8; 16],
) -> Result<(Store, Books)> {
    let (path, members, rank) = (path_of(pattern, team.rank()), team.size(), team.rank());
    let explain = |cause| explain("open", &path, cause);
    let found = require_file_name(pattern).and_then(|()| Store::open(&path)).and_then(|found| {
        match found.as_ref().map(|(store, _)| &store.header) {
            Some(header) if header.members != members => Err(refusal(format!(
                "it was made by a team of {}, and this team has {members}",
                header.members
            ))),
            Some(header) if header.rank != rank => {
                Err(refusal(format!("it is the file of rank {}, and this is rank {rank}", header.rank)))
            }
            _ => Ok(found),
        }
    });
    let found = team.agree(found.map_err(explain))?;
    let cards = team.gather_cards(found.as_ref().map_or(Card::zeroed(), |(store, _)| Card {
        capacity: store.header.capacity,
        identity: store.header.identity,
        editions: store.editions.each_ref().map(|edition| edition.checksum),
    }))?;
    let first = cards.iter().position(Card::has_file);
    let reopened = match (found, first) {
        (Some((store, books)), Some(first)) => reopen(store, books, &cards, first, capacity).map(Some),
        (_, Some(first)) if capacity.is_none() || cards.iter().any(Card::was_flushed) => {
            Err(refusal(format!(
                "it is missing, and the file of rank {first} is not; restore it, or remove the others to start anew"
            )))
        }
        _ if capacity.is_none() => Err(refusal("there is no such file, and no size was given to make one")),
        _ => Ok(None),
    };
    let mut reopened = team.agree(reopened.map_err(explain))?;
    let (identity, capacity) = first
        .map_or((identity, capacity.unwrap_or(0)), |first| (cards[first].identity, cards[first].capacity));
    let made =
        create(team, &path, reopened.is_none().then_some(Header { members, rank, identity, capacity }))?;
    team.agree(reopened.as_mut().map_or(Ok(()), |(store, _)| store.settle()).map_err(explain))?;
    Ok(reopened.or(made).expect("a file that was missing has been made"))
}

/// Takes the latest edition that all have. A kill may have left some members one flush ahead of the others.
fn reopen(
    mut store: Store,
    [books, other_books]: [Books; 2],
    cards: &[Card],
    first: usize,
    capacity: Option<u64>,
) -> io::Result<(Store, Books)> {
    let Header { identity, capacity: has, .. } = store.header;
    if (identity, has) != (cards[first].identity, cards[first].capacity) {
        return Err(refusal(format!("it belongs to another heap than the file of rank {first}")));
    }
    if let Some(wanted) = capacity.filter(|&wanted| wanted > has) {
        return Err(refusal(format!("it holds {has} bytes, and cannot grow to {wanted}; pass a size of 0")));
    }
    // A member whose file is missing or foreign says so itself.
    let kin = || cards.iter().filter(|card| card.identity == identity);
    let is_common =
        |&pointer: &usize| kin().all(|card| card.editions.contains(&store.editions[pointer].checksum));
    let latest = (0..2).filter(is_common).max_by_key(|&pointer| store.editions[pointer].number);
    store.current = latest.ok_or_else(|| {
        let number = store.editions[0].number.max(store.editions[1].number);
        refusal(format!(
            "it is as of flush {number}, which does not fit the other files; restore all from one copy"
        ))
    })?;
    let books = if store.current == 0 { books } else { other_books };
    Ok((store, books))
}

/// Makes the files of the members that pass a header. None has its name before all are whole, and none keeps it
/// unless all have theirs.
fn create<M: Threading>(
    team: &Team<M>,
    path: &Path,
    header: Option<Header>,
) -> Result<Option<(Store, Books)>> {
    let explain = |cause| explain("make", path, cause);
    let drafted = team.agree(header.map(|header| Store::draft(path, header)).transpose().map_err(explain))?;
    let installed = drafted.map(|(store, draft)| store.install(draft).map(|name| (store, name)));
    Ok(team.agree(installed.transpose().map_err(explain))?.map(|(store, mut name)| {
        name.disable_cleanup(true);
        let books = Books::new(store.header.capacity);
        (store, books)
    }))
}

/// Maps the files of this node. All members call it.
pub fn parts<M: Threading>(team: &Team<M>, store: &Store) -> Result<Parts> {
    let (file, len) = (store.file.as_fd(), store.header.capacity as usize);
    let own = FileMapping::new(file, len, len.next_power_of_two());
    let own = team.agree(own.map_err(|cause| explain("map", &store.path, cause)))?;
    let mappings = descriptors::exchange(team, file, |file| {
        FileMapping::new(file, len, 1)
            .map_err(|cause| Error::system("map the heap file of another rank", cause))
    })?;
    let near = mappings.iter().map(|(member, mapping)| (*member, mapping.data().cast())).collect();
    // A NIC's writes would not mark the pages as dirty, and a flush would miss them.
    Ok(Parts { own: own.data(), reach: Reach::Cpu, near, keep: Box::new((own, mappings)) })
}

/// Makes the data and the books durable. All members call it.
pub fn save<M: Threading>(team: &Team<M>, store: &mut Store, books: &Books) -> Result<()> {
    let path = store.path.clone();
    let explain = |cause| explain("flush", &path, cause);
    // A file that points to a flush so vouches for the data of all, and for their pointers to the flush before.
    let edition = team.agree(store.stage(books).map_err(explain))?;
    team.agree(store.publish(edition).map_err(explain)).map(|()| store.commit())
}

fn explain(action: &str, path: &Path, cause: io::Error) -> Error {
    let kind = if cause.kind() == io::ErrorKind::InvalidData {
        ErrorKind::InvalidArgument
    } else {
        ErrorKind::System
    };
    Error::new(kind, format_args!("cannot {action} the heap file {}: {cause}", path.display()))
}

/// A rank's number would make a hidden file's name of a folder's.
fn require_file_name(pattern: &Path) -> io::Result<()> {
    match pattern.as_os_str().as_bytes() {
        [] | [.., b'/'] => Err(refusal(format!("the path \"{}\" names no file", pattern.display()))),
        _ => Ok(()),
    }
}

fn path_of(pattern: &Path, rank: u32) -> PathBuf {
    let (pattern, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    let mut rest = pattern;
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%r") {
        path.extend([&rest[..at], rank.to_string().as_bytes()].concat());
        rest = &rest[at + 2..];
    }
    path.extend(rest);
    if rest.len() == pattern.len() {
        path.extend(format!(".{rank}").bytes());
    }
    OsString::from_vec(path).into()
}
