//! Reads values as people type them, for settings and command lines alike.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, Result};

/// The name in `known` that is closest to `name`.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = normalize(name);
    known.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&typed, &normalize(candidate)))
}

/// Looks a name up, whatever its letter case, hyphens and underscores. `what` names it in the error.
pub fn choose<'a, T>(what: &str, name: &str, known: impl IntoIterator<Item = (&'a str, T)>) -> Result<T> {
    let typed = normalize(name);
    let mut names = Vec::new();
    for (candidate, value) in known {
        if normalize(candidate) == typed {
            return Ok(value);
        }
        names.push(candidate);
    }
    let guess = nearest(name, names.iter().copied()).unwrap_or_default();
    Err(Error::invalid(format_args!(
        "unknown {what} {name:?}; did you mean {guess:?}? The choices are {}",
        names.join(", ")
    )))
}

/// A number of bytes. `4k`, `4K`, `4KB` and `4KiB` are all 4096, as they are to MPI benchmarks.
pub fn bytes(text: &str) -> Result<u64> {
    let refuse = |cause: &dyn Display| {
        Error::invalid(format_args!("{text:?} is not a size such as 512, 4k or 16MiB: {cause}"))
    };
    // The parser would read "8 16" as 816, and "4.096" as 4.
    if text.split_whitespace().skip(1).any(|word| word.contains(|c: char| c.is_ascii_digit())) {
        return Err(refuse(&"it has a space between digits"));
    }
    if text.contains('.') && !text.contains(|c: char| c.is_alphabetic() && !matches!(c, 'b' | 'B')) {
        return Err(refuse(&"a fraction needs a unit larger than a byte"));
    }
    parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|cause| refuse(&cause))
}

/// A whole number within a range, in decimal or, after `0x`, in hexadecimal.
pub fn integer<T: TryFrom<u64> + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T> {
    let typed = text.trim().to_ascii_lowercase();
    let number =
        typed.strip_prefix("0x").map_or_else(|| typed.parse(), |digits| u64::from_str_radix(digits, 16));
    number
        .ok()
        .and_then(|number| T::try_from(number).ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
}

/// A size in the largest binary unit that shows it exactly.
pub fn show_bytes(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(4) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

/// A time such as `500ms` or `2min`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let typed = text.trim().to_ascii_lowercase();
    let parsed = match typed.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&typed).ok(),
    };
    parsed.ok_or_else(|| Error::invalid(format_args!("{text:?} is not a time such as 30, 500ms or 2min")))
}

/// A rate such as `100Gbit`, `25 Gb/s` or `1.5GB/s`, in bytes for each nanosecond. Its prefix is decimal.
pub fn rate(text: &str) -> Result<f64> {
    let refuse =
        |cause: &str| Error::invalid(format_args!("{text:?} is not a rate such as 100Gbit or 12GB/s{cause}"));
    let typed = text.trim();
    let (number, unit) = typed.split_at(typed.find(char::is_alphabetic).unwrap_or(typed.len()));
    let power = "kmgt".find(unit.chars().next().unwrap_or('?').to_ascii_lowercase());
    let (prefix, unit) = unit.split_at(power.is_some().into());
    let bits = match unit.to_ascii_lowercase().as_str() {
        "bit" | "bit/s" | "bits/s" | "bps" => 1.0,
        "byte/s" | "bytes/s" => 8.0,
        "b/s" if matches!(prefix, "m" | "g" | "t") => return Err(refuse(": it could mean bits or bytes")),
        "b/s" if unit.starts_with('B') => 8.0,
        "b/s" => 1.0,
        "" | "b" => return Err(refuse(": it could mean bits or bytes")),
        _ => return Err(refuse("")),
    };
    let number = number.trim().parse().ok().filter(|&number: &f64| number > 0.0).ok_or_else(|| refuse(""))?;
    Ok(number * bits * 1e3_f64.powi(power.map_or(0, |power| power as i32 + 1)) / 8e9)
}

/// On or off.
pub fn switch(text: &str) -> Result<bool> {
    let on = ["1", "on", "yes", "y", "true"].map(|word| (word, true));
    let off = ["0", "off", "no", "n", "false"].map(|word| (word, false));
    choose("value", text, on.into_iter().chain(off))
}

fn normalize(name: &str) -> String {
    // A leading hyphen is a sign, so that "-1" is not read as "1".
    let kept = name.trim().char_indices().filter(|&(at, c)| at == 0 || !matches!(c, '-' | '_'));
    kept.map(|(_, c)| c.to_ascii_lowercase()).collect()
}
