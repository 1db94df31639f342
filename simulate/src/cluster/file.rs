//! A description as a TOML file.

use std::fmt::Display;
use std::ops::Range;

use toml::de::{DeTable, DeValue};
use unisono_core::{Error, Result, text};

use super::{Cluster, Key};

/// A new key does not change it; a changed meaning does.
const VERSION: u32 = 1;

impl Cluster {
    /// Reads a description. Keys that it leaves out have their defaults. An error names the line.
    pub fn parse(source: &str) -> Result<Self> {
        let at = |span: Range<usize>, cause: &dyn Display| {
            let line = 1 + source.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            Error::invalid(format_args!("line {line}: {cause}"))
        };
        let table = DeTable::parse(source).map_err(|error| {
            let cause = format!("{}; a line is like rails = 2 or rate = \"100Gbit\"", error.message());
            at(error.span().unwrap_or_default(), &cause)
        })?;
        let known = Key::ALL.iter().map(|&key| (key.into(), Some(key))).chain([("version", None)]);
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        // A later version's keys may be unknown, so the version comes first.
        entries.sort_by_key(|(name, _)| (!name.get_ref().eq_ignore_ascii_case("version"), name.span().start));

        let (mut cluster, mut seen) = (Self::default(), Vec::new());
        for (name, value) in entries {
            let mut read = || {
                let typed = as_typed(value.get_ref())?;
                let key = text::choose("key", name.get_ref(), known.clone())?;
                if seen.contains(&key) {
                    return Err(Error::invalid(format_args!("{:?} is given twice", name.get_ref())));
                }
                seen.push(key);
                match key {
                    Some(key) => cluster
                        .set(key, &typed)
                        .map_err(|error| Error::invalid(format_args!("{key}: {error}"))),
                    None if typed == VERSION.to_string() => Ok(()),
                    None => Err(Error::invalid(format_args!(
                        "this Unisono reads version {VERSION}, not {typed:?}"
                    ))),
                }
            };
            read().map_err(|error| at(name.span(), &error))?;
        }
        match seen.contains(&None) {
            true => Ok(cluster),
            false => {
                Err(Error::invalid(format_args!("it has no version; start it with version = {VERSION}")))
            }
        }
    }

    /// The description, as it can be [read](Self::parse).
    pub fn to_toml(&self) -> String {
        let lines = self.values().map(|(key, value)| match value.parse::<f64>() {
            Ok(_) => format!("\n{key} = {value}"),
            Err(_) => format!("\n{key} = {value:?}"),
        });
        format!("version = {VERSION}{}", lines.collect::<String>())
    }
}

/// The value as it would follow a flag.
fn as_typed(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Datetime(date) => date.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| as_typed(item.get_ref())).collect::<Result<Vec<_>>>()?.join(",")
        }
        DeValue::Table(_) => {
            return Err(Error::invalid("a description has no sections; put all keys at the top"));
        }
    })
}
