//! This process's mappings, as the kernel lists them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

pub struct Area {
    pub range: Range<u64>,
    /// Only such memory cannot lose its pages unannounced, as a file that is truncated does.
    pub is_private_and_anonymous: bool,
}

/// The mappings that overlap a range, in order.
pub fn overlapping(range: &Range<u64>) -> io::Result<Vec<Area>> {
    let mut areas = Vec::new();
    for line in BufReader::new(File::open("/proc/thread-self/maps")?).split(b'\n') {
        let area = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
        if area.range.start >= range.end {
            break;
        } else if area.range.end > range.start {
            areas.push(area);
        }
    }
    Ok(areas)
}

fn parse(line: &str) -> Option<Area> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (access, device, inode) = (fields.next()?, fields.nth(1)?, fields.next()?);
    Some(Area {
        range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
        is_private_and_anonymous: access.ends_with('p') && device == "00:00" && inode == "0",
    })
}
