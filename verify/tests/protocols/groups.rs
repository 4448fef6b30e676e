//! Two groups that share ranks, links and pools, and use the same call numbers and tags at once.

use rankwise_check::{cluster::Pace, search::Defect::Broken};
use rankwise_core::{
    ANY_PEER, ANY_TAG,
    ErrorKind::{Mismatch, PeerLost},
    Rank,
    proto::{Action, Event},
    types::{Element, Envelope, GroupId, RequestId},
    wire::{Frame, Header},
};

use crate::{
    claims,
    claims::refute,
    job::{Job, hard_cases::*, scenario::*, script::*},
};

/// Ranks 0 and 1, under those numbers.
const PAIR: GroupId = GroupId(1);
/// All ranks, in another order.
const TURNED: GroupId = GroupId(2);

fn in_groups(scripts: &[&[Line]], hard_cases: &'static [HardCase]) -> Scenario {
    let turned: &[Rank] = if scripts.len() == 2 { &[1, 0] } else { &[1, 2, 0] };
    Scenario {
        groups: vec![(PAIR, &[0, 1]), (TURNED, turned)],
        ..Scenario::new(scripts, hard_cases)
    }
}

fn prove(claim: &str, scenario: Scenario) {
    claims::prove(
        &format!("groups, {} ranks, {claim}", scenario.scripts.len()),
        &Job::new(scenario),
    );
}

/// Ranks 0 and 1 start them in opposite orders.
fn two_allreduces(ranks: usize) -> Scenario {
    let (pair, turned) = (ALLREDUCE.within(PAIR), ALLREDUCE.within(TURNED));
    in_groups(&[&[pair, turned][..], &[turned, pair], &[turned]][..ranks], &[TWO_GROUPS])
}

fn messages_with_one_tag() -> Scenario {
    let one = [send(0, 0, &["a"]).within(TURNED), send(1, 0, &["bc"]).within(PAIR)];
    let any = |texts| receive(ANY_PEER, ANY_TAG, texts);
    let other = [
        any(&["bc"]).within(PAIR),
        any(&["a", "de"]).within(TURNED),
        any(&["a", "de"]).within(TURNED),
    ];
    in_groups(&[&one, &other, &[send(0, 0, &["de"]).within(TURNED)]], &[TWO_GROUPS, STAGED])
}

/// Rank 0 waits in `TURNED` for rank 1, which leaves that group and stays in the other.
fn left_waiting(line: Line, hard_cases: &'static [HardCase]) -> Scenario {
    let waiter = [line.within(TURNED).must_fail(PeerLost, &[0]), WAIT, ALLREDUCE.within(PAIR)];
    let leaver = [LEAVE.within(TURNED), ALLREDUCE.within(PAIR)];
    Scenario { has_timers: true, ..in_groups(&[&waiter, &leaver, &[]], hard_cases) }
}

#[test]
fn data_never_crosses_groups() {
    prove("an allreduce in each", two_allreduces(2));
    prove("an allreduce in each", two_allreduces(3));
    prove("messages with one tag in each", messages_with_one_tag());
    let call = ALLREDUCE.within(TURNED);
    let one = [call, send(1, 0, &["a"]).within(PAIR), send(0, 0, &["b"]).within(TURNED)];
    let other = [call, receive(1, 0, &["b"]).within(TURNED), receive(0, 0, &["a"]).within(PAIR)];
    let scenario = in_groups(&[&one, &other], &[TWO_GROUPS, STAGED, NO_CREDIT]);
    prove("an allreduce in one and a message in each", scenario.with_credit_for(1));
}

#[test]
#[ignore = "four million states"]
fn data_never_crosses_groups_that_each_have_a_call_and_a_message() {
    let (pair, turned) = (ALLREDUCE.within(PAIR), ALLREDUCE.within(TURNED));
    let one = [pair, turned, send(1, 0, &["a"]).within(PAIR), send(0, 0, &["b"]).within(TURNED)];
    let other =
        [turned, pair, receive(1, 0, &["b"]).within(TURNED), receive(0, 0, &["a"]).within(PAIR)];
    prove(
        "an allreduce and a message in each",
        in_groups(&[&one, &other], &[TWO_GROUPS, STAGED]).with_credit_for(1),
    );
}

#[test]
fn a_failure_in_one_group_spares_the_other() {
    let (call, doomed) =
        (ALLREDUCE.within(PAIR), |line: Line| line.within(TURNED).must_fail(Mismatch, &[0, 2]));
    let one = [call, doomed(send(0, 0, &["ab"])), send(1, 0, &["c"]).within(PAIR)];
    let other = [call, doomed(receive_into(2, Element::I8, 2)), receive(0, 0, &["c"]).within(PAIR)];
    prove(
        "a message does not fit in one",
        in_groups(&[&one, &other, &[doomed(receive(0, 0, &[]))]], &[FAILURE_BESIDE_WORK]),
    );

    let one = [call, send(1, 0, &["ab"]).within(TURNED), send(1, 0, &["c"]).within(PAIR)];
    let other = [call, receive(0, 0, &["c"]).within(PAIR)];
    let scenario = in_groups(
        &[&one, &other, &[receive(2, 0, &["ab"]).within(TURNED)]],
        &[FAILURE_BESIDE_WORK],
    );
    prove("a member of only one crashes", Scenario { victim: Some(2), ..scenario });
}

/// Rank 1 cannot take a message, which fails `PAIR` while rank 0's next frames may wait for their link.
fn failure_with_frames_queued() -> Scenario {
    let may_fail = |line: Line| line.within(PAIR).may_fail(Mismatch, &[0, 1]);
    let one = [
        may_fail(send(1, 0, &["a"])),
        may_fail(send(1, 1, &["b"])),
        may_fail(ALLREDUCE),
        send(0, 0, &["c"]).within(TURNED),
    ];
    let other = [
        receive_into(0, Element::I8, 1).within(PAIR).must_fail(Mismatch, &[0, 1]),
        receive(1, 0, &["c"]).within(TURNED),
    ];
    Scenario { pace: Pace::Queued, ..in_groups(&[&one, &other], &[FAILURE]) }
}

#[test]
fn frames_of_a_failed_group_are_retracted_and_their_credit_is_not_spent() {
    prove("a failure while frames wait for their link", failure_with_frames_queued());
    let mutant = |tampering| Job::new(Scenario { tampering, ..failure_with_frames_queued() });
    let ignored = Tampering { ignores: |action| *action == Action::Retract, ..SHIPPED };
    refute("`Retract` does nothing", &mutant(ignored), Broken(BUFFERS));
    let unreported = Tampering { withholds: |event| matches!(event, Event::Unsent(..)), ..SHIPPED };
    refute("a retracted frame keeps its credit", &mutant(unreported), Broken(NOTHING_LEFT));
}

#[test]
fn a_rank_that_leaves_is_reported_to_one_that_waits_for_it() {
    prove("a receive from a rank that leaves", left_waiting(receive(0, 0, &[]), &[STALL]));
    prove("a probe of a rank that leaves", left_waiting(probe(0, 0, &[]), &[STALL]));
    prove("a long message to a rank that leaves", left_waiting(send(0, 0, &["ab"]), &[]));
    let waiter = [ALLREDUCE.within(TURNED).must_fail(PeerLost, &[0]), ALLREDUCE.within(PAIR)];
    let leaver = [LEAVE.within(TURNED), ALLREDUCE.within(PAIR)];
    let scenario = Scenario { has_timers: true, ..in_groups(&[&waiter, &leaver], &[FAILURE]) };
    prove("an allreduce with a rank that leaves", scenario);
}

/// Every frame is taken to be about `PAIR`.
fn drop_name(frame: &mut Frame, _: u64) {
    if let Frame::Message(Header { group, .. })
    | Frame::Tagged(Envelope { request: RequestId { group, .. }, .. })
    | Frame::Announce(Envelope { request: RequestId { group, .. }, .. })
    | Frame::Ping { group, .. } = frame
    {
        *group = PAIR;
    }
}

#[test]
fn frames_must_name_their_group() {
    let mutant = |scenario| {
        Job::new(Scenario { tampering: Tampering { frame: drop_name, ..SHIPPED }, ..scenario })
    };
    refute("messages do not name their group", &mutant(messages_with_one_tag()), Broken(OWN_GROUP));
    let (pair, turned) = (ALLREDUCE.within(PAIR), ALLREDUCE.within(TURNED));
    let in_turn = in_groups(&[&[pair, WAIT, turned], &[turned, pair]], &[]);
    prove("an allreduce in each, in turn on one rank", in_turn.clone());
    refute("messages do not name their group", &mutant(in_turn), Broken(RIGHT_SUM));
    refute(
        "pings do not name their group",
        &mutant(left_waiting(receive(0, 0, &[]), &[])),
        Broken(DUE_ERROR),
    );
}
