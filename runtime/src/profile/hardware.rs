//! What a profile records of the machine that it was measured on.

use std::env::consts::ARCH;

use unisono_core::{Error, Result};

use super::Profile;

#[derive(Clone)]
pub struct Hardware {
    pub processor: String,
    /// All that the machine has, however few of them this process may use.
    pub cpus: u32,
}

impl Hardware {
    pub fn here() -> Self {
        // SAFETY: the call takes no pointer.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as u32;
        // It must read back from a line of a profile.
        let processor = processor().replace(['#', '"', '\0'], " ");
        Self { processor: processor.split_whitespace().collect::<Vec<_>>().join(" "), cpus }
    }
}

/// One spelling of a processor's name.
pub fn normalized(processor: &str) -> String {
    processor.split_whitespace().collect::<String>().to_lowercase()
}

/// Opening `/proc/cpuinfo` sleeps for 10 ms on some kernels. A virtual machine's brand may name no model.
#[cfg(target_arch = "x86_64")]
fn processor() -> String {
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 processor has the instruction.
    let ask = |leaf| unsafe { std::arch::x86_64::__cpuid(leaf) };
    let words =
        (0x8000_0002..=0x8000_0004).map(ask).flat_map(|part| [part.eax, part.ebx, part.ecx, part.edx]);
    let (brand, version): (Vec<u8>, _) = (words.flat_map(u32::to_le_bytes).collect(), ask(1).eax);
    let family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
    let model = version >> 4 & 0xf | version >> 12 & 0xf0;
    format!("{} ({ARCH} family {family} model {model})", String::from_utf8_lossy(&brand))
}

#[cfg(not(target_arch = "x86_64"))]
fn processor() -> String {
    let register = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    format!("{ARCH} {}", register.unwrap_or_default())
}

impl Profile {
    /// Fails if it was measured on other hardware than this machine's.
    pub fn check_hardware(&self) -> Result<()> {
        self.check_on(&Hardware::here())
    }

    pub(super) fn check_on(&self, Hardware { processor, cpus }: &Hardware) -> Result<()> {
        let is_alike = self.processor.as_deref().is_none_or(|its| normalized(its) == normalized(processor))
            && self.cpus.is_none_or(|its| its == *cpus);
        let complaint =
            || self.is_foreign(&format!("this machine has {}", describe(Some(processor), Some(*cpus))));
        if is_alike { Ok(()) } else { Err(complaint()) }
    }

    pub(super) fn is_foreign(&self, but: &str) -> Error {
        let (file, hardware) = (self.file.display(), describe(self.processor.as_deref(), self.cpus));
        Error::invalid(format_args!("profile {file} was measured on {hardware}, but {but}"))
    }
}

fn describe(processor: Option<&str>, cpus: Option<u32>) -> String {
    let parts = [cpus.map(|cpus| format!("{cpus} CPUs")), processor.map(|name| format!("{name:?}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" of ")
}
