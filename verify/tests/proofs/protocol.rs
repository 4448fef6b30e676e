//! One endpoint, spoken to by hand: exact timings, and frames that no healthy peer sends.

use std::time::Duration;

use rankwise_core::{
    Collective, Error, ErrorKind, Status,
    op::Operation,
    plan::{Algorithm, Call, Form, Layout, Offsets, Signature},
    proto::{Action, CallId, Endpoint, Event, Landing, SharedPlans, Token, Transfer},
    types::{Contents, Element, Envelope, GroupId, Limits, Loss, Pool, RequestId, Tag},
    wire,
    wire::{Decision, Frame, Header, MessageId, Move, Note, Report, Word},
};
use verify::{new_endpoint, start};

const WORLD: GroupId = GroupId::WORLD;
const LIMITS: Limits = Limits {
    slice_bytes: 100,
    window: 1,
    scratch_bytes: 1 << 20,
    eager_bytes: 10,
    credits: 4,
    tagged_credit: 0,
    announcements: 0,
    timeout: Duration::from_secs(10),
    detects_deadlocks: false,
};

/// A broadcast of `count` bytes from `root`.
fn broadcast(root: usize, count: usize) -> Call {
    Call {
        collective: Collective::Broadcast,
        algorithm: Algorithm::named(Collective::Broadcast, "linear").unwrap(),
        root,
        form: Form { in_place: true, ..Form::default() },
        on_device: false,
        element: Element::U8,
        width: 1,
        operation: Operation::None,
        layout: Layout::Even(count),
    }
}

fn signature(call: Call) -> Signature {
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    start(&mut endpoint, &call);
    endpoint.geometry(CallId::in_world(0)).unwrap().signature()
}

fn header(kind: Move, call: u64, of: Call, bytes: usize) -> Header {
    Header {
        kind,
        group: WORLD,
        id: MessageId { call, slice: 0, nth: 0 },
        signature: signature(of),
        credits: 0,
        bytes,
    }
}

fn actions(endpoint: &mut Endpoint) -> Vec<Action> {
    std::iter::from_fn(|| endpoint.poll_action())
        .filter(|action| !matches!(action, Action::Connect(_)))
        .collect()
}

/// Rank 0 of two, in `call`.
fn waiting_in(call: Call) -> Endpoint {
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    start(&mut endpoint, &call);
    actions(&mut endpoint);
    endpoint
}

fn failure(actions: &[Action]) -> Option<(ErrorKind, Vec<usize>)> {
    actions.iter().find_map(|action| match action {
        Action::Send { frame: Frame::Failed { error, .. }, .. } => {
            Some((error.kind(), error.ranks().to_vec()))
        }
        _ => None,
    })
}

/// Hands over a whole frame from rank 1, as a driver would.
fn hear(endpoint: &mut Endpoint, header: Header) -> Vec<Action> {
    match endpoint.handle(Event::Frame(1, &Frame::Message(header))) {
        Landing::Place(transfer) => _ = endpoint.handle(Event::Done(transfer)),
        Landing::Stage => {
            _ = endpoint.handle(Event::Staged(1, &Frame::Message(header), header.id.call as u32))
        }
        Landing::Skip => {}
    }
    actions(endpoint)
}

fn tick(endpoint: &mut Endpoint, millis: u64) -> (Vec<Action>, Option<u128>) {
    endpoint.handle(Event::Tick(Duration::from_millis(millis)));
    (actions(endpoint), endpoint.poll_timeout().map(|due| due.as_millis()))
}

fn probe(call: u64, of: Call, urgent: bool) -> Frame {
    Frame::Probe { group: WORLD, call, signature: signature(of), urgent }
}

fn to_rank_1(frame: Frame) -> Vec<Action> {
    vec![Action::Send { to: 1, frame, payload: None }]
}

#[test]
fn a_stall_goes_through_its_stages_on_time() {
    let mut endpoint = waiting_in(broadcast(1, 4));
    assert_eq!(tick(&mut endpoint, 1000), (vec![], Some(1500)));
    assert_eq!(tick(&mut endpoint, 1499), (vec![], Some(1500)));
    assert_eq!(
        tick(&mut endpoint, 1500),
        (to_rank_1(probe(0, broadcast(1, 4), false)), Some(11_000))
    );
    assert_eq!(
        tick(&mut endpoint, 11_100),
        (to_rank_1(probe(0, broadcast(1, 4), true)), Some(11_600))
    );

    let mut unanswered = endpoint.clone();
    let (last, due) = tick(&mut unanswered, 11_600);
    assert_eq!((failure(&last), due), (Some((ErrorKind::Timeout, vec![1])), None));

    endpoint.handle(Event::Frame(1, &Frame::Present { group: WORLD, call: 0 }));
    assert_eq!(tick(&mut endpoint, 11_600), (vec![], Some(12_100)));
    assert_eq!(failure(&tick(&mut endpoint, 12_100).0), Some((ErrorKind::Timeout, vec![1])));
}

#[test]
fn a_short_timeout_shortens_the_stages() {
    let mut endpoint = new_endpoint(0, 2, Limits { timeout: Duration::from_millis(300), ..LIMITS });
    start(&mut endpoint, &broadcast(1, 4));
    assert_eq!(tick(&mut endpoint, 0).1, Some(150));
}

#[test]
fn a_ping_is_answered_once_the_call_has_begun_and_is_passed_on() {
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    endpoint.handle(Event::Frame(1, &probe(0, broadcast(1, 4), true)));
    assert!(actions(&mut endpoint).is_empty() && !endpoint.is_idle());
    start(&mut endpoint, &broadcast(1, 4));
    assert_eq!(actions(&mut endpoint), to_rank_1(Frame::Present { group: WORLD, call: 0 }));

    tick(&mut endpoint, 0);
    endpoint.handle(Event::Frame(1, &probe(0, broadcast(1, 4), false)));
    assert_eq!(tick(&mut endpoint, 1), (vec![], Some(500)));
    endpoint.handle(Event::Frame(1, &probe(0, broadcast(1, 4), true)));
    actions(&mut endpoint);
    assert_eq!(tick(&mut endpoint, 2), (to_rank_1(probe(0, broadcast(1, 4), true)), Some(502)));
}

#[test]
fn the_last_64_calls_are_remembered_for_late_probes() {
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    for call in 0..70 {
        start(&mut endpoint, &broadcast(1, call % 7));
        hear(&mut endpoint, header(Move::Eager, call as u64, broadcast(1, call % 7), call % 7));
    }
    for (call, count, is_noticed) in
        [(69, 6, false), (69, 5, true), (6, 6, false), (6, 5, true), (5, 0, false)]
    {
        let mut endpoint = endpoint.clone();
        endpoint.handle(Event::Frame(1, &probe(call, broadcast(1, count), false)));
        let mismatch = is_noticed.then(|| (ErrorKind::Mismatch, vec![0, 1]));
        assert_eq!(failure(&actions(&mut endpoint)), mismatch, "call {call}");
    }
}

#[test]
fn frames_that_the_plan_has_no_place_for_are_errors() {
    let (small, large) = (|| broadcast(1, 4), || broadcast(1, 250));
    let at =
        |slice, nth, header: Header| Header { id: MessageId { slice, nth, ..header.id }, ..header };
    let eager = header(Move::Eager, 0, small(), 4);
    let cases = [
        (small(), vec![Header { bytes: 3, ..eager }]),
        (small(), vec![eager, eager]),
        (small(), vec![at(1, 0, eager)]),
        (small(), vec![at(0, 1, eager)]),
        (small(), vec![Header { kind: Move::Granted, ..eager }]),
        (small(), vec![header(Move::Grant, 0, small(), 0)]),
        (small(), vec![header(Move::Ask, 0, small(), 0); 2]),
        (small(), vec![header(Move::Granted, 1, small(), 4)]),
        (small(), (1..=5).map(|call| header(Move::Eager, call, small(), 4)).collect()),
        (small(), vec![header(Move::Eager, 1, small(), 5 * Limits::CREDIT_BYTES)]),
        (large(), vec![header(Move::Granted, 0, large(), 100); 2]),
        (large(), vec![at(2, 0, header(Move::Granted, 0, large(), 50))]),
    ];
    for (call, headers) in cases {
        let mut endpoint = waiting_in(call);
        let failures: Vec<_> =
            headers.iter().map(|&header| failure(&hear(&mut endpoint, header))).collect();
        let mut due = vec![None; headers.len() - 1];
        due.push(Some((ErrorKind::Protocol, vec![1])));
        assert_eq!(failures, due, "{headers:?}");
    }

    let mut endpoint = new_endpoint(0, 2, LIMITS);
    hear(&mut endpoint, Header { bytes: 3, ..eager });
    start(&mut endpoint, &small());
    let last = actions(&mut endpoint);
    assert!(
        last.contains(&Action::Discard(0))
            && failure(&last) == Some((ErrorKind::Protocol, vec![1]))
    );
}

#[test]
fn a_message_is_eager_up_to_the_limit_and_a_pairwise_one_is_asked_for() {
    let first_move = |call: Call, rank| {
        let mut endpoint = new_endpoint(rank, 2, LIMITS);
        start(&mut endpoint, &call);
        actions(&mut endpoint).into_iter().find_map(|action| match action {
            Action::Send { frame: Frame::Message(header), .. } => Some(header.kind),
            _ => None,
        })
    };
    assert_eq!([0, 1].map(|rank| first_move(broadcast(0, 10), rank)), [Some(Move::Eager), None]);
    assert_eq!([0, 1].map(|rank| first_move(broadcast(0, 11), rank)), [None, Some(Move::Grant)]);

    let alltoallv = Call {
        collective: Collective::Alltoallv,
        algorithm: Algorithm::named(Collective::Alltoallv, "pairwise").unwrap(),
        form: Form::default(),
        layout: Layout::Pairwise { input: Offsets::of([0, 50]), output: Offsets::of([0, 50]) },
        ..broadcast(0, 0)
    };
    assert_eq!(first_move(alltoallv.clone(), 0), Some(Move::Ask));

    // Its frames carry the length of their own message, which is how the two ranks compare it.
    for (count, is_mismatch) in [(50, false), (51, true)] {
        let ask = header(Move::Ask, 0, alltoallv.clone(), 0);
        let ask = Header { signature: ask.signature.of_message(count), ..ask };
        let failure = failure(&hear(&mut waiting_in(alltoallv.clone()), ask));
        assert_eq!(failure, is_mismatch.then(|| (ErrorKind::Mismatch, vec![0, 1])));
    }
}

#[test]
fn credit_comes_back_when_more_than_half_is_owed() {
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    let returned: Vec<bool> = (0..4)
        .map(|call| {
            start(&mut endpoint, &broadcast(1, 4));
            hear(&mut endpoint, header(Move::Eager, call, broadcast(1, 4), 4))
                .contains(&to_rank_1(Frame::Credit(Pool::Collective, 3))[0])
        })
        .collect();
    assert_eq!(
        (returned, endpoint.balance(1, Pool::Collective)),
        (vec![false, false, true, false], (4, 1))
    );
    assert_eq!([0, 1, 4096, 4097].map(|bytes| Pool::Collective.price(bytes)), [1, 1, 1, 2]);
}

#[test]
fn a_failure_lets_go_of_all_staging_and_spares_earlier_calls() {
    let lost = Error::new(ErrorKind::PeerLost, [1], "gone");
    let mut endpoint = new_endpoint(0, 2, LIMITS);
    start(&mut endpoint, &broadcast(1, 4));
    for call in [1, 2] {
        hear(&mut endpoint, header(Move::Eager, call, broadcast(1, 4), 4));
    }
    start(&mut endpoint, &broadcast(1, 4));
    assert!(matches!(actions(&mut endpoint)[..], [Action::Unstage { slot: 1, .. }]));
    let late = header(Move::Eager, 3, broadcast(1, 4), 4);
    assert_eq!(endpoint.handle(Event::Frame(1, &Frame::Message(late))), Landing::Stage);

    endpoint.handle(Event::Frame(
        1,
        &Frame::Failed { group: WORLD, first_call: 1, error: lost.clone() },
    ));
    let last = actions(&mut endpoint);
    assert!(
        last.contains(&Action::Discard(2))
            && last.contains(&Action::Complete {
                request: RequestId { group: WORLD, key: 1 },
                result: Err(lost)
            })
    );
    let last = hear(&mut endpoint, header(Move::Eager, 0, broadcast(1, 4), 4));
    assert!(
        last.contains(&Action::Complete {
            request: RequestId { group: WORLD, key: 0 },
            result: Ok(Status::NONE)
        }) && !endpoint.is_idle()
    );
    endpoint.handle(Event::Staged(1, &Frame::Message(late), 3));
    assert!(actions(&mut endpoint).contains(&Action::Discard(3)));
    assert_eq!(endpoint.handle(Event::Frame(1, &Frame::Message(late))), Landing::Skip);
    assert!(endpoint.is_idle());
}

#[test]
fn aborting_lets_go_of_a_payload_that_waits_for_its_step() {
    let tree = Algorithm::named(Collective::Allreduce, "tree").unwrap();
    let call = || Call {
        collective: Collective::Allreduce,
        algorithm: tree,
        operation: Operation::Sum,
        ..broadcast(0, 4)
    };
    let mut endpoint = waiting_in(call());
    assert!(hear(&mut endpoint, header(Move::Eager, 0, call(), 4)).is_empty());
    endpoint.handle(Event::Abort(Error::invalid("enough")));
    assert!(actions(&mut endpoint).contains(&Action::Discard(0)) && endpoint.is_idle());
    endpoint.handle(Event::Done(Transfer::Step(Token {
        call: CallId::in_world(0),
        slice: 0,
        step: 0,
    })));
    assert!(actions(&mut endpoint).is_empty());
}

#[test]
fn frames_for_calls_that_have_not_begun_are_kept_only_up_to_a_cap() {
    let (mut endpoint, ask) =
        (new_endpoint(0, 2, LIMITS), header(Move::Ask, 0, broadcast(1, 4), 0));
    let mut ask =
        |call| failure(&hear(&mut endpoint, Header { id: MessageId { call, ..ask.id }, ..ask }));
    assert!((0..1 << 20).all(|call| ask(call).is_none()));
    assert_eq!(ask(1 << 20), Some((ErrorKind::Protocol, vec![1])));
    assert!(endpoint.is_idle());
}

#[test]
fn a_notice_goes_to_each_rank_once_and_never_to_a_closed_one() {
    let told = |endpoint: &mut Endpoint| -> Vec<usize> {
        let notices = actions(endpoint).into_iter().filter_map(|action| match action {
            Action::Send { to, frame: Frame::Failed { first_call: 0, .. }, .. } => Some(to),
            _ => None,
        });
        notices.collect()
    };
    let mut endpoint = new_endpoint(0, 8, LIMITS);
    endpoint.handle(Event::Closed(2));
    assert!(endpoint.health(WORLD).is_ok());
    endpoint.handle(Event::Reject(WORLD, &Error::invalid("wrong")));
    assert!(endpoint.health(WORLD).is_err());
    assert_eq!(told(&mut endpoint), [1, 4]);
    endpoint.handle(Event::Frame(7, &probe(0, broadcast(1, 4), false)));
    assert_eq!(told(&mut endpoint), [7]);
    assert_eq!((start(&mut endpoint, &broadcast(5, 4)).number, told(&mut endpoint)), (1, vec![5]));
}

#[test]
fn endpoints_that_prepare_together_share_a_symmetric_plan() {
    let ring = Algorithm::named(Collective::Allreduce, "ring").unwrap();
    let call = Call { collective: Collective::Allreduce, algorithm: ring, ..broadcast(0, 9) };
    let mut common = SharedPlans::default();
    let endpoints = [1, 2].map(|rank| {
        let mut endpoint = new_endpoint(rank, 3, LIMITS);
        endpoint.prepare(WORLD, &call, &mut common);
        start(&mut endpoint, &call);
        endpoint
    });
    let [one, other] =
        endpoints.each_ref().map(|endpoint| &endpoint.geometry(CallId::in_world(0)).unwrap().plan);
    assert!(std::ptr::eq(one.followers(1), other.followers(1)) && one.step(0) != other.step(0));
}

#[test]
fn every_frame_survives_the_wire_and_no_part_of_one_is_taken_for_it() {
    let error = Error::new(ErrorKind::Timeout, [3, 70_000], "größer");
    let mut frames = vec![
        Frame::Credit(Pool::Collective, 7),
        probe(1 << 40, broadcast(1, 4), true),
        Frame::Present { group: WORLD, call: 9 },
    ];
    frames.push(Frame::Failed { group: WORLD, first_call: 5, error });
    frames.push(Frame::Device {
        group: GroupId::WORLD,
        call: 7,
        note: vec![1, 2, 3],
        bytes: 1 << 20,
    });
    let group = GroupId::proposed_by(70_000, 1 << 20);
    let request = RequestId { group, key: 1 << 41 };
    let contents = Contents { element: Element::F32, width: 4, bytes: 1 << 36 };
    let envelope = Envelope { request, number: 1 << 37, tag: Tag::own(3), contents };
    frames.extend([
        Frame::Credit(Pool::Tagged, 1 << 31),
        Frame::Tagged(envelope),
        Frame::Announce(envelope),
        Frame::Accept { request, into: 1 << 42, tagged_credit: 129 },
        Frame::Fragment { to: request, offset: 1 << 38, bytes: 1 << 18 },
        Frame::Ping { group, urgent: false },
        Frame::Ping { group, urgent: true },
        Frame::Waiting { group },
        Frame::Message(Header { group, ..header(Move::Eager, 1, broadcast(1, 4), 4) }),
        Frame::Probe { group, call: 2, signature: signature(broadcast(1, 4)), urgent: false },
        Frame::Present { group, call: 3 },
        Frame::Failed { group, first_call: 4, error: Error::invalid("wrong") },
    ]);
    let suspicion = Error::new(ErrorKind::Mismatch, [1, 70_000], "they differ");
    frames.extend([
        Frame::MismatchQuery {
            group,
            call: 1 << 39,
            coordinator: 70_000,
            suspicion: suspicion.clone(),
        },
        Frame::MismatchReply { group, call: 1 << 39, signature: signature(broadcast(1, 4)) },
        Frame::Enlist,
        Frame::Goodbye,
        Frame::Crashed(70_000),
        Frame::Left { group, rank: 70_000, calls: 1 << 43, cause: None },
        Frame::Left {
            group,
            rank: 1,
            calls: 2,
            cause: Some(Loss { rank: 70_001, is_silent: true }),
        },
        Frame::WaitQuery { group },
        Frame::WaitsFor { group, ranks: vec![2, 70_000] },
    ]);
    let decision = Decision { flags: 1, name: group, lost: vec![0, 70_000], mismatched: vec![3] };
    let words = [
        Word::Query,
        Word::Report(Report { flags: 1, shrinks: false, accepted: None }),
        Word::Report(Report {
            flags: 0,
            shrinks: true,
            accepted: Some((1 << 30, decision.clone())),
        }),
        Word::Propose(Decision { flags: 0, lost: Vec::new(), ..decision.clone() }),
        Word::Accept,
        Word::Decide(decision),
        Word::GiveUp(suspicion),
    ];
    for (word, is_hurried) in words.into_iter().zip([false, true].into_iter().cycle()) {
        let note = Box::new(Note { ballot: 1 << 31, is_hurried, word });
        frames.push(Frame::Agreement { group, round: 1 << 36, note });
    }
    let moves = [Move::Eager, Move::Ask, Move::Grant, Move::Granted];
    frames.extend(
        moves.map(|kind| Frame::Message(header(kind, 1 << 33, broadcast(1, 1 << 34), 1 << 35))),
    );
    for frame in frames {
        let mut bytes = Vec::new();
        wire::encode(&frame, &mut bytes);
        assert_eq!(wire::decode(&mut &bytes[..]), Ok(frame));
        assert!(
            (0..bytes.len())
                .all(|end| wire::decode(&mut &bytes[..end]) == Err(wire::DecodeError::Incomplete))
        );
    }
    assert_eq!(wire::decode(&mut &[100][..]), Err(wire::DecodeError::Malformed("field")));
}
