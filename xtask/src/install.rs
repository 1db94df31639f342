//! Puts the command, the C libraries, the man pages and the completions under a prefix.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::files::{copy, copy_all, replace, write};
use crate::options;
use crate::products::Products;

pub const COMMAND: &str = "bin/unisono";
/// In a folder of its own, so that it hides the real UCC only from jobs that ask for it.
const DROP_IN: &str = "lib/unisono/libucc.so.1";
const MPI: &str = "libunisono_mpi.so";
const SHMEM: &str = "libunisono_shmem.so";
/// Each shell, and the file under `share` in which it looks.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/unisono"),
    ("zsh", "zsh/site-functions/_unisono"),
    ("fish", "fish/vendor_completions.d/unisono.fish"),
];

pub fn run(shell: &Shell, words: &[&str]) -> Result<()> {
    let [prefix, features, profile] = options::parse(words, ["--prefix", "--features", "--profile"])?;
    let prefix = std::path::absolute(prefix.context("say where, with --prefix DIR")?)?;
    // A prefix that cannot be made should fail before the long build.
    shell.create_dir(&prefix)?;
    lay_out(shell, &Products::build(shell, profile.unwrap_or("release"), features)?, &prefix)?;
    let prefix = prefix.display();
    println!(
        "Unisono is in {prefix}.\n\
         To run an MPI program's collectives on it:\n  \
         mpirun {prefix}/{COMMAND} exec PROGRAM\n\
         To build an OpenSHMEM program:\n  \
         cc PROGRAM.c $(PKG_CONFIG_PATH={prefix}/lib/pkgconfig pkg-config --cflags --libs unisono-shmem)"
    );
    Ok(())
}

/// No file names the prefix, so that may be moved.
pub fn lay_out(shell: &Shell, products: &Products, prefix: &Path) -> Result<()> {
    let command = products.file("unisono")?;
    copy(command, &prefix.join(COMMAND))?;
    copy(products.file(MPI)?, &prefix.join("lib").join(MPI))?;
    let drop_in = prefix.join(DROP_IN);
    copy(products.file("libucc.so")?, &drop_in)?;
    replace(&drop_in.with_extension(""), |link| symlink(drop_in.file_name().unwrap_or_default(), link))?;
    install_shmem(products.file(SHMEM)?, products.generated("unisono-shmem")?, prefix)?;

    let pages = prefix.join("share/man/man1");
    cmd!(shell, "{command} manual {pages}").quiet().run()?;
    for (name, place) in COMPLETIONS {
        write(
            &prefix.join("share").join(place),
            cmd!(shell, "{command} completions {name}").output()?.stdout,
        )?;
    }
    Ok(())
}

/// `generated` is the folder in which the library's build script has left the headers and the file for pkg-config.
fn install_shmem(library: &Path, generated: &Path, prefix: &Path) -> Result<()> {
    copy(library, &prefix.join("lib").join(SHMEM))?;
    copy(&generated.join("unisono-shmem.pc"), &prefix.join("lib/pkgconfig/unisono-shmem.pc"))?;
    copy_all(&generated.join("include"), &prefix.join("include/unisono"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openshmem_is_laid_out_as_its_file_for_pkg_config_expects() {
        let shell = Shell::new().unwrap();
        let folder = shell.create_temp_dir().unwrap();
        let (out, prefix) = (folder.path().join("out"), folder.path().join("a prefix"));
        let places = [
            ("built.so", "lib/libunisono_shmem.so"),
            ("unisono-shmem.pc", "lib/pkgconfig/unisono-shmem.pc"),
            ("include/shmem.h", "include/unisono/shmem.h"),
            ("include/mpp/shmem.h", "include/unisono/mpp/shmem.h"),
        ];
        places.iter().for_each(|(from, _)| shell.write_file(out.join(from), from).unwrap());
        let message = |name, out: &Path| serde_json::json!({ "package_id": format!("path+file:///src#{name}@0.1.0"), "out_dir": out });
        let messages = format!("{}\n{}", message("unisono-shm", &prefix), message("unisono-shmem", &out));

        let products = Products::from_messages(&messages);
        install_shmem(&out.join("built.so"), products.generated("unisono-shmem").unwrap(), &prefix).unwrap();
        for (from, to) in places {
            assert_eq!(shell.read_file(prefix.join(to)).unwrap(), from);
        }
    }
}
