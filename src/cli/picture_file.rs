//! The files that plots and traces are written to.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::{Failure, Outcome, progress};

/// Refuses a path that cannot be written, and leaves whatever is there as it was.
pub fn check(what: &str, path: &Path) -> Outcome {
    let outcome = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().append(true).open(path).map(drop)
        }
        Err(error) => Err(error),
    };
    outcome.map_err(|error| Failure::Usage(cannot_write(what, path, &error)))
}

pub fn write(
    what: &str,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Outcome {
    let bar = progress::bar(0, "bytes");
    let style = indicatif::ProgressStyle::with_template("{spinner} writing the {msg}: {bytes}");
    let bar = bar.with_style(style.map_err(Failure::job)?).with_message(what.to_owned());
    let outcome = File::create(path).and_then(|file| fill(&mut bar.wrap_write(file)));
    bar.finish_and_clear();
    outcome.map_err(|error| Failure::Job(cannot_write(what, path, &error)))
}

fn cannot_write(what: &str, path: &Path, error: &io::Error) -> String {
    format!("cannot write the {what} to {path:?}: {error}")
}
