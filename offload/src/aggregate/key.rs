//! What an aggregator shares with one tenant.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hkdf::Hkdf;
use sha2::Sha256;
use unisono_core::{Error, Result};

const SHORTEST: usize = 32;
const LONGEST_FILE: usize = 4096;
const RECIPE: &str = "make one with `(umask 077; head -c 32 /dev/urandom | base64 > FILE)`";

/// A key from which others are derived, by HKDF with SHA-256.
#[derive(Clone)]
pub struct Key {
    source: Hkdf<Sha256>,
    id: [u8; 8],
}

impl Key {
    /// The key in a file's text. White space and a byte order mark are no part of it.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (text, stride) = match text {
            [0xef, 0xbb, 0xbf, utf8 @ ..] => (utf8, 1),
            [0xff, 0xfe, utf16 @ ..] => (utf16, 2),
            [0xfe, 0xff, _, utf16 @ ..] => (utf16, 2),
            _ => (text, 1),
        };
        let text: Vec<u8> =
            text.iter().step_by(stride).copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        match text.len() {
            SHORTEST.. => Ok(Self::of(&text)),
            len => {
                Err(Error::invalid(format_args!("it has {len} characters, and needs {SHORTEST}; {RECIPE}")))
            }
        }
    }

    /// The key in a file. It is used even if it is open to every user, after a warning.
    pub fn read(path: &Path, warn: impl FnOnce(String)) -> Result<Self> {
        let (mut text, shown) = (Vec::new(), path.display());
        let read = File::open(path).and_then(|file| {
            (&file).take(LONGEST_FILE as u64 + 1).read_to_end(&mut text)?;
            file.metadata()
        });
        let metadata = read.map_err(|cause| {
            Error::invalid(format_args!("cannot read the key {shown}: {cause}; {RECIPE}"))
        })?;
        let key = match text.len() {
            ..=LONGEST_FILE => Self::parse(&text),
            _ => Err(Error::invalid(format_args!("it has more than {LONGEST_FILE} bytes; {RECIPE}"))),
        };
        let key = key.map_err(|error| error.within(format_args!("{shown} is no key")))?;
        if metadata.permissions().mode() & 0o004 != 0 {
            warn(format!("every user may read the key {shown}; stop that with `chmod o-r {shown}`"));
        }
        Ok(key)
    }

    pub(super) fn of(material: &[u8]) -> Self {
        let key = Self { source: Hkdf::new(Some(b"unisono aggregate"), material), id: [0; 8] };
        Self { id: key.derive(&[b"id"]), ..key }
    }

    /// Tells it from other keys, and may be shown.
    pub fn id(&self) -> [u8; 8] {
        self.id
    }

    pub(super) fn derive<const N: usize>(&self, purpose: &[&[u8]]) -> [u8; N] {
        let mut bytes = [0; N];
        self.source.expand_multi_info(purpose, &mut bytes).expect("keys are far shorter than the limit");
        bytes
    }
}
