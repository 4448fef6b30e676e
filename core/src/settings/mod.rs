//! Reads what people type: quantities with units, and TOML files. The caller fetches the bytes.

mod document;
mod tuning;
pub mod units;

pub use document::{Document, MOST_FILE_BYTES, Section, Value};
