//! The library handle, and the configurations of library and context.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_uint};

use unisono::settings::{LogLevel, TABLE};
use unisono::{Error, Settings};

use crate::abi::{self, LibParams, Status};
use crate::boundary::{Caller, Handle, Host, borrow, borrow_mut, fill_attributes, hand_out, text};
use crate::translate::{KINDS, OPS};

/// Serves as both `ucc_lib_config_h` and `ucc_context_config_h`.
#[derive(Clone)]
pub struct Config {
    pub settings: Settings,
    host: Host,
    /// What the caller has set, as it was written.
    modified: HashMap<String, String>,
}

impl Handle for Config {
    const NAME: &'static str = "config";

    fn caller(&self) -> Caller {
        Caller { host: self.host, log: self.settings.log }
    }
}

pub struct Library {
    pub config: Config,
    pub thread_mode: u32,
}

impl Handle for Library {
    const NAME: &'static str = "lib";

    fn caller(&self) -> Caller {
        self.config.caller()
    }
}

fn read_config(host: Host) -> unisono::Result<Config> {
    Ok(Config { settings: unisono::settings_from_environment()?, host, modified: HashMap::new() })
}

fn refuse_file(filename: *const c_char) -> unisono::Result<()> {
    match filename.is_null() {
        true => Ok(()),
        false => Err(Error::unsupported("there are no configuration files; use the UNISONO_* variables")),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_read(
    prefix: *const c_char,
    filename: *const c_char,
    config: *mut *mut Config,
) -> Status {
    // SAFETY: the rules of ucc.h.
    let host = match unsafe { text(prefix) }.as_deref() {
        Some("OMPI") => Host::OpenMpi,
        Some("OSHMEM") => Host::OpenShmem,
        _ => Host::Other,
    };
    // SAFETY: the rules of ucc.h.
    let read =
        || unsafe { hand_out(config, "config", || refuse_file(filename).and_then(|()| read_config(host))) };
    Caller { host, ..Caller::UNKNOWN }.serve(read)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_read(
    lib: *const Library,
    filename: *const c_char,
    config: *mut *mut Config,
) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe {
        Library::serve(lib, |lib| {
            hand_out(config, "config", || refuse_file(filename).map(|()| lib.config.clone()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_release(config: *mut Config) {
    // SAFETY: the rules of ucc.h.
    unsafe { Config::destroy(config) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_release(config: *mut Config) {
    // SAFETY: the rules of ucc.h.
    unsafe { Config::destroy(config) };
}

/// Takes Unisono's settings by their names. UCC's own are accepted and have no effect.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_modify(
    config: *mut Config,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the rules of ucc.h.
    let (config, name, value) = unsafe { (borrow_mut(config, "config"), text(name), text(value)) };
    config.as_ref().map_or(Caller::UNKNOWN, |config| config.caller()).serve(|| {
        let config = config?;
        let (name, value) = name.zip(value).ok_or_else(|| crate::boundary::is_null("name or value"))?;
        let name = name.to_ascii_uppercase();
        if name.starts_with("UNISONO_") {
            config.settings.set(&name, &value)?;
        } else {
            unisono::log(
                config.settings.log,
                LogLevel::Info,
                format_args!("UCC's setting {name} has no effect"),
            );
        }
        // MPICH gives no prefix. Of the callers that give none, it is the one that sets this.
        if name == "ESTIMATED_NUM_PPN" && config.host == Host::Other {
            config.host = Host::Mpich;
        }
        config.modified.insert(name, value);
        Ok(abi::OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_modify(
    config: *mut Config,
    _component: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe { ucc_lib_config_modify(config, name, value) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_print(
    config: *const Config,
    stream: *mut libc::FILE,
    title: *const c_char,
    flags: u32,
) {
    let print = |config: &Config| {
        crate::boundary::require(stream, "stream")?;
        let mut lines = String::new();
        // SAFETY: the rules of ucc.h.
        if let Some(title) = unsafe { text(title) }.filter(|_| flags & abi::CONFIG_PRINT_HEADER != 0) {
            lines += &format!("# {title}\n");
        }
        for setting in TABLE.iter().filter(|_| flags & abi::CONFIG_PRINT_CONFIG != 0) {
            if flags & abi::CONFIG_PRINT_DOC != 0 {
                lines += &format!("# {}\n", setting.meaning);
            }
            let value =
                config.modified.get(setting.name).cloned().or_else(|| std::env::var(setting.name).ok());
            lines += &format!("{}={}\n", setting.name, value.as_deref().unwrap_or(setting.default));
        }
        let lines = CString::new(lines).map_err(Error::invalid)?;
        // SAFETY: the stream is the caller's, and the text ends in a NUL.
        unsafe { libc::fputs(lines.as_ptr(), stream) };
        Ok(abi::OK)
    };
    // SAFETY: the rules of ucc.h.
    unsafe { Config::serve(config, print) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_print(
    config: *const Config,
    stream: *mut libc::FILE,
    title: *const c_char,
    flags: u32,
) {
    // SAFETY: the rules of ucc.h.
    unsafe { ucc_lib_config_print(config, stream, title, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint) {
    for (out, number) in [(major, abi::API_MAJOR), (minor, abi::API_MINOR), (release, 0)] {
        // SAFETY: the rules of ucc.h.
        unsafe { out.as_mut() }.into_iter().for_each(|out| *out = number);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_get_version_string() -> *const c_char {
    concat!("1.8.0 (Unisono ", env!("CARGO_PKG_VERSION"), ")\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_init_version(
    major: c_uint,
    minor: c_uint,
    params: *const LibParams,
    config: *const Config,
    lib: *mut *mut Library,
) -> Status {
    // SAFETY: the rules of ucc.h.
    let (params, config) = unsafe { (borrow(params, "params"), config.as_ref()) };
    let make = || {
        let config = config.cloned().map_or_else(|| read_config(Host::Other), Ok)?;
        if major != abi::API_MAJOR {
            return Err(Error::unsupported(format_args!(
                "the program was built for UCC {major}.{minor}, not 1.x"
            )));
        }
        let params = params?;
        let is_set = params.mask & abi::LIB_PARAM_FIELD_THREAD_MODE != 0;
        Ok(Library { config, thread_mode: if is_set { params.thread_mode } else { abi::THREAD_SINGLE } })
    };
    // SAFETY: the rules of ucc.h.
    config.map_or(Caller::UNKNOWN, Config::caller).serve(|| unsafe { hand_out(lib, "lib_p", make) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_finalize(lib: *mut Library) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe { Library::destroy(lib) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_get_attr(lib: *const Library, attributes: *mut LibParams) -> Status {
    let fill = |lib: &Library| {
        // SAFETY: the rules of ucc.h.
        let attributes = unsafe { borrow_mut(attributes, "lib_attr") }?;
        fill_attributes!(attributes {
            LIB_ATTR_FIELD_THREAD_MODE => thread_mode = lib.thread_mode,
            LIB_ATTR_FIELD_COLL_TYPES => coll_types = (1 << KINDS.len()) - 1,
            LIB_ATTR_FIELD_REDUCTION_TYPES => reduction_types = (1 << OPS.len()) - 1,
            LIB_ATTR_FIELD_SYNC_TYPE => sync_type = abi::NO_SYNC_COLLECTIVES,
        });
        Ok(abi::OK)
    };
    // SAFETY: the rules of ucc.h.
    unsafe { Library::serve(lib, fill) }
}
