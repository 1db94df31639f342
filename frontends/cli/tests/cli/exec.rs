//! `unisono exec`, on a library that only says that it was loaded. The tests of `frontends/mpi` use the real one.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{BINARY, Finish, isolated};

const LIBRARY: &str = "libunisono_mpi.so";
const MARKER: &str = r#"#include <stdlib.h>
__attribute__((constructor)) static void mark(void) { setenv("MARKED", "yes", 1); }"#;

/// A prefix with the command and the library.
struct Installed {
    scratch: TempDir,
    command: PathBuf,
    library: PathBuf,
}

impl Installed {
    fn under(name: &str) -> Self {
        let scratch =
            TempDir::new_in(Path::new(env!("CARGO_TARGET_TMPDIR")).canonicalize().unwrap()).unwrap();
        let [bin, lib] = ["bin", "lib"].map(|folder| scratch.path().join(name).join(folder));
        [&bin, &lib].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let installed = Self { scratch, command: bin.join("unisono"), library: lib.join(LIBRARY) };
        fs::hard_link(BINARY, &installed.command).unwrap();
        installed.compile(MARKER, "-shared -fPIC", &installed.library);
        installed
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn compile(&self, source: &str, options: &str, output: &Path) {
        fs::write(self.path("source.c"), source).unwrap();
        isolated("cc").args(options.split(' ')).arg(self.path("source.c")).arg("-o").arg(output).succeed();
    }

    /// Any program, in the scratch folder and with that for its temporary files.
    fn start(&self, program: impl AsRef<Path>) -> Command {
        let mut command = isolated(program.as_ref().to_str().unwrap());
        command.current_dir(&self.scratch).env("TMPDIR", self.scratch.path()).env_remove("LD_PRELOAD");
        command
    }

    fn exec(&self, words: &str) -> Command {
        let mut command = self.start(&self.command);
        command.arg("exec").args(words.split_whitespace());
        command
    }
}

/// The files that a command which ends in `exec` has in `LD_PRELOAD`, once the marker has shown that it loaded.
#[track_caller]
fn preloads(command: &mut Command) -> Vec<PathBuf> {
    let ended = command.args(["printenv", "MARKED", "LD_PRELOAD"]).succeed();
    assert_eq!(ended.stderr, "");
    let list = ended.stdout.strip_prefix("yes\n").unwrap().trim_end();
    list.split(':').map(|entry| fs::canonicalize(entry).unwrap_or_else(|_| entry.into())).collect()
}

#[test]
fn the_library_is_found_from_the_real_path_of_the_command() {
    let installed = Installed::under("prefix");
    symlink(&installed.command, installed.path("link")).unwrap();
    assert_eq!(preloads(installed.start(installed.path("link")).arg("exec")), [&*installed.library]);

    let beside = installed.command.with_file_name(LIBRARY);
    fs::rename(&installed.library, &beside).unwrap();
    assert_eq!(preloads(&mut installed.exec("--")), [&*beside]);

    fs::rename(&beside, installed.path("other.so")).unwrap();
    assert_eq!(preloads(&mut installed.exec("--library other.so")), [installed.path("other.so")]);
    installed.exec("true").fail_with("cargo xtask install");
    installed.exec("--library absent.so true").fail_with("\"absent.so\": No such file");
    installed.exec("--library source.c true").fail_with("not a shared library");
}

#[test]
fn the_library_comes_once_and_after_the_others() {
    let installed = Installed::under("prefix");
    fs::hard_link(&installed.library, installed.path(LIBRARY)).unwrap();
    let mut twice = installed.exec("");
    twice.arg(&installed.command).arg("exec");
    twice.env("LD_PRELOAD", format!("libm.so.6 ./{LIBRARY}::libdl.so.2"));
    assert_eq!(preloads(&mut twice), ["libm.so.6".as_ref(), "libdl.so.2".as_ref(), &*installed.library]);
}

#[test]
fn a_prefix_may_hold_what_the_loader_cannot_quote() {
    for name in ["my tools", "v1:2", "$LIB"] {
        let installed = Installed::under(name);
        let mut twice = installed.exec("");
        assert_eq!(preloads(twice.arg(&installed.command).arg("exec")), [&*installed.library]);
    }
}

#[test]
fn a_link_that_others_could_change_is_refused() {
    let installed = Installed::under("my tools");
    let link = installed.exec("printenv LD_PRELOAD").succeed().stdout;
    fs::set_permissions(Path::new(&link).parent().unwrap(), Permissions::from_mode(0o777)).unwrap();
    installed.exec("true").fail_with("not a folder of yours alone");
}

#[test]
fn arguments_reach_the_program_as_they_are() {
    let words = [&b"--help"[..], b"--", b"--library", b"", b"a b", b"\xff"].map(OsStr::from_bytes);
    let installed = Installed::under("prefix");
    let output = installed.exec("printf %s|").args(words).output().unwrap();
    assert_eq!(output.stdout, b"--help|--|--library||a b|\xff|");
    assert!(installed.exec("printf --help").succeed().stdout.contains("FORMAT"));
}

#[test]
fn the_process_and_its_end_are_the_programs() {
    let installed = Installed::under("prefix");
    let child = installed.exec("sh -c").arg("echo $$; exit 42").spawn().unwrap();
    let (id, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!((output.stdout, output.status.code()), (format!("{id}\n").into(), Some(42)));
    let status = installed.exec("sh -c").arg("kill -PIPE $$").status().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGPIPE));
}

#[test]
fn signals_are_ignored_and_blocked_as_without_it() {
    let installed = Installed::under("prefix");
    for setup in ["--default-signal", "--ignore-signal=PIPE,SEGV,HUP", "--block-signal=PIPE,USR1"] {
        let masks = |wrapper: &[&OsStr]| {
            let mut command = installed.start("env");
            command.arg(setup).args(wrapper).args(["sed", "-nE", "/^Sig(Ign|Blk)/p", "/proc/self/status"]);
            command.succeed().stdout
        };
        assert_eq!(masks(&[installed.command.as_ref(), "exec".as_ref()]), masks(&[]), "{setup}");
    }
}

#[test]
fn a_program_that_cannot_start_gives_a_shells_status() {
    let installed = Installed::under("prefix");
    for (program, code) in
        [("no-such-program", 127), ("./absent", 127), ("./source.c", 126), ("./prefix", 126)]
    {
        let ended = installed.exec(program).end();
        assert!(ended.code == Some(code) && ended.stderr.contains(program), "{ended:?}");
    }
}

#[test]
fn a_program_that_ignores_preloads_runs_with_a_warning() {
    let (installed, source) = (Installed::under("prefix"), "int main(void) { return 0; }");
    installed.compile(source, "-static", &installed.path("fixed"));
    let warning = installed.exec("fixed").env("PATH", installed.scratch.path()).succeed().stderr;
    assert!(warning.contains("fixed is statically linked"), "{warning}");

    let program = installed.path("lent");
    installed.compile(source, "-O0", &program);
    let run_as_owner = || {
        fs::set_permissions(&program, Permissions::from_mode(0o4700)).unwrap();
        installed.exec("./lent").succeed().stderr
    };
    assert_eq!(run_as_owner(), "");
    if testkit::is_root() {
        chown(&program, Some(65534), None).unwrap();
        assert!(run_as_owner().contains("./lent is setuid"));
    }
}
