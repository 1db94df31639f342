//! The test that launchers start as each rank.

use std::ffi::{CStr, CString, c_int, c_void};
use std::process::{self, Command};
use std::{env, mem, ptr};

use unisono::launch::{self, Launcher};
use unisono::{Context, Op};

use crate::support::Finish;

/// The launcher and the size that the rank must find.
const EXPECTED: &str = "TEST_EXPECTED";
/// `before` or `between`, for when to call `MPI_Init`, and the library.
pub const MPI: &str = "TEST_MPI";
/// The rank that fails after its first context.
pub const DESERTER: &str = "TEST_DESERTER";
pub const FINISHED: &str = "<a rank has finished>";

pub fn program<'a>(command: &'a mut Command, launcher: &str, ranks: u32) -> &'a mut Command {
    command.arg(env::current_exe().unwrap()).env(EXPECTED, format!("{launcher} {ranks}"));
    command.args(["--exact", "launchers::rank::contexts_follow_each_other", "--nocapture"])
}

#[track_caller]
pub fn assert_all_finish(command: &mut Command, launcher: &str, ranks: u32) {
    let ended = program(command, launcher, ranks).succeed();
    assert_eq!(ended.stdout.matches(FINISHED).count(), ranks as usize, "{ended:?}");
}

/// Calls a function of MPI, if the test uses MPI and `moment` is the chosen one or none.
fn call_mpi(function: &CStr, moment: Option<&str>) {
    let Ok(choice) = env::var(MPI) else { return };
    let (chosen, library) = choice.split_once(' ').unwrap();
    if moment.is_none_or(|moment| moment == chosen) {
        let library = CString::new(library).unwrap();
        // SAFETY: MPI_Init takes two null pointers, and MPI_Finalize ignores them.
        unsafe {
            let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
            let function: Option<extern "C" fn(*mut c_void, *mut c_void) -> c_int> =
                mem::transmute(libc::dlsym(library, function.as_ptr()));
            assert_eq!(function.unwrap()(ptr::null_mut(), ptr::null_mut()), 0);
        }
    }
}

/// Gives this rank's number.
fn sum_in_a_new_context(size: u32) -> u32 {
    let (world, mut sum) = (Context::new().unwrap().world(), [0]);
    world.allreduce(&[world.rank() + 1], &mut sum, Op::Sum).unwrap();
    assert_eq!(sum, [size * (size + 1) / 2]);
    world.rank()
}

/// With no launcher, it is a job of one rank.
#[test]
fn contexts_follow_each_other() {
    call_mpi(c"MPI_Init", Some("before"));
    let mut job = launch::join().unwrap();
    let launcher = Launcher::detect().unwrap().map_or("none".to_owned(), |launcher| launcher.to_string());
    assert_eq!(format!("{launcher} {}", job.size()), env::var(EXPECTED).unwrap_or("none 1".to_owned()));

    // The longest of these is several of PMI's values.
    for len in [0, 1, 3000] {
        let record = |rank: u32| (0..len).map(move |index: u32| (index * (2 * rank + 1) + rank) as u8);
        let all = job.allgather(&record(job.rank().0).collect::<Vec<_>>()).unwrap();
        assert!(all.into_iter().eq((0..job.size()).flat_map(record)));
    }

    if env::var(DESERTER) == Ok(sum_in_a_new_context(job.size()).to_string()) {
        process::exit(3);
    }
    call_mpi(c"MPI_Init", Some("between"));
    assert_eq!(sum_in_a_new_context(job.size()), job.rank().0);
    call_mpi(c"MPI_Finalize", None);
    println!("{FINISHED}");
}
