//! A file that is written whole at the end of long work, or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{Failure, Outcome};

pub struct Output {
    /// With links followed, so that they stay links.
    path: PathBuf,
    /// A pipe or a device, which cannot be replaced.
    is_stream: bool,
}

impl Output {
    /// Refuses a path that cannot be written, and leaves whatever is there as it was.
    pub fn check(path: &Path) -> Outcome<Self> {
        let is_stream = fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        if is_stream {
            return Ok(Self { path: path.into(), is_stream });
        }
        let output = Self { path: fs::canonicalize(path).unwrap_or(path.into()), is_stream };
        output.rehearse().map_err(|error| Failure::Usage(cannot_write(path, &error)))?;
        Ok(output)
    }

    pub fn write(&self, text: &str) -> Outcome {
        let written = if self.is_stream { fs::write(&self.path, text) } else { self.replace(text) };
        written.map_err(|error| Failure::Job(cannot_write(&self.path, &error)))
    }

    fn rehearse(&self) -> io::Result<()> {
        match File::create_new(&self.path) {
            Ok(_) => fs::remove_file(&self.path),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                File::options().append(true).open(&self.path)?;
                self.draft().map(drop)
            }
            Err(error) => Err(error),
        }
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(&self.path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(&self.path).map(drop).map_err(|failure| failure.error)
    }

    /// In the same folder, as only there can it be renamed. The umask narrows its permissions.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {path:?}: {error}")
}
