//! `unisono manual`: writes a man page for the command, and one for each of its subcommands.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::{Inline, Roff, bold, roman};
use unisono::settings::TABLE;

use crate::replace;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put them, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn main(Arguments { folder }: &Arguments, definition: Command) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut definition = definition.disable_help_subcommand(true);
    definition.build();
    write_pages(&definition, folder, &environment())
}

/// `ending` follows clap's sections on the first page. Those of its subcommands refer to it.
fn write_pages(command: &Command, folder: &Path, ending: &Roff) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    // A date would make each build differ, and an empty one would shift the fields after it.
    let page =
        Man::new(command.clone()).date(r"\&").source(format!("Unisono {version}")).manual("User Commands");
    let (path, mut text) = (folder.join(page.get_filename()), Vec::new());
    page.render(&mut text)?;
    ending.to_writer(&mut text)?;
    replace::write(&path, &text)?;

    let mut reference = Roff::new();
    reference.control("SH", ["SEE ALSO"]).text([bold("unisono"), roman("(1), which lists the settings.")]);
    let mut shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, folder, &reference))
}

fn environment() -> Roff {
    let mut section = Roff::new();
    section.control("SH", ["ENVIRONMENT"]);
    for setting in TABLE {
        section.control("TP", []).text(marked(&format!("`{}` (default: {})", setting.name, setting.default)));
        section.text(marked(setting.meaning));
    }
    section
}

/// What the text has in backquotes is bold.
fn marked(text: &str) -> Vec<Inline> {
    text.split('`').zip([roman, bold].into_iter().cycle()).map(|(piece, font)| font(piece)).collect()
}
