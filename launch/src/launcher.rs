//! Tells from the environment which launcher started this process.

use std::fmt;

use unisono_core::settings::JOB_VARIABLE;
use unisono_core::{Error, Result};

use crate::environment::variable;

/// A way in which ranks find each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launcher {
    /// `unisono run`.
    Unisono,
    /// Open MPI's mpirun, and `srun --mpi=pmix`.
    Pmix,
    /// The mpiexec of MPICH and Intel MPI, and `srun --mpi=pmi2`.
    Pmi,
    /// torchrun, and whatever else sets `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`.
    Torch,
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unisono => "unisono",
            Self::Pmix => "pmix",
            Self::Pmi => "pmi",
            Self::Torch => "torch",
        })
    }
}

/// What to do if one of these variables counts several ranks, and yet there is no way to join them.
const REMEDIES: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_SIZE", "use an mpirun that has PMIx, or pass its PMIX_* variables on"),
    ("PMI_SIZE", "turn on its PMIx support, or pass PMI_FD on"),
    ("LOCAL_WORLD_SIZE", "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"),
    ("SLURM_STEP_NUM_TASKS", "give srun `--mpi=pmix` or `--mpi=pmi2`"),
];

impl Launcher {
    /// The launcher that started this process, if one did. It is an error if something started several ranks
    /// that cannot find each other, since each would take itself for a whole job.
    pub fn detect() -> Result<Option<Self>> {
        Self::among(&variable)
    }

    /// Launchers nest, and a rank inherits the variables of all. Those that are usually innermost come first.
    fn among(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let has = |name| variable(name).is_some();
        let is_several = |name| variable(name).and_then(|size| size.parse::<u32>().ok()) > Some(1);
        let has_torch = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"].into_iter().all(has);
        let has_pmi = has("PMI_FD") || has("PMI_PORT");
        let namespace = variable("PMIX_NAMESPACE").filter(|_| has("PMIX_RANK"));
        let pmix_step = namespace.as_deref().and_then(|name| name.strip_prefix("slurm.pmix."));
        let pmi_step = variable("PMI_JOBID").filter(|_| has("SLURM_STEP_ID"));

        // A step of one task is typically a shell. It, and any step around ours, is not the job.
        let our_step = variable("SLURM_JOB_ID").zip(variable("SLURM_STEP_ID"));
        let our_step = our_step.map(|(job, step)| format!("{job}.{step}"));
        let is_job = |step: &str| {
            has("SLURM_HET_SIZE") || our_step.as_deref() == Some(step) && is_several("SLURM_STEP_NUM_TASKS")
        };
        let candidates = [
            (Self::Unisono, has(JOB_VARIABLE)),
            (Self::Torch, has_torch && has("TORCHELASTIC_RUN_ID")),
            // Only mpiexec sets this.
            (Self::Pmi, has_pmi && has("MPI_LOCALNRANKS")),
            (Self::Pmix, namespace.is_some() && pmix_step.is_none()),
            (Self::Torch, has_torch && variable("WORLD_SIZE").is_some_and(|size| size != "1")),
            (Self::Pmix, pmix_step.is_some_and(is_job)),
            (Self::Pmi, has_pmi && pmi_step.as_deref().is_none_or(is_job)),
        ];
        if let Some((launcher, _)) = candidates.into_iter().find(|(_, is_present)| *is_present) {
            return Ok(Some(launcher));
        }
        REMEDIES.into_iter().find(|(name, _)| is_several(name)).map_or(Ok(None), |(name, remedy)| {
            Err(Error::unsupported(format_args!(
                "{name} shows that another launcher started several ranks, but it gives them no way to find \
                 each other; {remedy}"
            )))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: &str = "SLURM_JOB_ID=7 SLURM_NTASKS=8";
    const SRUN: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4";
    const NEXT_SRUN: &str = "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2";
    const SHELL: &str = "SLURM_STEP_NUM_TASKS=1 PMI_SIZE=1";
    const SLURM_PMIX: &str = "PMIX_NAMESPACE=slurm.pmix.7.0 PMIX_RANK=0";
    const SLURM_PMI: &str = "PMI_FD=9 PMI_JOBID=7.0 PMI_SIZE=4";
    const MPIRUN: &str = "PMIX_NAMESPACE=prterun-a-1@1 PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2";
    const MPIEXEC: &str = "PMI_FD=6 PMI_SIZE=2 MPI_LOCALNRANKS=2";
    const PLAIN: &str = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=1";
    const AGENT: &str = "TORCHELASTIC_RUN_ID=none";

    /// Later layers are further inside, and overwrite.
    fn detect(layers: &[&str]) -> Result<Option<Launcher>> {
        let pairs =
            || layers.iter().flat_map(|layer| layer.split(' ')).filter_map(|pair| pair.split_once('='));
        Launcher::among(&|name| pairs().rfind(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    #[test]
    fn the_innermost_launcher_is_chosen() {
        let cases: [(&[&str], _); 10] = [
            (&[SRUN, SLURM_PMIX], Launcher::Pmix),
            (&[SRUN, SLURM_PMI], Launcher::Pmi),
            (&[SRUN, SLURM_PMI, MPIRUN], Launcher::Pmix),
            (&[SRUN, SLURM_PMIX, MPIEXEC], Launcher::Pmi),
            (&[SRUN, SLURM_PMIX, NEXT_SRUN, "PMI_FD=9 PMI_JOBID=7.1"], Launcher::Pmi),
            (&[SRUN, SLURM_PMIX, PLAIN], Launcher::Torch),
            (&[SRUN, PLAIN], Launcher::Torch),
            (&[MPIRUN, PLAIN, AGENT], Launcher::Torch),
            (&[PLAIN, MPIRUN], Launcher::Pmix),
            (&[MPIRUN, PLAIN, AGENT, "UNISONO_JOB=0"], Launcher::Unisono),
        ];
        for (layers, expected) in cases {
            assert_eq!(detect(layers), Ok(Some(expected)), "{layers:?}");
        }
    }

    #[test]
    fn a_batch_script_or_a_shell_is_no_launcher() {
        let cases: [&[&str]; 5] =
            [&[], &[BATCH], &[SRUN, SLURM_PMIX, SHELL], &[SRUN, SLURM_PMI, SHELL], &[PLAIN, "WORLD_SIZE=1"]];
        for layers in cases {
            assert_eq!(detect(layers), Ok(None), "{layers:?}");
        }
    }

    #[test]
    fn ranks_that_cannot_meet_are_told_the_remedy() {
        let cases: [&[&str]; 3] =
            [&[SRUN], &[SRUN, SLURM_PMIX, SHELL, NEXT_SRUN], &[SRUN, SLURM_PMI, SHELL, NEXT_SRUN]];
        for layers in cases {
            assert!(detect(layers).unwrap_err().to_string().ends_with("`--mpi=pmix` or `--mpi=pmi2`"));
        }
    }
}
