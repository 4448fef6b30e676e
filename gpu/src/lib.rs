//! Device memory as the data plane of the same schedules and the same endpoint.
//!
//! From the pure to the particular:
//!
//! - [`carrier`] decides how a message is cut up and which way each part goes. It is a pure machine.
//! - [`plane`] joins that to an endpoint and to any [`device::DeviceApi`].
//! - [`cuda`] is the one real device, and the only module that calls the driver.

mod buffer;
pub mod carrier;
pub mod cuda;
pub mod device;
mod note;
pub mod plane;

pub use buffer::{DeviceMut, DeviceRef, DeviceVec, StreamOrdered};
pub use cuda::context;
pub use cudarc;
