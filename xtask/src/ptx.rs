//! Compiles the GPU kernels to the PTX that is committed, and checks that text.

mod nvrtc;

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::conda;

const DIRECTORY: &str = "cuda/kernels";

struct Module {
    name: &'static str,
    /// The compute capabilities that it is assembled for. The first is the PTX's target.
    capabilities: &'static [u32],
}

const MODULES: &[Module] =
    &[Module { name: "reduce", capabilities: &[70, 90] }, Module { name: "multimem", capabilities: &[90] }];

/// Writes the PTX of every module.
pub fn regenerate(shell: &Shell) -> Result<()> {
    let tools = conda::CUDA_COMPILERS.ensure(shell)?;
    for module in MODULES {
        shell.write_file(module.ptx_path(), module.compile(shell, &tools)?)?;
    }
    Ok(())
}

pub fn install(shell: &Shell) -> Result<()> {
    conda::CUDA_COMPILERS.ensure(shell).map(drop)
}

/// The tier: the committed PTX is what the sources give, and its kernels fit in registers.
pub fn check(shell: &Shell) -> Result<()> {
    let tools = conda::CUDA_COMPILERS.ensure(shell)?;
    for module in MODULES {
        let path = module.ptx_path();
        let is_current = shell.read_file(&path)? == module.compile(shell, &tools)?;
        ensure!(is_current, "{path} is not what its sources give; run `cargo xtask ptx`");
        for capability in module.capabilities {
            assemble(shell, &tools, &path, *capability)?;
        }
    }
    Ok(())
}

impl Module {
    fn ptx_path(&self) -> String {
        format!("{DIRECTORY}/{}.ptx", self.name)
    }

    fn compile(&self, shell: &Shell, tools: &Path) -> Result<String> {
        let (directory, file) = (shell.current_dir().join(DIRECTORY), format!("{}.cu", self.name));
        let options = [
            &format!("--gpu-architecture=compute_{}", self.capabilities[0]),
            &format!("--include-path={}", directory.display()),
            "--std=c++17",
            "--device-as-default-execution-space",
            // Results must have the bits of the CPU's.
            "--fmad=false",
            "--ftz=false",
            "--prec-div=true",
        ];
        let source = shell.read_file(directory.join(&file))?;
        let ptx = nvrtc::compile(&tools.join("lib"), &file, &source, &options)?;
        Ok(format!("// Generated from {file} by `cargo xtask ptx`.\n{}", compact(&ptx)))
    }
}

/// Drops comments and padding, which are much of the text.
fn compact(ptx: &str) -> String {
    let lines = ptx.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty() && !line.starts_with("//")).map(|line| line + "\n").collect()
}

fn assemble(shell: &Shell, tools: &Path, path: &str, capability: u32) -> Result<()> {
    let (scratch, gpu) = (shell.create_temp_dir()?, format!("sm_{capability}"));
    let cubin = scratch.path().join("module.cubin");
    let strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"];
    let ptxas = cmd!(shell, "{tools}/bin/ptxas --verbose {strict...} --gpu-name {gpu} -o {cubin} {path}");
    let output = ptxas.ignore_status().output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ptxas refuses {path} for {gpu}:\n{report}");
    let registers: Vec<u32> =
        report.split("Used ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect();
    let (least, most) = (registers.iter().min().unwrap_or(&0), registers.iter().max().unwrap_or(&0));
    let kernels = registers.len();
    eprintln!("{path} on {gpu}: {kernels} kernels, {least} to {most} registers, no spills or local memory");
    Ok(())
}
