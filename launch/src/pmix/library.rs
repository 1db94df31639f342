//! Finds and loads libpmix.

use std::{fs, iter};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use unisono_core::{Error, Result};

use super::abi;

const SONAME: &str = "libpmix.so.2";

pub struct Functions {
    pub init: abi::Init,
    pub finalize: abi::Finalize,
    pub put: abi::Put,
    pub commit: abi::Commit,
    pub fence_nb: abi::FenceNb,
    pub get: abi::Get,
    pub error_string: abi::ErrorString,
}

/// Prefers a library that MPI has loaded, since a process can be only one client. Then comes the launcher's
/// own, which surely suits its server, and then the system's.
pub fn load() -> Result<Functions> {
    // Old versions have plug-ins that expect the library's symbols to be global.
    // SAFETY: libpmix does nothing unsound when it is loaded.
    let open = |name: &str, flags| unsafe { Library::open(Some(name), RTLD_LAZY | RTLD_GLOBAL | flags) };
    let library = open(SONAME, libc::RTLD_NOLOAD)
        .or_else(|absent| libraries_of_ancestors().find_map(|path| open(&path, 0).ok()).ok_or(absent))
        .or_else(|_| open(SONAME, 0));
    library.and_then(resolve).map_err(|cause| {
        let detail = std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string);
        Error::unsupported(format_args!(
            "the launcher speaks PMIx, but {SONAME} cannot be loaded ({detail}); install it, add its directory \
             to LD_LIBRARY_PATH, or give srun `--mpi=pmi2`"
        ))
    })
}

fn resolve(library: Library) -> Result<Functions, libloading::Error> {
    // It has a thread, so it is never unloaded.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: each symbol has the type that the header declares, and the library stays.
    unsafe {
        Ok(Functions {
            init: *library.get("PMIx_Init")?,
            finalize: *library.get("PMIx_Finalize")?,
            put: *library.get("PMIx_Put")?,
            commit: *library.get("PMIx_Commit")?,
            fence_nb: *library.get("PMIx_Fence_nb")?,
            get: *library.get("PMIx_Get")?,
            error_string: *library.get("PMIx_Error_string")?,
        })
    }
}

/// The launcher's daemon is an ancestor, with perhaps a shell or a profiler between it and us.
fn libraries_of_ancestors() -> impl Iterator<Item = String> {
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    iter::successors(Some(std::os::unix::process::parent_id()), parent_of).filter_map(|process| {
        let maps = fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths
            .find(|path| path.rsplit('/').next().is_some_and(|file| file.starts_with(SONAME)))
            .map(Into::into)
    })
}
