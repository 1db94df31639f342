//! Reads a command's options.

use anyhow::{Result, bail};

/// The value of each of those options, which may come in any order. A value follows a space or `=`.
pub fn parse<'a, const N: usize>(words: &[&'a str], names: [&str; N]) -> Result<[Option<&'a str>; N]> {
    let (mut words, mut values) = (words.iter().copied(), [None; N]);
    while let Some(word) = words.next() {
        let (name, joined) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let Some(place) = names.iter().position(|known| *known == name) else {
            bail!("cannot understand {word:?}\n{}", crate::USAGE);
        };
        match joined.or_else(|| words.next()) {
            None | Some("") => bail!("{name} needs a value"),
            value => values[place] = value,
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_come_in_either_form_and_order() {
        let parse = |words| super::parse(words, ["--prefix", "--features"]).ok();
        assert_eq!(parse(&["--prefix", "/a=b"]), Some([Some("/a=b"), None]));
        assert_eq!(parse(&["--features", "sharp", "--prefix=/a=b"]), Some([Some("/a=b"), Some("sharp")]));
        assert_eq!([&["--prefix"][..], &["--prefix="], &["/a"]].map(parse), [None; 3]);
    }
}
