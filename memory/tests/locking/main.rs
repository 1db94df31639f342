//! Registrations that lock this process's pages. Each test has a process to itself, as it has the limit.

mod fake;
mod policy;
mod ring;
mod scenarios;
mod watch;

/// Declares these functions as tests.
macro_rules! tests {
    ($($name:ident)*) => {
        mod isolated {
            $($crate::scenarios::isolate!(
                #[cfg_attr(target_arch = "aarch64", ignore = "needs a real kernel, not QEMU's user mode")]
                $name, super::$name()
            );)*
        }
    };
}
use tests;

scenarios::run_on!(
    ring::Ring,
    cfg_attr(target_arch = "aarch64", ignore = "needs io_uring, which QEMU lacks")
);
