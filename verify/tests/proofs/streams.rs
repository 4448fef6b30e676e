//! The shipped framing: outbox, header compression, parser, fast path and retraction.
//!
//! Two real runtimes are joined by byte streams, which are cut at every place. Then the simulator runs the
//! same code between more ranks, with faults.

use std::{cell::RefCell, collections::VecDeque, time::Duration};

use rankwise_core::{
    Collective,
    Collective::{Allreduce, Broadcast},
    Communicator, Error, Rank,
    op::{Max, Operation, Operator, Sum},
    plan::{Algorithm, Call, Form, Layout, Site},
    proto::Event,
    runtime::{BoundCall, Channel, Command, Outbox, Parser, PayloadId, Runtime},
    types::{Element, GroupId, Limits, Memory, Options, Pool},
    wire::{Compressible, Frame},
};
use rankwise_sim::{Cluster, Fault};
use verify::summarise;

/// Planted around the outbox and the parser.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    /// A compressed header names the place after the right one.
    PlaceOffByOne,
    /// The parser forgets the start of a header that a read has cut.
    CutHeaderDropped,
    /// The rest of a frame that has been begun is read from the buffer of a call that has failed.
    RetractIgnored,
}

/// One direction.
struct Stream {
    outbox: Outbox,
    bytes: VecDeque<u8>,
    parser: Parser,
    bug: Option<Bug>,
}

impl Channel for Stream {
    fn connect(&mut self, _: Rank, _: &mut Runtime) {}

    fn send(&mut self, _: Rank, frame: Frame, payload: Option<PayloadId>, _: &mut Runtime) {
        self.outbox.push(frame, payload);
    }

    fn cancel(&mut self, runtime: &mut Runtime) {
        if self.bug != Some(Bug::RetractIgnored) {
            self.outbox.retract(runtime);
        }
    }

    fn has_fast_path(&self) -> bool {
        true
    }

    fn try_send(
        &mut self,
        _: Rank,
        header: &impl Compressible,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(short) = self.outbox.compress(header) else { return false };
        let (mut head, mut payload) = (short.as_bytes().to_vec(), vec![0; header.payload_bytes()]);
        head[1] += u8::from(self.bug == Some(Bug::PlaceOffByOne));
        fill(&mut payload);
        self.bytes.extend(head.into_iter().chain(payload));
        true
    }
}

struct Pair {
    runtimes: [Runtime; 2],
    /// From each rank.
    streams: [Stream; 2],
    /// The most bytes in one write, and in one read.
    cut: usize,
    reads: usize,
}

impl Pair {
    fn new(compresses: bool, cut: usize, bug: Option<Bug>) -> Self {
        let limits = Limits { eager_bytes: 64, ..Limits::default() };
        let stream = |rank: Rank| {
            let (outbox, parser) = match compresses {
                true => (Outbox::compressing(1 - rank), Parser::compressing()),
                false => (Outbox::new(1 - rank, cut.is_multiple_of(2)), Parser::default()),
            };
            Stream { outbox, bytes: VecDeque::new(), parser, bug }
        };
        let runtimes = [0, 1].map(|rank| Runtime::new(rank, 2, limits, Site::default()));
        Self { runtimes, streams: [0, 1].map(stream), cut, reads: 0 }
    }

    /// False if there was nothing to write.
    fn write(&mut self, rank: Rank) -> bool {
        let (runtime, stream) = (&mut self.runtimes[rank], &mut self.streams[rank]);
        runtime.dispatch(stream);
        let bytes: Vec<u8> =
            stream.outbox.pieces(self.cut, runtime).flatten().copied().take(self.cut).collect();
        stream.outbox.advance(bytes.len(), runtime);
        stream.bytes.extend(&bytes);
        runtime.dispatch(stream);
        !bytes.is_empty()
    }

    /// As a link does, by turns: through its own buffer, and straight into place where it may.
    fn read(&mut self, rank: Rank) -> Result<bool, String> {
        let (runtime, Stream { bytes, parser, bug, .. }) =
            (&mut self.runtimes[rank], &mut self.streams[1 - rank]);
        let most = bytes.len().min(self.cut);
        self.reads += 1;
        let in_place = |room: &mut [u8]| {
            (room.iter_mut().take(most).map(|byte| *byte = bytes.pop_front().unwrap()).count(), ())
        };
        if self.reads % 4 < 2 || parser.read_in_place(0, runtime, in_place).is_none() {
            parser
                .parse(1 - rank, &Vec::from_iter(bytes.drain(..most)), runtime)
                .map_err(|garbled| garbled.0)?;
        }
        if *bug == Some(Bug::CutHeaderDropped) && !parser.is_mid_payload() && parser.expected() > 0
        {
            *parser = Parser::default();
        }
        Ok(most > 0)
    }

    fn settle(&mut self) -> Result<(), String> {
        while self.write(0) | self.write(1) | self.read(0)? | self.read(1)? {}
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Runtime::execute`].
    unsafe fn execute(
        &mut self,
        rank: Rank,
        command: &mut Command<'_>,
    ) -> Option<rankwise_core::Result<()>> {
        // SAFETY: the caller answers for it.
        unsafe { self.runtimes[rank].execute(command, &mut self.streams[rank]) }
            .map(|reply| reply.map(drop))
    }

    /// Has both ranks make a call on `count` elements, and checks the result.
    fn call(mut self, collective: Collective, count: u64) -> Result<Self, String> {
        let own = |rank: u64| Vec::from_iter((0..count).map(|at| u64::MAX / 3 + 255 * at + rank));
        let mut data = [own(0), own(1)];
        let mut commands = data.each_mut().map(|data| command(collective, data));
        // SAFETY: the pair is handed back only if both commands have had their replies.
        let at_once = [0, 1].map(|rank| unsafe { self.execute(rank, &mut commands[rank]) });
        self.settle()?;
        for (rank, reply) in at_once.into_iter().enumerate() {
            // SAFETY: as above.
            let reply = reply.or_else(|| unsafe { self.execute(rank, &mut commands[rank]) });
            reply.ok_or("a call hangs")?.map_err(|error| format!("{:?}", error.kind()))?;
        }
        drop(commands);
        let sum = own(0).into_iter().zip(own(1)).map(|(one, other)| one + other).collect();
        let due = if collective == Allreduce { sum } else { own(0) };
        if data == [due.clone(), due] { Ok(self) } else { Err("a wrong result".into()) }
    }
}

fn command(collective: Collective, data: &mut [u64]) -> Command<'_> {
    let (name, operation) = if collective == Allreduce {
        ("recursive-doubling", Operation::Sum)
    } else {
        ("linear", Operation::None)
    };
    let call = Call {
        collective,
        algorithm: Algorithm::named(collective, name).unwrap(),
        root: 0,
        form: Form { in_place: true, ..Form::default() },
        on_device: false,
        element: Element::U64,
        width: 8,
        operation,
        layout: Layout::Even(data.len()),
    };
    let (output, reducer) =
        (Memory::Host(bytemuck::cast_slice_mut(data)), Some(Operator::<u64>::reducer(&Sum)));
    Command::Call(BoundCall {
        group: GroupId::WORLD,
        call,
        options: Options::default(),
        input: Memory::Absent,
        output,
        reducer,
    })
}

/// More kinds of call than compression remembers, eager and granted, in turn and then each in a row.
fn calls(compresses: bool, cut: usize, bug: Option<Bug>) -> Result<(), String> {
    let kinds = || (0..=10).flat_map(|count| [(Allreduce, count), (Broadcast, count)]);
    let few = kinds().take(6).cycle().take(24);
    let mut all = few.chain(kinds()).chain(kinds().flat_map(|kind| [kind; 3]));
    all.try_fold(Pair::new(compresses, cut, bug), |pair, (collective, count)| {
        pair.call(collective, count)
    })
    .map(drop)
}

/// Rank 0 fails after `writes` writes of two broadcasts.
fn failure(compresses: bool, writes: usize, bug: Option<Bug>) -> Result<(), String> {
    let (mut pair, mut data) = (Pair::new(compresses, 1, bug), [[7_u64; 5]; 3]);
    pair.settle()?;
    let mut commands = data.each_mut().map(|data| command(Broadcast, data));
    for (rank, command) in [0, 0, 1].into_iter().zip(&mut commands) {
        // SAFETY: all three complete below, unless the pair is dropped.
        assert!(unsafe { pair.execute(rank, command) }.is_none());
    }
    (0..writes).for_each(|_| _ = pair.write(0));
    pair.runtimes[0].handle(Event::Fail(GroupId::WORLD, Error::invalid("enough")));
    pair.write(0);
    pair.settle()?;
    let [(left, _), (_, owed)] =
        [0, 1].map(|rank| pair.runtimes[rank].endpoint.balance(1 - rank, Pool::Collective));
    match (pair.runtimes.iter().any(Runtime::is_running), &pair.streams[0]) {
        (true, _) => Err("a call hangs".into()),
        (_, stream) if !stream.outbox.is_empty() || stream.parser.expected() > 0 => {
            Err("the stream has stuck".into())
        }
        _ if left + owed + u32::from(!pair.runtimes[1].endpoint.is_idle())
            != Limits::default().credits =>
        {
            Err("credit is lost".into())
        }
        _ => Ok(()),
    }
}

#[test]
fn calls_give_their_results_wherever_the_stream_is_cut() {
    for (compresses, cut) in (1..=160).flat_map(|cut| [(false, cut), (true, cut)]) {
        assert_eq!(calls(compresses, cut, None), Ok(()), "{compresses}, {cut}");
    }
    summarise("framing: 112 calls, with reads and writes of every length up to 160 bytes");
}

#[test]
fn a_failure_after_any_byte_leaves_a_stream_of_whole_frames() {
    for (compresses, writes) in (0..160).flat_map(|writes| [(false, writes), (true, writes)]) {
        assert_eq!(failure(compresses, writes, None), Ok(()), "{compresses}, {writes}");
    }
    summarise("framing: a retraction after every byte of two frames");
}

#[test]
fn bugs_in_the_framing_are_refuted() {
    for (bug, outcome) in [
        (Bug::PlaceOffByOne, calls(true, 1000, Some(Bug::PlaceOffByOne))),
        (Bug::CutHeaderDropped, calls(false, 7, Some(Bug::CutHeaderDropped))),
        (Bug::RetractIgnored, failure(false, 30, Some(Bug::RetractIgnored))),
    ] {
        summarise(format!("mutant refuted ({}): {bug:?}", outcome.expect_err("it is a bug")));
    }
}

/// Repeats short calls, so that they take the fast path, among long ones and messages.
fn mixed(
    comm: &Communicator,
    odd_rank: Option<Rank>,
    rounds: &RefCell<Vec<u64>>,
) -> rankwise_core::Result<()> {
    let (rank, size) = (comm.rank() as u64, comm.size() as u64);
    for round in 0..8 {
        let mut short = [rank + round; 3];
        match round == 6 && odd_rank == Some(comm.rank()) {
            true => comm.allreduce(&mut short, Max)?,
            false => comm.allreduce(&mut short, Sum)?,
        }
        assert_eq!(short, [size * (size - 1) / 2 + size * round; 3]);
        rounds.borrow_mut().push(round);
        if round % 4 == 3 {
            let mut long = vec![rank; 9000];
            comm.broadcast(&mut long, 1)?;
            let (next, mut got) = ((comm.rank() + 1) % comm.size(), vec![0_u64; 9000]);
            comm.sendrecv(&long, next, 0, &mut got, None, 0)?;
            assert!(got.iter().all(|&element| element == 1));
        }
    }
    Ok(())
}

#[test]
fn simulated_streams_give_the_right_answer_or_an_error() {
    let mut failed = 0;
    for seed in 0..240 {
        let ranks = 2 + seed as usize % 4;
        let cluster = Cluster::new(ranks)
            .seed(seed)
            .checksum(true)
            .fault(Fault::Stream)
            .fault(Fault::Jitter(Duration::from_micros(3)));
        let crash = Fault::Crash { rank: 0, at: Duration::from_nanos(seed * 300) };
        let (cluster, odd_rank) = match seed / 4 % 4 {
            0 => (cluster, None),
            1 => (cluster.fault(Fault::Cramped), None),
            2 => (cluster.fault(crash), None),
            _ => (cluster, Some(ranks - 1)),
        };
        let rounds = RefCell::new(Vec::new());
        let report = cluster.run(|comm| mixed(comm, odd_rank, &rounds));
        let errors: Vec<_> = report
            .results
            .iter()
            .filter_map(|result| result.as_ref().err().map(Error::kind))
            .collect();
        let due = [
            None,
            None,
            Some(rankwise_core::ErrorKind::PeerLost),
            Some(rankwise_core::ErrorKind::Mismatch),
        ][seed as usize / 4 % 4];
        assert!(errors.iter().all(|&kind| Some(kind) == due), "{seed}: {:?}", report.results);
        assert!(odd_rank.is_none() || !rounds.borrow().contains(&6), "{seed}");
        failed += usize::from(!errors.is_empty());
    }
    assert!(failed > 90, "{failed}");
}
