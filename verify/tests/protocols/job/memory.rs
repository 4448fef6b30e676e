//! A rank's buffers, which hold real bytes, and the judge of how its requests complete.

use std::collections::{BTreeMap, BTreeSet};

use rankwise_check::cluster::{Packet, Program, Work};
use rankwise_core::{
    ErrorKind, Rank, Status,
    plan::{Run, Store},
    proto::{Endpoint, Task, Transfer},
    types::{Fragment, GroupId, MessageOp, RequestId},
};

use super::{
    Deed, Scenario,
    scenario::{BUFFERS, MISSED_ERROR, RIGHT_MESSAGE, require},
};

type Checked<T = ()> = Result<T, &'static str>;

#[derive(Clone, Default, Hash)]
pub struct Memory {
    /// Those of each request that has not completed, by `Store`. A message's is its output. The key is its line.
    pub buffers: BTreeMap<RequestId, [Vec<u8>; 3]>,
    pub received: BTreeSet<&'static str>,
    pub failed_groups: BTreeSet<GroupId>,
    pub has_met_deadlock: bool,
    pub has_taken_fast_path: bool,
    pub has_spared_a_post: bool,
}

pub struct Judge<'a> {
    pub rank: Rank,
    pub memory: &'a mut Memory,
    pub scenario: &'a Scenario,
}

impl Judge<'_> {
    /// As far as it fits, if the whole message does not.
    fn fragment(&mut self, fragment: Fragment, offset: usize) -> Checked<&mut [u8]> {
        let stores = self.memory.buffers.get_mut(&fragment.request).ok_or(BUFFERS)?;
        let buffer = &mut stores[Store::Output as usize];
        let most = if fragment.total > buffer.len() { buffer.len() } else { usize::MAX };
        buffer.get_mut(offset.min(most)..(offset + fragment.bytes).min(most)).ok_or(BUFFERS)
    }

    fn gather(&self, request: RequestId, runs: &[Run]) -> Vec<u8> {
        let stores = &self.memory.buffers[&request];
        runs.iter()
            .flat_map(|run| &stores[run.store as usize][run.start..][..run.len])
            .copied()
            .collect()
    }
}

impl Program for Judge<'_> {
    type Payload = Vec<u8>;
    type Flaw = &'static str;

    fn read(&mut self, transfer: Transfer, task: Option<Task<'_>>) -> Checked<Vec<u8>> {
        match (transfer, task) {
            (Transfer::Fragment(fragment), _) => {
                Ok(self.fragment(fragment, fragment.offset)?.to_vec())
            }
            (_, task) => {
                task.map(|task| self.gather(task.request, &Work::of(task).source)).ok_or(BUFFERS)
            }
        }
    }

    fn write(
        &mut self,
        transfer: Transfer,
        task: Option<Task<'_>>,
        packet: Option<&Packet<Vec<u8>>>,
    ) -> Checked {
        let payload = packet.map(|packet| packet.payload.clone());
        if let Transfer::Fragment(fragment) = transfer {
            let payload =
                payload.filter(|payload| payload.len() == fragment.bytes).ok_or(BUFFERS)?;
            return self
                .fragment(fragment, (self.scenario.tampering.offset)(fragment))
                .map(|room| room.copy_from_slice(&payload[..room.len()]));
        }
        let (request, work) = task.map(|task| (task.request, Work::of(task))).ok_or(BUFFERS)?;
        let incoming = payload.unwrap_or_else(|| self.gather(request, &work.source));
        let own = self.gather(request, &work.own).into_iter().chain(std::iter::repeat(0));
        let places = work
            .target
            .iter()
            .flat_map(|run| (run.start..run.start + run.len).map(|at| (run.store, at)));
        let stores = self.memory.buffers.get_mut(&request).ok_or(BUFFERS)?;
        for ((store, at), (own, incoming)) in places.zip(own.zip(incoming)) {
            stores[store as usize][at] = own.wrapping_add(incoming);
        }
        Ok(())
    }

    fn complete(
        &mut self,
        _: &mut Endpoint,
        request: RequestId,
        result: rankwise_core::Result<Status>,
    ) -> Checked {
        let [_, output, _] = self.memory.buffers.remove(&request).ok_or(BUFFERS)?;
        let line = self.scenario.scripts[self.rank][request.key as usize];
        match (result, line.deed) {
            (Err(error), _) => {
                self.memory.failed_groups.insert(line.group);
                self.memory.has_met_deadlock |= error.kind() == ErrorKind::Deadlock;
                self.scenario.judge_error(&line, &error)
            }
            _ if !line.may_succeed => Err(MISSED_ERROR),
            (Ok(status), Deed::Post(MessageOp::Receive { .. })) => {
                let bytes = output.get(..status.len).ok_or(BUFFERS)?;
                let text = self.scenario.judge_message(&line, status, Some(bytes))?;
                require(self.memory.received.insert(text), RIGHT_MESSAGE)
            }
            (Ok(status), Deed::Post(MessageOp::Probe(_) | MessageOp::MatchedProbe(..))) => {
                self.scenario.judge_message(&line, status, None).map(drop)
            }
            (Ok(_), Deed::Allreduce) => self.scenario.judge_sum(line.group, output[0]),
            (Ok(_), _) => Ok(()),
        }
    }
}
