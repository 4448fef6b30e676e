//! Frames, and their bytes.

mod agreement;
mod checksum;
mod codec;
mod compression;
mod frame;
mod traffic;

pub use self::{
    agreement::{Decision, Note, Report, Vote, Word},
    checksum::{Checksum, seal, unseal},
    codec::{DecodeError, VERSION, decode, encode, encode_within, error_fields},
    compression::{CompressedHeader, Compressible, CompressionTable},
    frame::{Frame, Header, MessageId, Move, Snapshot},
    traffic::Traffic,
};
