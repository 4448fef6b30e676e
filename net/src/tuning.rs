//! Fetches a tuning file.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use rankwise_core::{
    Error, Result,
    algorithms::Tuning,
    settings::{Document, MOST_FILE_BYTES},
};

pub(crate) fn load(path: &Path) -> Result<Arc<Tuning>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::invalid(format!("cannot read {path:?}: {error}")))?;
    Tuning::read(&Document::new(path.display(), &bytes)?).map(Arc::new)
}
