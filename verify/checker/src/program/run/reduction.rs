//! Computes a reduction with real runtimes, so that it has the bits of a real job.

use std::collections::{BTreeMap, VecDeque};

use rankwise_core::{
    Collective, Rank,
    op::{Panic, Reducer},
    plan::{Call, Form, Layout, Site},
    runtime::{BoundCall, Channel, Command, PayloadId, Reply, Runtime},
    types::{GroupId, Limits, Memory, Options},
    wire::Frame,
};

/// A job for each group size, kept for its plans.
#[derive(Default)]
pub(in crate::program) struct Reductions(BTreeMap<usize, Vec<Runtime>>);

/// Carries frames at once.
#[derive(Default)]
struct Loopback {
    sender: Rank,
    frames: VecDeque<([Rank; 2], Frame, Vec<u8>)>,
}

impl Channel for Loopback {
    fn connect(&mut self, _: Rank, _: &mut Runtime) {}

    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        let mut bytes = vec![0; frame.payload_bytes()];
        if let Some(payload) = payload {
            runtime.copy_payload(payload, 0, &mut bytes);
            runtime.handle_sent(payload);
        }
        self.frames.push_back(([self.sender, to], frame, bytes));
    }

    fn cancel(&mut self, _: &mut Runtime) {}
}

impl Reductions {
    /// Each rank's result of `call`, to which they bring `inputs`.
    pub(super) fn evaluate(
        &mut self,
        call: &Call,
        reducer: &dyn Reducer,
        inputs: &[&[u8]],
    ) -> Result<Vec<Vec<u8>>, Panic> {
        let (size, is_scattered) =
            (inputs.len(), call.collective.regular() == Collective::ReduceScatter);
        let call = Call { form: Form { in_place: !is_scattered, ..call.form }, ..call.clone() };
        let output = |rank: Rank| match &call.layout {
            _ if !is_scattered => inputs[rank].to_vec(),
            Layout::Uneven(offsets) => vec![0; offsets.block(rank).len() * call.width as usize],
            _ => vec![0; inputs[rank].len() / size],
        };
        let mut outputs = Vec::from_iter((0..size).map(output));
        let mut commands = Vec::from_iter(outputs.iter_mut().enumerate().map(|(rank, output)| {
            let gets_nothing = match call.collective {
                Collective::Reduce => rank != call.root,
                collective => collective == Collective::Exscan && rank == 0,
            };
            let input = if is_scattered || gets_nothing {
                Memory::Host(inputs[rank])
            } else {
                Memory::Absent
            };
            let output = if gets_nothing { Memory::Absent } else { Memory::Host(&mut output[..]) };
            let (group, options, reducer) = (GroupId::WORLD, Options::default(), Some(reducer));
            Command::Call(BoundCall { group, call: call.clone(), options, input, output, reducer })
        }));

        // It is kept again only if all its calls succeed, so that nothing borrows the buffers.
        let new_job = || {
            (0..size)
                .map(|rank| Runtime::new(rank, size, Limits::default(), Site::default()))
                .collect()
        };
        let (mut job, mut channel) =
            (self.0.remove(&size).unwrap_or_else(new_job), Loopback::default());
        let mut execute = |job: &mut [Runtime], channel: &mut Loopback, rank: Rank| {
            channel.sender = rank;
            // SAFETY: see above.
            let reply = unsafe { job[rank].execute(&mut commands[rank], channel) };
            job[rank].dispatch(channel);
            reply
        };
        (0..size).for_each(|rank| _ = execute(&mut job, &mut channel, rank));
        while let Some(([from, to], frame, bytes)) = channel.frames.pop_front() {
            channel.sender = to;
            job[to].receive_whole(from, &frame, &bytes);
            job[to].dispatch(&mut channel);
        }
        let replies = (0..size).map(|rank| execute(&mut job, &mut channel, rank));
        let panics = replies.filter_map(|reply| match reply {
            Some(Ok(Reply::Panic(panic))) => Some((0, panic)),
            Some(Ok(_)) => None,
            _ => Some((
                1,
                Box::new(format!("the algorithm {} has failed", call.algorithm.name())) as Panic,
            )),
        });
        if let Some((_, panic)) = panics.min_by_key(|(order, _)| *order) {
            return Err(panic);
        }
        self.0.insert(size, job);
        Ok(outputs)
    }
}
