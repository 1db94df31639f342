//! What every report says of where it was made.

use std::env;

use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};
use unisono::settings::Setting;
use unisono_reduce::Isa;

/// The build and the hardware.
#[derive(Serialize)]
pub struct Machine {
    pub version: &'static str,
    pub host: String,
    pub cpu: String,
    pub cores: u32,
    pub isa: String,
}

impl Machine {
    pub fn with_cores(cores: u32) -> Self {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            host: System::host_name().unwrap_or_default(),
            cpu: brand.unwrap_or(env::consts::ARCH).to_owned(),
            cores,
            isa: Isa::best().to_string(),
        }
    }
}

/// The value that the environment gives a setting. As in the library, a name may be in any letter case.
pub fn value_given(setting: &Setting) -> Option<String> {
    let (_, value) = env::vars_os().filter(|(name, _)| name.eq_ignore_ascii_case(setting.name)).last()?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
