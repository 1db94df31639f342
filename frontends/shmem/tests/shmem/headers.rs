//! The headers, against the library's exports and in each language.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use testkit::output_of;

use crate::job::Network;
use crate::lifetime::assert_passed_a_token;
use crate::toolchain::{FOLDER, INCLUDE, LIBRARY, PREFIX, PROGRAMS, compiler, link};

/// In C99 the headers hold only prototypes, so a routine is a name before the first parenthesis of a statement.
fn declared() -> BTreeSet<String> {
    let headers = ["shmem.h", "shmemx.h", "pshmem.h"].into_iter().flat_map(|name| ["-include", name]);
    let text = output_of(
        compiler("cc").args(["-std=c99", "-E", "-D__attribute__(x)=", "-xc", "/dev/null"]).args(headers),
    );
    let pieces = text.split("\n# ").filter_map(|piece| piece.split_once('\n'));
    let ours: String = pieces.filter(|(marker, _)| marker.contains(INCLUDE)).map(|(_, code)| code).collect();
    let name =
        |statement: &str| Some(statement.split_once('(')?.0.rsplit([' ', '*', '\n']).next()?.to_owned());
    ours.split(';').filter_map(name).collect()
}

#[test]
fn the_library_exports_just_what_the_headers_declare() {
    let listing =
        output_of(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(PREFIX.join(LIBRARY)));
    let (exported, declared): (BTreeSet<_>, _) = (listing.lines().map(str::to_owned).collect(), declared());
    assert!(declared.contains("shmem_ctx_ulonglong_atomic_fetch_xor_nbi"));
    assert_eq!(declared.symmetric_difference(&exported).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn one_program_is_strict_c99_c11_and_cpp() {
    for (name, language, standard) in [("cc", "c", "c99"), ("cc", "c", "c11"), ("c++", "c++", "c++11")] {
        let mut compiler = compiler(name);
        compiler.args([
            "-pedantic",
            &format!("-std={standard}"),
            "-x",
            language,
            &format!("{PROGRAMS}/languages.c"),
        ]);
        assert_passed_a_token(&Network::SHM.run(2, &link(&mut compiler, standard)), 2);
    }
}

#[test]
#[ignore = "needs pkg-config"]
fn the_manuals_example_is_built_with_pkg_config() {
    let (folder, headers, binary) =
        (PREFIX.join("lib/pkgconfig"), PREFIX.join("include/unisono"), FOLDER.join("ring"));
    fs::create_dir_all(&folder).and_then(|()| fs::create_dir_all(PREFIX.join("include"))).unwrap();
    fs::copy(concat!(env!("OUT_DIR"), "/unisono-shmem.pc"), folder.join("unisono-shmem.pc")).unwrap();
    fs::remove_file(&headers).ok();
    symlink(INCLUDE, headers).unwrap();

    let line = r#"cc examples/ring.c $(pkg-config --cflags --libs unisono-shmem) -o "$0""#;
    let mut shell = Command::new("sh");
    shell.current_dir(env!("CARGO_MANIFEST_DIR")).env("PKG_CONFIG_PATH", folder);
    output_of(shell.args(["-c", line]).arg(&binary));
    let job = Network::SHM.run(3, &binary);
    for words in ["PE 0 heard from PE 2", "PE 2 heard from PE 1", "ticket 0", "ticket 1", "ticket 2"] {
        assert!(job.assert_succeeded().stdout.contains(words), "{}", job.stdout);
    }
}
