//! What stands in for `introspection.rs` on other systems.

pub(crate) fn callers() -> Vec<(String, u64)> {
    Vec::new()
}

pub(crate) fn python_callers() -> Option<Vec<(String, u32)>> {
    None
}

pub(crate) fn open_files() -> Option<Vec<std::fs::FileType>> {
    None
}
