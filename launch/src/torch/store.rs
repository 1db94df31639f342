//! The two requests that we make of PyTorch's TCPStore (2.2 and later). Numbers are in the host's byte order.

use std::io::{self, Read, Write};
use std::net::TcpStream;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const COMPARE_SET: u8 = 2;
const MAGIC: u32 = 0x3C85_F7CE;
const LONGEST_VALUE: u64 = 256;
/// No key of ours ever has this value.
const ABSENT: &str = "absent";

/// A key, a value or a reply.
pub fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat()
}

/// All that a new connection sends to read `key`, after it has set it to `value` if there is one.
///
/// A get of a missing key is fatal to the connection. A comparison that fails answers at once, with the
/// key's value if it has one.
pub fn request(key: &str, value: Option<&str>) -> Vec<u8> {
    let set = value.map(|value| [vec![SET], counted(key), counted(value)].concat()).unwrap_or_default();
    let compare = [vec![COMPARE_SET], counted(key), counted(ABSENT), counted(ABSENT)].concat();
    [&[VALIDATE][..], &MAGIC.to_ne_bytes(), &set, &compare].concat()
}

/// Sends a [`request`], and gives the value that the key has then.
pub fn exchange(mut store: &TcpStream, key: &str, value: Option<&str>) -> io::Result<Option<String>> {
    store.write_all(&request(key, value))?;
    let foreign = || io::Error::other("what listens there is neither PyTorch's store nor this job's rank 0");
    let mut len = [0; 8];
    store.read_exact(&mut len).map_err(|_| foreign())?;
    let len = Some(u64::from_ne_bytes(len)).filter(|&len| len <= LONGEST_VALUE).ok_or_else(foreign)?;
    Ok(Some(io::read_to_string(store.take(len))?).filter(|value| value != ABSENT))
}
