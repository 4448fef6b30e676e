//! Generates the exported functions, the constants and `mpi.h` from `functions.txt` and `constants.txt`.

mod constants;
mod table;
mod wrappers;

use std::{env, fs, path::PathBuf};

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let table = table::Table::parse(include_str!("../functions.txt"));
    let (rust_constants, c_constants) = constants::translate(include_str!("../constants.txt"));
    let prototypes: String = table.functions.iter().map(table::Function::prototypes).collect();
    let header = include_str!("../mpi.h.in")
        .replace("@CONSTANTS@", &c_constants)
        .replace("@FUNCTIONS@", &prototypes);
    fs::write(out.join("constants.rs"), rust_constants)?;
    fs::write(out.join("exports.rs"), wrappers::generate(&table))?;
    fs::write(out.join("mpi.h"), header)?;

    cc::Build::new().file("src/ops/long_double.c").compile("long_double");
    println!("cargo::rerun-if-changed=src/ops/long_double.c");
    // With this name, a preloaded copy also stands for the MPICH that a program asks for.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    }
    Ok(())
}
