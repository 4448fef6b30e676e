//! The calls that communicate. Each describes an [`Operation`], whatever its form.

pub mod buffered;
mod buffers;
pub mod direct;
mod exchange;
pub mod movement;
pub mod neighbours;
mod operation;
pub mod point_to_point;
pub mod probes;
pub mod reductions;
mod transfer;

pub use self::{
    buffers::{Blocks, Buffer, Data, Scratch},
    operation::{Operation, Outcome, Part, Parts},
    point_to_point::LARGEST_TAG,
};
