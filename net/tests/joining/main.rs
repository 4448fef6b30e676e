//! Jobs start under any launcher and in any order, or say what is in the way. All on loopback.

mod addresses;
#[cfg(target_os = "linux")]
mod children;
mod encryption;
mod launchers;
mod meeting;
mod mocks;
#[path = "../../../tests/suite/port.rs"]
mod port;
mod process;
mod stores;
mod strangers;

use std::{
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{ErrorKind, Result, op::Sum};
use rankwise_net::Builder;

/// Tells a hang from a busy machine; it is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(60);

fn sum(builder: Builder, value: usize) -> Result<usize> {
    let mut sum = [value];
    builder.init()?.allreduce(&mut sum, Sum)?;
    Ok(sum[0])
}

fn count_ranks(builder: Builder) -> Result<usize> {
    sum(builder, 1)
}

fn blame<T>(result: &Result<T>) -> Option<(ErrorKind, &[usize])> {
    result.as_ref().err().map(|error| (error.kind(), error.ranks()))
}

fn message<T>(result: &Result<T>) -> String {
    result.as_ref().err().map(ToString::to_string).unwrap_or_default()
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A connection to `port`, once something listens there.
fn dial(port: u16) -> TcpStream {
    let stream = wait_for(|| TcpStream::connect(("127.0.0.1", port)).ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}
