//! What all layers speak of: ranks and groups, errors, buffers, element types, operators and their kernels.

mod buffer;
pub(crate) mod by_number;
mod collective;
mod datatype;
mod device_buffer;
mod element;
mod error;
mod fp8;
mod group;
mod limits;
mod loss;
mod members;
mod message;
pub mod op;
mod options;
mod scattered;
mod strided;
mod type_map;

pub use self::{
    buffer::{Buffer, BufferMut, Memory},
    collective::Collective,
    datatype::{Datatype, DisjointView, View},
    device_buffer::{DeviceSpan, Queue, StreamOrder},
    element::{DupWord, Element, GrowWord, Length, RootWord, SplitWord, Tally, WorkerCount},
    error::{Error, ErrorKind, Result},
    fp8::{f8e4m3, f8e5m2},
    group::Group,
    limits::{Limits, Pool},
    loss::Loss,
    members::{GroupId, Members},
    message::{
        ANY_PEER, ANY_TAG, Contents, Envelope, Filter, Fragment, MessageOp, RequestId, Status, Tag,
    },
    options::Options,
    scattered::Scattered,
    strided::{Strided, StridedMut},
    type_map::{Runs, TypeMap},
};
pub(crate) use self::{
    collective::Holders,
    error::{WholeError, distinct},
};
