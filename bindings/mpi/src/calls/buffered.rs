//! The buffers of `MPI_Bsend`. The core keeps each message's copy, so only the size of a buffer is used.

use std::{collections::VecDeque, mem::take};

use super::{Part, operation::Work};
use crate::{
    misuse,
    prelude::*,
    requests::{Communication, Request},
};

/// The process's. A communicator may have its own.
static BUFFER: SendBuffer = SendBuffer::new();

pub struct SendBuffer(Mutex<Option<Attached>>);

struct Attached {
    address: Address,
    size: usize,
    /// Each with the bytes that it takes.
    sends: VecDeque<(Part, usize)>,
    used: usize,
}

/// Starts the buffered `send` of `bytes`, if there is room.
pub fn post(comm: &Comm, bytes: usize, send: impl FnOnce() -> Result<Part>) -> Result<()> {
    let mut buffer = Some(lock(&comm.send_buffer.0))
        .filter(|own| own.is_some())
        .unwrap_or_else(|| lock(&BUFFER.0));
    let Some(Attached { address, size, sends, used }) = &mut *buffer else {
        fail!(MPI_ERR_BUFFER, "no buffer is attached");
    };
    let has_room = |used: usize| address.0 == MPI_BUFFER_AUTOMATIC || used + bytes <= *size;
    // Sends mostly end in order, so the others are looked at only if they must be.
    let mut index = 0;
    // For the checker each look is a choice.
    while !(misuse::is_verified() && has_room(*used))
        && let Some((part, taken)) = sends.get(index)
    {
        if part.test() {
            *used -= taken;
            sends.remove(index).map(|(part, _)| part.wait()).transpose()?;
        } else if has_room(*used) {
            break;
        } else {
            index += 1;
        }
    }
    ensure!(
        has_room(*used),
        MPI_ERR_BUFFER,
        "{bytes} bytes do not fit the buffer of {size}, of which {used} are in use"
    );
    sends.push_back((send()?, bytes));
    *used += bytes;
    Ok(())
}

impl SendBuffer {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn attach(&self, address: Address, size: i64) -> Result<()> {
        let size = if address.0 == MPI_BUFFER_AUTOMATIC { 0 } else { Count::of(size, "the size")? };
        let mut buffer = lock(&self.0);
        ensure!(buffer.is_none(), MPI_ERR_BUFFER, "a buffer is attached already");
        *buffer = Some(Attached { address, size, sends: VecDeque::new(), used: 0 });
        Ok(())
    }

    fn detach<N: Integer>(&self, address: Address, size: Out<N>) -> Result<()> {
        let address = address.out::<Address>("buffer_addr")?;
        self.flush()?;
        let (own_address, own_size) =
            lock(&self.0).take().map_or((Address(0), 0), |own| (own.address, own.size));
        address.set(own_address).and(size.set_number(Some(own_size)))
    }

    fn take_sends(&self) -> impl Iterator<Item = Part> {
        let sends = lock(&self.0).as_mut().map(|own| (take(&mut own.sends), take(&mut own.used)).0);
        sends.into_iter().flatten().map(|(part, _)| part)
    }

    pub fn flush(&self) -> Result<()> {
        self.take_sends().try_for_each(|part| Ok(part.wait().map(drop)?))
    }

    fn start_flush(&self, comm: Ref<Comm>, request: Out<c_int>) -> Result<()> {
        Request::Communication(Communication::of(
            Work::NOTHING.on(comm)?,
            self.take_sends().collect(),
        ))
        .publish(request)
    }
}

pub fn buffer_attach(address: Address, size: i64) -> Result<()> {
    BUFFER.attach(address, size)
}

pub fn buffer_detach<N: Integer>(address: Address, size: Out<N>) -> Result<()> {
    BUFFER.detach(address, size)
}

pub fn buffer_flush() -> Result<()> {
    BUFFER.flush()
}

pub fn buffer_iflush(request: Out<c_int>) -> Result<()> {
    BUFFER.start_flush(Comm::find(MPI_COMM_SELF)?, request)
}

pub fn comm_attach_buffer(comm: Ref<Comm>, address: Address, size: i64) -> Result<()> {
    comm.send_buffer.attach(address, size)
}

pub fn comm_detach_buffer<N: Integer>(
    comm: Ref<Comm>,
    address: Address,
    size: Out<N>,
) -> Result<()> {
    comm.send_buffer.detach(address, size)
}

pub fn comm_flush_buffer(comm: Ref<Comm>) -> Result<()> {
    comm.send_buffer.flush()
}

pub fn comm_iflush_buffer(comm: Ref<Comm>, request: Out<c_int>) -> Result<()> {
    comm.send_buffer.start_flush(comm.clone(), request)
}
