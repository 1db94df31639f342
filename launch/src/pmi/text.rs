//! Records as the short text that PMI can carry.
//!
//! Records are mostly padding, or the same on all ranks. So each is stored as its difference from the one
//! before, in hexadecimal, with `(COUNT)` for a run of zeros.

use std::fmt::Write;

pub fn encode(records: &[u8], record_len: usize) -> String {
    let before = std::iter::repeat_n(&0, record_len).chain(records);
    let differences: Vec<u8> = records.iter().zip(before).map(|(byte, before)| byte ^ before).collect();
    let mut text = String::new();
    for run in differences.chunk_by(|a, b| a | b == 0) {
        match run.len() {
            1 | 2 => run.iter().for_each(|byte| _ = write!(text, "{byte:02x}")),
            zeros => _ = write!(text, "({zeros})"),
        }
    }
    text
}

/// Gives nothing unless the text stands for exactly `len` bytes.
pub fn decode(mut text: &str, record_len: usize, len: usize) -> Option<Vec<u8>> {
    let mut records = Vec::with_capacity(len);
    while !text.is_empty() {
        let item;
        if let Some(run) = text.strip_prefix('(') {
            (item, text) = run.split_once(')')?;
            let end = records.len().checked_add(item.parse().ok()?).filter(|&end| end <= len)?;
            records.resize(end, 0);
        } else {
            (item, text) = text.split_at_checked(2)?;
            records.push(u8::from_str_radix(item, 16).ok()?);
        }
    }
    for index in record_len..records.len() {
        records[index] ^= records[index - record_len];
    }
    (records.len() == len).then_some(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_survive() {
        let records: Vec<u8> =
            (0..600_u32).map(|index| (index * index % 251 * (index % 9 / 5)) as u8).collect();
        for record_len in [1, 2, 9, 600] {
            assert_eq!(decode(&encode(&records, record_len), record_len, 600).as_ref(), Some(&records));
        }
        assert_eq!(decode(&encode(&[], 0), 0, 0), Some(Vec::new()));
    }

    #[test]
    fn equal_records_cost_next_to_nothing() {
        assert_eq!(encode(&[7, 0, 0, 0, 9].repeat(1000), 5), "07(3)09(4995)");
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "0", "01", "010203", "0g00", "(2", "(3)", "01(18446744073709551615)", "0é0"] {
            assert_eq!(decode(text, 1, 2), None, "{text}");
        }
    }
}
