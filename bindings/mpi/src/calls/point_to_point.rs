//! Sends and receives.

use rankwise_core::types::{Filter, Tag};

use super::{Buffer, Data, Operation, operation::Work, transfer::Transfer};
use crate::{misuse, prelude::*};

pub const LARGEST_TAG: c_int = (1 << 30) - 1;

#[inline(always)]
pub fn check_tag(tag: c_int) -> Result<u32> {
    ensure!(
        (0..=LARGEST_TAG).contains(&tag),
        MPI_ERR_TAG,
        "a tag is from 0 to {LARGEST_TAG}, not {tag}"
    );
    Ok(tag as u32)
}

/// `None` for `MPI_PROC_NULL`, here and below.
#[inline(always)]
pub fn filter(source: c_int, tag: c_int, comm: &Comm) -> Result<Option<Filter>> {
    let tag = (tag != MPI_ANY_TAG).then(|| check_tag(tag).map(Tag::from)).transpose()?;
    Ok(match source {
        MPI_PROC_NULL => None,
        MPI_ANY_SOURCE => Some(Filter { peer: None, tag }),
        _ => Some(Filter { peer: Some(comm.peer(source)?), tag }),
    })
}

#[inline(always)]
fn sending(
    data: Data,
    dest: c_int,
    tag: c_int,
    comm: &Comm,
    is_synchronous: bool,
) -> Result<Option<Transfer>> {
    let tag = check_tag(tag)?.into();
    (dest != MPI_PROC_NULL)
        .then(|| Ok(Transfer::send(data, comm.peer(dest)?, tag, is_synchronous)))
        .transpose()
}

/// Programs pass any address where there is no peer.
#[inline(always)]
fn data_for(peer: c_int, buffer: Buffer) -> Result<Data> {
    if peer == MPI_PROC_NULL { Buffer { count: buffer.count.min(0), ..buffer } } else { buffer }
        .data()
}

#[inline(always)]
fn receiving(buffer: Buffer, source: c_int, tag: c_int, comm: &Comm) -> Result<Option<Transfer>> {
    let data = data_for(source, buffer)?;
    Ok(filter(source, tag, comm)?.map(|filter| Transfer::receive(data, filter)))
}

#[inline(always)]
pub fn send(buffer: Buffer, dest: c_int, tag: c_int, comm: Ref<Comm>) -> Result<Operation> {
    let send = sending(data_for(dest, buffer)?, dest, tag, &comm, false)?;
    Work::Messages { receive: None, send, tag: None }.on(comm)
}

pub fn ssend(buffer: Buffer, dest: c_int, tag: c_int, comm: Ref<Comm>) -> Result<Operation> {
    let send = sending(data_for(dest, buffer)?, dest, tag, &comm, true)?;
    Work::Messages { receive: None, send, tag: None }.on(comm)
}

pub fn bsend(buffer: Buffer, dest: c_int, tag: c_int, comm: Ref<Comm>) -> Result<Operation> {
    let send = sending(data_for(dest, buffer)?.copied(), dest, tag, &comm, false)?;
    send.map_or(Work::NOTHING, Work::Buffered).on(comm)
}

#[inline(always)]
pub fn recv(buffer: Buffer, source: c_int, tag: c_int, comm: Ref<Comm>) -> Result<Operation> {
    Work::Messages { receive: receiving(buffer, source, tag, &comm)?, send: None, tag: None }
        .on(comm)
}

#[inline(always)]
pub fn sendrecv(
    input: Buffer,
    dest: c_int,
    send_tag: c_int,
    output: Buffer,
    source: c_int,
    receive_tag: c_int,
    comm: Ref<Comm>,
) -> Result<Operation> {
    if ![dest, source].contains(&MPI_PROC_NULL)
        && input.count.min(output.count) > 0
        && input.datatype == output.datatype
    {
        misuse::note_buffers(input.address, output.address);
    }
    exchange(input, dest, send_tag, output, source, receive_tag, comm)
}

#[inline(always)]
fn exchange(
    input: Buffer,
    dest: c_int,
    send_tag: c_int,
    output: Buffer,
    source: c_int,
    receive_tag: c_int,
    comm: Ref<Comm>,
) -> Result<Operation> {
    let data = data_for(dest, input)?;
    let data = if input.address == output.address { data.copied() } else { data };
    let send = sending(data, dest, send_tag, &comm, false)?;
    Work::Messages { receive: receiving(output, source, receive_tag, &comm)?, send, tag: None }
        .on(comm)
}

pub fn sendrecv_replace(
    buffer: Buffer,
    dest: c_int,
    send_tag: c_int,
    source: c_int,
    receive_tag: c_int,
    comm: Ref<Comm>,
) -> Result<Operation> {
    exchange(buffer, dest, send_tag, buffer, source, receive_tag, comm)
}
