//! Gives all ranks the same profile, whatever each finds on its own disk: rank 0's, or none.
//!
//! Each rank's stamp travels with its introduction. So nothing more is exchanged, unless some lack rank 0's text.

use bytemuck::{Pod, Zeroable};
use unisono_core::settings::ProfileSource;
use unisono_core::{Bootstrap, Channel, ContextRank, Result};

use super::hardware::{Hardware, normalized};
use super::{MARK, Profile, parse};

/// A bootstrap can only allgather, so every rank receives the text once for each rank.
const MOST_GATHERED_BYTES: u64 = 64 << 20;

/// What a rank tells the others of its profile and its machine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    /// Of the profile's [gist](Profile::gist), which is empty if the rank has none.
    digest: u64,
    len: u32,
    cpus: u32,
    processor: u64,
}

impl Stamp {
    pub fn of(profile: &Profile) -> Self {
        Self::on(profile, &Hardware::here())
    }

    fn on(profile: &Profile, hardware: &Hardware) -> Self {
        let (gist, processor) = (profile.gist(), digest(&normalized(&hardware.processor)));
        Self { digest: digest(&gist), len: gist.len() as u32, cpus: hardware.cpus, processor }
    }
}

fn digest(text: &str) -> u64 {
    Channel::default().derive_from_bytes(text.as_bytes()).0
}

impl Profile {
    /// Tells profiles apart by their statements, whatever their remarks and blank lines.
    pub fn digest(&self) -> u64 {
        digest(&Vec::from_iter(self.gist().lines().filter(|line| !line.is_empty())).join("\n"))
    }

    /// What a rank brings to the agreement. Only rank 0 need see the file that the setting names.
    pub(crate) fn of_rank(rank: ContextRank, source: &ProfileSource) -> Result<Self> {
        match source {
            ProfileSource::File(file) if rank.0 > 0 && !file.exists() => Ok(Self::default()),
            _ => Self::find(source).map(Option::unwrap_or_default),
        }
    }

    /// The job's profile, and a warning for rank 0 to give. Every rank calls it, with all ranks' stamps.
    pub(crate) fn agree(
        self,
        bootstrap: &mut dyn Bootstrap,
        stamps: &[Stamp],
    ) -> Result<(Self, Option<String>)> {
        let (first, file) = (stamps[0], self.file.display().to_string());
        let ignored = |warning| Ok((Self::default(), Some(warning)));
        let other = stamps.iter().position(|its| its.len > 0 && its.digest != first.digest);
        let profile = match other {
            None if first.len == 0 => return Ok((Self::default(), None)),
            Some(rank) if first.len == 0 => {
                return ignored(format!("rank {rank} has a profile and rank 0 has none, so none is used"));
            }
            _ if stamps.iter().all(|its| its.digest == first.digest) => self,
            _ if u64::from(first.len) * stamps.len() as u64 > MOST_GATHERED_BYTES => {
                return ignored(format!(
                    "profile {file} is ignored: in so large a job, all ranks must see it"
                ));
            }
            _ => self.first_ranks(bootstrap, stamps)?,
        };
        let processor = profile.processor.as_deref().map(|name| digest(&normalized(name)));
        let is_foreign = |its: &Stamp| {
            processor.is_some_and(|known| known != its.processor)
                || profile.cpus.is_some_and(|known| known != its.cpus)
        };
        if let Some(rank) = stamps.iter().position(is_foreign) {
            let elsewhere = || profile.is_foreign(&format!("rank {rank} runs on other hardware"));
            let reason = profile.check_hardware().err().filter(|_| rank == 0).unwrap_or_else(elsewhere);
            return ignored(format!("{reason}; it is ignored"));
        }
        Ok((profile, other.map(|rank| format!("rank {rank} has another profile than {file}, which all use"))))
    }

    fn first_ranks(self, bootstrap: &mut dyn Bootstrap, stamps: &[Stamp]) -> Result<Self> {
        let (len, mut gist) = (stamps[0].len as usize, self.gist().into_bytes());
        gist.resize(len, 0);
        let gists = bootstrap.allgather(&gist)?;
        match stamps[bootstrap.rank().index()].digest == stamps[0].digest {
            true => Ok(self),
            false => Self::parse("of rank 0", &String::from_utf8_lossy(&gists[..len])),
        }
    }

    /// Its text with no comment but the marks, and with each statement on the line where it was.
    fn gist(&self) -> String {
        let line = |(statement, is_measured): (&str, bool)| {
            [statement, if is_measured { MARK } else { "" }].concat()
        };
        parse::statements(&self.text).map(line).collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_node_of_other_hardware_makes_all_ranks_ignore_the_profile() {
        let (profile, here) = (Profile::for_this_machine("p".into()), Hardware::here());
        let others = [
            Hardware { cpus: here.cpus + 1, ..here.clone() },
            Hardware { processor: "Z80".into(), ..here.clone() },
        ];
        for other in others {
            let stamps = [&here, &here, &other].map(|hardware| Stamp::on(&profile, hardware));
            for mut link in crate::launch::in_process(3).unwrap() {
                // No other rank is running, so an exchange would not end.
                let (agreed, warning) = profile.clone().agree(&mut link, &stamps).unwrap();
                assert_eq!(agreed, Profile::default());
                assert!(warning.unwrap().ends_with("but rank 2 runs on other hardware; it is ignored"));
            }
        }
    }
}
