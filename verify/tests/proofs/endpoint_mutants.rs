//! Bugs planted around the real endpoint. The reduced and the full search must each refute them,
//! for the right reason, with a story that replays.

use rankwise_check::{
    Flaw,
    model::{Counterexample, Fault, Scenario, ScriptedCall, Search, Verdict, Work, Wrapper},
};
use rankwise_core::{
    Collective::Allreduce,
    Error, ErrorKind, Rank,
    call::{Call, Store},
    endpoint::{Action, CallId, Endpoint, Landing, Limits, Stash, Token},
    frame::{Frame, Header, Move},
    members::GroupId,
    schedule::{Effect, Side},
};
use verify::{call, summarise};

#[track_caller]
fn refute(name: &str, mutant: &dyn Wrapper, scenario: &Scenario, flaw: Flaw) -> Counterexample {
    assert!(Search::default().run(scenario).is_proved(), "{name}: the scenario is at fault");
    let [counterexample, _] = [true, false].map(|is_reduced| {
        let search = Search { wrapper: mutant, is_reduced, ..Search::default() };
        let verdict = search.run(scenario);
        let Verdict::Refuted(counterexample) = verdict else { panic!("{name}: {verdict}") };
        assert_eq!(counterexample.flaw(), flaw, "{name}: {counterexample:?}");

        let story = counterexample.to_string();
        assert_eq!(
            search.replay(scenario, &story).map_err(|again| again.flaw()),
            Err(flaw),
            "{story}"
        );
        assert!(
            Search::default().replay(scenario, &story).is_ok(),
            "{name}: the shipped code fails too"
        );
        counterexample
    });
    summarise(format!(
        "mutant refuted in {} steps, {flaw:?}: {name}",
        counterexample.steps().len()
    ));
    counterexample
}

fn doubling(count: usize) -> ScriptedCall {
    call(Allreduce, "recursive-doubling", count)
}

fn pair(calls: &[ScriptedCall]) -> Scenario {
    Scenario::new("pair", 2, calls)
}

/// Loses the actions that it picks.
struct Without(fn(&Action) -> bool);

impl Wrapper for Without {
    fn act(&self, _: Rank, _: &mut Endpoint, action: Action) -> Vec<Action> {
        Vec::from_iter(Some(action).filter(|action| !self.0(action)))
    }
}

/// Changes the sender or header of each message as an endpoint sees it.
struct OnHeader(fn(&Endpoint, &mut Rank, &mut Header));

impl Wrapper for OnHeader {
    fn handle_frame(
        &self,
        _: Rank,
        endpoint: &mut Endpoint,
        mut from: Rank,
        frame: &Frame,
    ) -> Landing {
        let mut frame = frame.clone();
        if let Frame::Message(header) = &mut frame {
            self.0(endpoint, &mut from, header);
        }
        endpoint.handle_frame(from, &frame)
    }

    fn handle_staged(
        &self,
        endpoint: &mut Endpoint,
        mut from: Rank,
        header: &Header,
        stash: Stash,
    ) {
        let mut header = *header;
        self.0(endpoint, &mut from, &mut header);
        endpoint.handle_staged(from, &Frame::Message(header), stash);
    }
}

/// Changes which elements a step moves, or how.
struct OnWork(fn(Token, &mut Work));

impl Wrapper for OnWork {
    fn work(&self, endpoint: &Endpoint, token: Token) -> Option<Work> {
        let mut work = Work::of(endpoint, token)?;
        self.0(token, &mut work);
        Some(work)
    }
}

/// Gives a rank other limits.
struct WithLimits(fn(Rank, &mut Limits));

impl Wrapper for WithLimits {
    fn create(&self, rank: Rank, size: usize, mut limits: Limits) -> Endpoint {
        self.0(rank, &mut limits);
        Endpoint::new(rank, size, limits)
    }
}

fn sends(action: &Action, kind: Move) -> bool {
    matches!(action, Action::Send { frame: Frame::Message(header), .. } if header.kind == kind)
}

#[test]
fn a_window_that_never_opens_is_a_deadlock_with_a_short_story() {
    let mutant = Without(|action| sends(action, Move::Grant));
    let scenario = pair(&[doubling(1)]).credits(0);
    let counterexample = refute(
        "a receive window that starts at zero and never opens",
        &mutant,
        &scenario,
        Flaw::Deadlock,
    );
    let story = "  1. rank 0 goes on, and so starts call 0, allreduce(1 x f32, Sum, recursive-doubling); \
        sends rank 1 a request to send message 0 (call 0, slice 0)\n  2. rank 1 goes on";
    assert!(counterexample.to_string().starts_with(story), "{counterexample}");
    assert_eq!(counterexample.steps().len(), 4, "{counterexample}");
}

#[test]
fn flow_control_bugs_are_refuted() {
    let sliced = pair(&[doubling(2)]).sliced(1, 2);
    let lavish = WithLimits(|_, limits| limits.credits = 2);
    refute(
        "more credit than there is staging for",
        &lavish,
        &sliced.clone().fault(Fault::Departures),
        Flaw::Overrun,
    );
    let leak = Without(|action| matches!(action, Action::Send { frame: Frame::Credit(..), .. }));
    refute("credit that is never handed back", &leak, &pair(&[doubling(1)]), Flaw::Leftover);
    let shy = Without(|action| sends(action, Move::Ask));
    refute("a sender without credit that does not ask", &shy, &sliced, Flaw::Deadlock);
}

#[test]
fn frames_matched_with_the_wrong_receive_are_refuted() {
    let mirror = OnHeader(|_, from, _| *from = [2, 1, 0][*from]);
    let tree = Scenario::new("tree", 3, &[call(Allreduce, "tree", 1)]).credits(4);
    refute("a read from the wrong neighbour", &mirror, &tree, Flaw::OutOfOrder);

    let no_call_numbers = OnHeader(|endpoint, _, header| {
        header.id.call = (0..header.id.call)
            .find(|&call| endpoint.geometry(CallId::in_world(call)).is_some())
            .unwrap_or(header.id.call);
    });
    /// Only where that finds a receive waiting, so that the bug is silent.
    struct WhileWaiting(OnHeader);
    impl Wrapper for WhileWaiting {
        fn handle_frame(
            &self,
            rank: Rank,
            endpoint: &mut Endpoint,
            from: Rank,
            frame: &Frame,
        ) -> Landing {
            match self.0.handle_frame(rank, &mut endpoint.clone(), from, frame) {
                Landing::Place(_) => self.0.handle_frame(rank, endpoint, from, frame),
                _ => endpoint.handle_frame(from, frame),
            }
        }
    }
    let twice = pair(&[doubling(1), doubling(1)]).credits(4);
    refute(
        "the next call's frames taken for this one's",
        &WhileWaiting(no_call_numbers),
        &twice,
        Flaw::Unnoticed,
    );

    let swapped = OnHeader(|_, _, header| header.id.slice ^= 1);
    refute(
        "slices matched in the wrong order",
        &swapped,
        &pair(&[doubling(2)]).sliced(1, 2).credits(4),
        Flaw::Misplaced,
    );
}

#[test]
fn memory_reused_too_soon_is_refuted() {
    struct OneSlot;
    impl Wrapper for OneSlot {
        fn stash(&self, _: Stash) -> Stash {
            0
        }
    }
    let sliced = pair(&[doubling(2)]).sliced(1, 2).credits(4);
    refute("staging reused before it is consumed", &OneSlot, &sliced, Flaw::Undefined);

    let one_lane = OnWork(|_, work| {
        let runs = work.source.iter_mut().chain(&mut work.target);
        runs.filter(|run| run.store == Store::Scratch).for_each(|run| run.start = 0);
    });
    refute("open slices that share their scratch", &one_lane, &sliced, Flaw::Race);

    struct Optimist;
    impl Wrapper for Optimist {
        fn act(&self, _: Rank, endpoint: &mut Endpoint, action: Action) -> Vec<Action> {
            if let Action::Send { payload: Some(token), .. } = action {
                endpoint.handle_done(token);
            }
            vec![action]
        }

        fn handle_done(&self, endpoint: &mut Endpoint, token: Token) {
            if endpoint.task(token).is_some_and(|task| task.step.accesses().1.is_some()) {
                endpoint.handle_done(token);
            }
        }
    }
    refute(
        "a send counted as done when it is queued",
        &Optimist,
        &pair(&[doubling(1)]),
        Flaw::Race,
    );
}

#[test]
fn slicing_bugs_are_refuted() {
    let ragged = pair(&[doubling(3)]).sliced(2, 1).credits(4);
    let whole_slices_only = OnWork(|_, work| {
        let runs = work.source.iter_mut().chain(&mut work.target).chain(&mut work.own);
        runs.for_each(|run| run.len -= run.len % 2);
    });
    refute("a ragged last slice lost", &whole_slices_only, &ragged, Flaw::Dropped);
    let rounded_up = OnWork(|_, work| work.source.iter_mut().for_each(|run| run.len = 2));
    refute("a ragged last slice rounded up", &rounded_up, &ragged, Flaw::Overrun);
    // The signature catches this one, so it shows as an error in a job that should succeed.
    let finer = WithLimits(|rank, limits| limits.slice_bytes /= 1 + rank);
    refute("ranks that slice one message differently", &finer, &ragged, Flaw::WrongError);
}

#[test]
fn reduction_bugs_are_refuted() {
    let own_first = OnWork(|_, work| {
        if let Effect::Fold(side) = &mut work.effect {
            *side = Side::Right;
        }
    });
    let unordered =
        Box::leak(Box::new(doubling(1).algorithm.claiming(rankwise_core::algorithms::Order::Any)));
    let scenario = pair(&[ScriptedCall { algorithm: unordered, ..doubling(1) }]);
    refute("operands swapped, so that ranks disagree", &own_first, &scenario, Flaw::Disagreement);
    let fold_always = OnWork(|_, work| {
        if work.effect == Effect::Copy && work.target.iter().any(|run| run.store == Store::Output) {
            (work.effect, work.own) = (Effect::Fold(Side::Left), work.target.clone());
        }
    });
    let three = Scenario::new("three", 3, &[doubling(1)]).credits(4);
    refute("the surplus rank counted twice at 3 ranks", &fold_always, &three, Flaw::Twice);
}

#[test]
fn failures_that_go_unnoticed_or_are_blamed_wrongly_are_refuted() {
    struct Deaf;
    impl Wrapper for Deaf {
        fn handle_closed(&self, _: &mut Endpoint, _: Rank) {}
    }
    let crash = pair(&[doubling(1)]).fault(Fault::Crash(1));
    refute("a closed link that is ignored", &Deaf, &crash, Flaw::Deadlock);
    let unwatched = Without(|action| matches!(action, Action::Connect(_)));
    refute("no link to a rank that is only waited for", &unwatched, &crash, Flaw::Deadlock);

    struct Nervous;
    impl Wrapper for Nervous {
        fn handle_closed(&self, endpoint: &mut Endpoint, peer: Rank) {
            endpoint.abort(Error::new(ErrorKind::PeerLost, [peer], "gone"));
        }
    }
    let departures = pair(&[doubling(1)]).fault(Fault::Departures);
    refute(
        "a finished rank's departure taken for a crash",
        &Nervous,
        &departures,
        Flaw::WrongError,
    );

    let mute = Without(|action| matches!(action, Action::Send { frame: Frame::Failed { .. }, .. }));
    let tree = Scenario::new("tree", 3, &[call(Allreduce, "tree", 1)]);
    refute(
        "the neighbour blamed, for want of a notice",
        &mute,
        &tree.fault(Fault::Crash(0)),
        Flaw::WrongError,
    );

    struct Trusting;
    impl Wrapper for Trusting {
        fn start(&self, _: Rank, endpoint: &mut Endpoint, call: Call) -> CallId {
            endpoint.start(GroupId::WORLD, Call { operation: doubling(1).operation, ..call })
        }
    }
    let odd = ScriptedCall { operation: rankwise_core::call::Operation::Max, ..doubling(1) };
    let mismatch = pair(&[doubling(1)]).odd_one_out(1, Some(odd));
    refute("an operator left out of the signature", &Trusting, &mismatch, Flaw::Unnoticed);
}

#[test]
fn frames_that_bounce_for_ever_are_a_livelock() {
    /// Never accepts a request, but sends it back to be tried again.
    struct Polite;
    impl Wrapper for Polite {
        fn reply(&self, from: Rank, frame: &Frame) -> Option<Action> {
            let retry = Action::Send { to: from, frame: frame.clone(), payload: None };
            sends(&retry, Move::Ask).then_some(retry)
        }
    }
    refute(
        "a request that is retried for ever",
        &Polite,
        &pair(&[doubling(1)]).credits(0),
        Flaw::Livelock,
    );
}
