//! Where there is no shared memory: no listener opens, so there are never any neighbours.

use std::{io, sync::Arc, time::Duration};

use mio::{Registry, Token};
use rankwise_core::{
    Rank, Result,
    runtime::{Channel, Outbox, PayloadId, Runtime},
    wire::Frame,
};

use super::ShmSettings;
use crate::{channel::Locality, os::Waiting};

#[derive(Debug)]
pub(crate) struct Listener {
    pub locality: Locality,
    never: Shm,
}

impl Listener {
    pub fn open() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[derive(Debug)]
pub(crate) enum Shm {}

macro_rules! never_called {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name(&self, $(_: $argument),*) $(-> $result)? {
            match *self {}
        }
    )*};
}

impl Shm {
    pub fn new(
        _: Rank,
        _: [u8; 32],
        _: Vec<Locality>,
        listener: Listener,
        _: ShmSettings,
        _: Arc<Registry>,
    ) -> Result<Self> {
        Ok(listener.never)
    }

    pub fn owns(_: Token) -> bool {
        false
    }

    never_called! {
        fn next_retry() -> Option<Duration>;
        fn retry_deliveries(&mut Runtime) -> Vec<(Rank, Outbox)>;
        fn extend(&[Locality]);
        fn reaches(Rank) -> bool;
        fn is_flushed() -> bool;
        fn has_chunk() -> bool;
        fn await_chunk(Rank, &mut Waiting) -> bool;
        fn handle_event(Token, &mut Runtime);
        fn take_ended() -> Option<(Rank, bool)>;
        fn hears_from(Rank, &mut Runtime) -> bool;
    }
}

impl Channel for Shm {
    fn connect(&mut self, _: Rank, _: &mut Runtime) {}

    fn send(&mut self, _: Rank, _: Frame, _: Option<PayloadId>, _: &mut Runtime) {}

    fn cancel(&mut self, _: &mut Runtime) {}
}
