//! Finds our MPI library, and has programs load it or be built against it.

use std::{
    env,
    ffi::{CStr, OsStr, OsString, c_char},
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::cli::{Failure, Outcome};

const SONAME: &str = "libmpi.so.12";
/// What Debian's programs ask for, and what a linker looks for.
const ALIASES: [&str; 2] = ["libmpich.so.12", "libmpi.so"];

/// Install our MPI library with its mpi.h, mpicc and mpicxx
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that gets bin, include and lib
    prefix: PathBuf,
}

/// The wheel's command sets the variable. Cargo builds the library beside the command.
fn library() -> Outcome<PathBuf> {
    let named = env::var_os("RANKWISE_MPI_LIBRARY").filter(|path| !path.is_empty());
    let path = named.map_or_else(
        || env::current_exe().map(|own| own.with_file_name("librankwise_mpi.so")),
        |path| Ok(path.into()),
    )?;
    fs::canonicalize(&path).map_err(|error| {
        Failure::Usage(format!(
            "cannot find the MPI library {path:?}: {error}; install the wheel, which has it, or run \
             `cargo build --release -p rankwise-mpi` and name the result in RANKWISE_MPI_LIBRARY"
        ))
    })
}

fn add_aliases(folder: &Path) -> io::Result<()> {
    ALIASES.iter().try_for_each(|alias| replace(&folder.join(alias), |path| symlink(SONAME, path)))
}

/// Has `command` load our library in place of MPICH, for as long as the result is kept.
pub fn preload(command: &mut Command) -> Outcome<TempDir> {
    let folder = tempfile::Builder::new().prefix("rankwise-mpi-").tempdir()?;
    let link = folder.path().join(SONAME);
    if link.to_string_lossy().contains([' ', ':', ';']) {
        let message = format!(
            "the loader cannot take {link:?}; set TMPDIR to a path without spaces or colons"
        );
        return Err(Failure::Usage(message));
    }
    symlink(library()?, &link)?;
    add_aliases(folder.path())?;
    // Only preloading wins over an RPATH. It comes last, so that a profiler's functions come before ours.
    let inherited = |name| env::var_os(name).filter(|list| !list.is_empty());
    let list = |parts: [Option<OsString>; 2]| {
        Vec::from_iter(parts.into_iter().flatten()).join(OsStr::new(":"))
    };
    command.env("LD_PRELOAD", list([inherited("LD_PRELOAD"), Some(link.into())]));
    command
        .env("LD_LIBRARY_PATH", list([Some(folder.path().into()), inherited("LD_LIBRARY_PATH")]));
    Ok(folder)
}

pub fn install(Arguments { prefix }: &Arguments) -> Outcome {
    let library = library()?;
    let header = header(&library)
        .map_err(|error| Failure::Usage(format!("{library:?} is not our MPI library: {error}")))?;
    let write = || {
        ["bin", "include", "lib"]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(prefix.join(folder)))?;
        let contents = fs::read(&library)?;
        for (path, contents, mode) in [
            (Path::new("lib").join(SONAME), &contents[..], 0o755),
            ("include/mpi.h".into(), &header, 0o644),
            ("bin/mpicc".into(), include_bytes!("mpicc"), 0o755),
            ("bin/mpicxx".into(), include_bytes!("mpicc"), 0o755),
        ] {
            replace(&prefix.join(path), |path| {
                fs::write(path, contents)
                    .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
            })?;
        }
        add_aliases(&prefix.join("lib"))
    };
    let other = prefix.join("include/mpi.h");
    if fs::read_to_string(&other).is_ok_and(|text| !text.contains("RANKWISE_MPI")) {
        return Err(Failure::Usage(format!(
            "{other:?} is another MPI's; choose a folder of its own"
        )));
    }
    write().map_err(|error| Failure::Job(format!("cannot install in {prefix:?}: {error}")))
}

/// A program that has the old file mapped keeps it.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let _ = fs::remove_file(path);
    make(path)
}

fn header(library: &Path) -> Result<Vec<u8>, libloading::Error> {
    // SAFETY: loading our library runs nothing, and that symbol points to a text with a zero at its end.
    unsafe {
        let library = libloading::Library::new(library)?;
        Ok(CStr::from_ptr(**library.get::<*const *const c_char>(c"RANKWISE_MPI_HEADER")?)
            .to_bytes()
            .into())
    }
}
