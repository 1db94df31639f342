//! With the feature `sharp`, compiles `src/sharp/shim.c` against the header of the user's SHARP.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "sharp")]
    sharp::compile_shim();
}

#[cfg(feature = "sharp")]
mod sharp {
    use std::env;
    use std::path::PathBuf;

    const SHIM: &str = "src/sharp/shim.c";
    const HEADER: &str = "include/sharp/api/sharp_coll.h";
    /// The first that is set names the installation. HPC-X sets the second.
    const VARIABLES: [&str; 2] = ["SHARP_HOME", "HPCX_SHARP_DIR"];
    /// Where NVIDIA's packages put it.
    const USUAL_HOME: &str = "/opt/mellanox/sharp";

    pub fn compile_shim() {
        println!("cargo::rerun-if-changed={SHIM}");
        VARIABLES.iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
        let named = VARIABLES.iter().filter_map(env::var_os).find(|home| !home.is_empty());
        let home = PathBuf::from(named.unwrap_or(USUAL_HOME.into()));
        let header = home.join(HEADER);
        if home.is_relative() || !header.exists() {
            return println!(
                "cargo::error=the feature `sharp` needs NVIDIA's header, and {} was not found; set SHARP_HOME \
                 to the absolute path of the folder that holds {HEADER}, such as the `sharp` folder of HPC-X",
                header.display()
            );
        }
        println!("cargo::rerun-if-changed={}", header.display());
        cc::Build::new()
            .file(SHIM)
            .include(home.join("include"))
            .define("SHARP_LIBRARIES", format!("{:?}", home.join("lib/")).as_str())
            .compile("unisono_sharp");
    }
}
