//! Tagged messages, on real endpoints with room for two short messages and one announcement.

use rankwise_check::search::{
    Defect,
    Defect::{Broken, Deadlock},
};
use rankwise_core::{
    ANY_PEER, ANY_TAG, ErrorKind,
    ErrorKind::{Mismatch, Timeout},
    proto::Action,
    types::{Element, Limits, MessageOp, Pool},
    wire::Frame,
};

use crate::{
    claims,
    job::{Job, hard_cases::*, scenario::*, script::*},
};

fn prove(claim: &str, scenario: Scenario) {
    claims::prove(
        &format!("messages, {} ranks, {claim}", scenario.scripts.len()),
        &Job::new(scenario),
    );
}

fn refute(mutant: &str, scenario: Scenario, tampering: Tampering, due: Defect) {
    claims::refute(mutant, &Job::new(Scenario { tampering, ..scenario }), due);
}

fn short_long_and_empty() -> Scenario {
    let sender = [send(1, 0, &["a"]), send(1, 0, &["bcd"]), send(1, 0, &[""])];
    let receiver =
        [receive(0, 0, &["a"]), receive(0, ANY_TAG, &["bcd"]), receive(ANY_PEER, 0, &[""])];
    Scenario::new(&[&sender, &receiver], &[STAGED, OVERTAKEN, TWO_FRAGMENTS])
}

fn more_than_the_credit() -> Scenario {
    let sender = [send(1, 0, &["a"]), send(1, 0, &["b"]), send(1, 0, &["c"]), send(1, 0, &["d"])];
    let receiver = [
        receive(0, 0, &["a"]),
        receive(0, 0, &["b"]),
        receive(0, 0, &["c"]),
        receive(0, 0, &["d"]),
    ];
    Scenario::new(&[&sender, &receiver], &[NO_CREDIT, REFUND, OVERTAKEN])
}

fn a_call_behind_unreceived_messages() -> Scenario {
    let sender = [send(1, 0, &["a"]), send(1, 0, &["b"]), send(1, 0, &["c"]), ALLREDUCE];
    let receiver =
        [ALLREDUCE, WAIT, receive(0, 0, &["a"]), receive(0, 0, &["b"]), receive(0, 0, &["c"])];
    Scenario::new(&[&sender, &receiver], &[CALL_WITHOUT_CREDIT, NO_CREDIT]).with_credit_for(1)
}

#[test]
fn each_receive_gets_its_message_whole_and_in_order() {
    prove("short, long and empty", short_long_and_empty());
    prove("more than the credit pays for", more_than_the_credit());
    let unpaid = Scenario { hard_cases: &[NO_CREDIT], ..short_long_and_empty() };
    prove("with no credit at all", unpaid.with_credit_for(0));
    let one = [send(1, 0, &["ab"]), receive(1, 0, &["c"]), receive(1, 0, &["de"])];
    let other = [send(0, 0, &["c"]), send(0, 0, &["de"]), receive(0, 0, &["ab"])];
    prove("both ways at once", Scenario::new(&[&one, &other], &[STAGED, TWO_FRAGMENTS]));
}

#[test]
fn the_fast_path_keeps_every_promise() {
    let inline = |scenario| Scenario { has_fast_path: true, hard_cases: &[FAST_PATH], ..scenario };
    let sender = [send(1, 1, &["a"]), send(1, 2, &["b"]), send(1, 1, &["c"]), send(1, 1, &["de"])];
    let receiver = [
        receive(0, 1, &["a"]),
        receive(0, 1, &["c"]),
        receive(0, ANY_TAG, &["b"]),
        receive(0, 1, &["de"]),
    ];
    let by_tags = Scenario {
        has_fast_path: true,
        ..Scenario::new(&[&sender, &receiver], &[STAGED, OVERTAKEN])
    };
    let in_order = || inline(more_than_the_credit().with_credit_for(3));
    prove("on the fast path, by tags", by_tags.clone().with_credit_for(3));
    prove("on the fast path, with more than the credit pays for", in_order());
    prove(
        "on the fast path, and the sender crashes",
        Scenario { victim: Some(0), ..inline(more_than_the_credit()) },
    );
    let asking = [send(1, 0, &["a"]), send(1, 0, &["b"]), WAIT, receive(1, 0, &["c"])];
    let answering = [receive(0, 0, &["a"]), WAIT, receive(0, 0, &["b"]), WAIT, send(0, 0, &["c"])];
    prove(
        "on the fast path, with no deadlock to find",
        inline(Scenario::new(&[&asking, &answering], &[]).detecting_deadlocks()),
    );

    let tampered = |inline_frame| Tampering { inline_frame, ..SHIPPED };
    refute("the fast path ignores numbers", in_order(), tampered(renumber), Broken(RIGHT_MESSAGE));
    refute("the fast path ignores tags", by_tags, tampered(retag), Broken(RIGHT_BYTES));
}

#[test]
fn unposted_receives_get_what_posted_ones_would() {
    let sender =
        [send(1, 2, &["a"]), send(1, 1, &["b"]), send(1, 1, &["c"]), receive(1, 0, &["x"])];
    let receiver = [
        send(0, 0, &["x"]),
        receive(0, 1, &["b"]),
        receive(0, ANY_TAG, &["a"]),
        receive(0, 1, &["c"]),
        WAIT,
    ];
    let by_tags = || {
        let scenario = Scenario::new(&[&sender, &receiver], &[UNPOSTED]).with_credit_for(3);
        Scenario { has_fast_path: true, ..scenario }
    };
    prove("unposted, by tags", by_tags());
    prove("unposted, and the sender crashes", Scenario { victim: Some(0), ..by_tags() });

    let tampered = |unposted_frame| Tampering { unposted_frame, ..SHIPPED };
    refute(
        "unposted receives ignore numbers",
        by_tags(),
        tampered(renumber),
        Broken(RIGHT_MESSAGE),
    );
    refute("unposted receives ignore tags", by_tags(), tampered(retag), Broken(RIGHT_BYTES));
}

/// Makes a message seem the next one.
fn renumber(frame: &mut Frame, heard: u64) {
    if let Frame::Tagged(envelope) = frame {
        envelope.number = heard;
    }
}

fn retag(frame: &mut Frame, _: u64) {
    if let Frame::Tagged(envelope) = frame {
        envelope.tag = 1.into();
    }
}

#[test]
fn tags_pick_messages_out_of_turn_and_probes_take_none() {
    let sender = [send(1, 1, &["a"]), send(1, 2, &["bc"]), send(1, 1, &["def"])];
    let receiver = [
        probe(0, 2, &["bc"]),
        receive(0, 2, &["bc"]),
        probe(ANY_PEER, ANY_TAG, &["a"]),
        receive(0, ANY_TAG, &["a"]),
        probe(0, 1, &["def"]),
        WAIT,
        receive(0, 1, &["def"]),
    ];
    prove("tags and probes", Scenario::new(&[&sender, &receiver], &[STAGED, OVERTAKEN]));
}

#[test]
fn a_receive_from_any_peer_keeps_each_senders_order() {
    let any = |texts| receive(ANY_PEER, ANY_TAG, texts);
    let receiver = [any(&["a", "d"]), any(&["a", "bc", "d"]), any(&["bc", "d"])];
    let (one, other) = ([send(0, 1, &["a"]), send(0, 2, &["bc"])], [send(0, 1, &["d"])]);
    prove("from any peer", Scenario::new(&[&receiver, &one, &other], &[STAGED, OVERTAKEN]));
}

#[test]
fn a_rank_can_write_to_itself() {
    let one = [
        send(0, 0, &["a"]),
        receive(0, 0, &["a"]),
        receive(ANY_PEER, 0, &["bc", "d"]),
        send(0, 0, &["bc"]),
        receive(ANY_PEER, 0, &["bc", "d"]),
    ];
    prove("to itself", Scenario::new(&[&one, &[send(0, 0, &["d"])]], &[STAGED, TWO_FRAGMENTS]));
}

#[test]
fn a_collective_finishes_while_credit_is_exhausted() {
    prove("an allreduce behind unreceived messages", a_call_behind_unreceived_messages());
}

#[test]
fn a_message_of_another_type_fails_the_group() {
    for (claim, text) in [("a short message of another type", &["a"]), ("a long one", &["abc"])] {
        let may_fail = |line: Line| line.may_fail(Mismatch, &[0, 1]);
        let sender = [send(1, 0, text), send(1, 1, &["z"])].map(may_fail);
        let receiver = [
            receive_into(0, Element::I8, 8).must_fail(Mismatch, &[0, 1]),
            may_fail(receive(0, 1, &["z"])),
        ];
        prove(claim, Scenario::new(&[&sender, &receiver], &[FAILURE]));
    }
}

#[test]
fn a_message_that_is_too_long_fails_only_its_receive() {
    let scenario = |text, room| {
        let too_short = receive_into(0, Element::U8, room).must_fail(Mismatch, &[0, 1]);
        let sender = [send(1, 0, text), send(1, 1, &["z"])];
        Scenario::new(&[&sender, &[too_short, receive(0, 1, &["z"])]], &[FAILURE])
    };
    prove("a short message, too little room", scenario(&["a"], 0));
    prove("a long message, too little room", scenario(&["abc"], 2));
    let op = |mut op| {
        if let MessageOp::Receive { room, .. } = &mut op {
            room.bytes = usize::MAX;
        }
        op
    };
    refute(
        "truncation goes unseen",
        scenario(&["abc"], 2),
        Tampering { op, ..SHIPPED },
        Broken(MISSED_ERROR),
    );
}

#[test]
fn a_matched_probe_keeps_its_message_from_other_receives() {
    let sender = [send(1, 0, &["a"]), send(1, 0, &["bc"]), send(1, 0, &["d"])];
    let receiver = [
        receive(0, 0, &["a"]),
        matched_probe(&["bc"]),
        receive(ANY_PEER, ANY_TAG, &["d"]),
        WAIT,
        matched_receive(&["bc"]),
    ];
    let scenario = Scenario::new(&[&sender, &receiver], &[STAGED, OVERTAKEN]);
    let scenario = Scenario { limits: Limits { announcements: 2, ..scenario.limits }, ..scenario };
    prove("a matched probe", scenario.clone());
    let op = |op| {
        if let MessageOp::MatchedProbe(filter, _) = op { MessageOp::Probe(filter) } else { op }
    };
    refute(
        "a matched probe only probes",
        scenario,
        Tampering { op, ..SHIPPED },
        Broken(RIGHT_MESSAGE),
    );
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    let sender = [synchronous_send(1, 0, &["a"]), WAIT, send(1, 1, &["b"])];
    let receiver = [receive(0, 0, &["a"]), receive(0, 1, &["b"])];
    prove("a synchronous send", Scenario::new(&[&sender, &receiver], &[]));

    let stuck = |line: Line| line.must_fail(ErrorKind::Deadlock, &[0, 1]);
    let crossed = [&[stuck(sender[0])][..], &[stuck(receiver[1])]];
    let scenario = Scenario::new(&crossed, &[FAILURE]).detecting_deadlocks();
    prove("a synchronous send that nothing receives", scenario.clone());
    let op = |mut op| {
        if let MessageOp::Send { is_synchronous, .. } = &mut op {
            *is_synchronous = false;
        }
        op
    };
    refute(
        "a synchronous send is eager",
        scenario,
        Tampering { op, ..SHIPPED },
        Broken(MISSED_ERROR),
    );
}

fn a_cycle_of_three() -> Scenario {
    let stuck = |line: Line| [line.must_fail(ErrorKind::Deadlock, &[0, 1, 2])];
    let scripts = [receive(1, 0, &[]), send(2, 0, &["ab"]), receive(0, 0, &[])].map(stuck);
    Scenario::new(&[&scripts[0], &scripts[1], &scripts[2]], &[FAILURE]).detecting_deadlocks()
}

fn a_question_and_its_answer() -> Scenario {
    let asking = [send(0, 0, &["a"]), WAIT, receive(0, 0, &["bc"]), WAIT, ALLREDUCE];
    let answering = [receive(1, 0, &["a"]), WAIT, send(1, 0, &["bc"]), WAIT, ALLREDUCE];
    Scenario::new(&[&answering, &asking], &[]).detecting_deadlocks()
}

#[test]
fn a_deadlock_is_found_if_and_only_if_there_is_one() {
    prove("a deadlock in a cycle", a_cycle_of_three());
    let scripts = [ALLREDUCE, receive(ANY_PEER, 0, &[])]
        .map(|line| [line.must_fail(ErrorKind::Deadlock, &[0, 1])]);
    let in_a_call = Scenario::new(&[&scripts[0], &scripts[1]], &[FAILURE]);
    prove("a deadlock of a call and a receive", in_a_call.detecting_deadlocks());
    prove("no deadlock, searched for at any point", a_question_and_its_answer());
}

#[test]
fn mutants_of_the_search_for_a_deadlock_are_refuted() {
    let frame = |frame: &mut Frame, _| {
        if let Frame::DeadlockReply { snapshot, .. } = frame {
            snapshot.frames.clear();
        }
    };
    let tampering = Tampering { frame, ..SHIPPED };
    refute(
        "frames in flight are not counted",
        a_question_and_its_answer(),
        tampering,
        Broken(DUE_ERROR),
    );
    let ignores =
        |action: &Action| matches!(action, Action::Send { frame: Frame::DeadlockQuery { .. }, .. });
    refute("no peer is asked", a_cycle_of_three(), Tampering { ignores, ..SHIPPED }, Deadlock);
}

#[test]
fn nobody_is_stuck_after_a_crash() {
    let sender = [send(1, 0, &["a"]), send(1, 0, &["bcd"]), send(1, 0, &["e"])];
    let receiver = [
        probe(0, 0, &["a"]),
        receive(0, 0, &["a"]),
        receive(0, 0, &["bcd"]),
        WAIT,
        receive(ANY_PEER, 0, &["e"]),
    ];
    let pair = Scenario::new(&[&sender, &receiver], &[FAILURE, HALF_A_FRAGMENT]);
    prove("the sender crashes", Scenario { victim: Some(0), ..pair.clone() });
    prove("the receiver crashes", Scenario { victim: Some(1), hard_cases: &[FAILURE], ..pair });

    let relay = [receive(0, 0, &["ab"]), WAIT, send(2, 0, &["cd"])];
    let chain =
        Scenario::new(&[&[send(1, 0, &["ab"])], &relay, &[receive(1, 0, &["cd"])]], &[FAILURE]);
    for victim in 0..3 {
        prove(
            &format!("rank {victim} of a chain crashes"),
            Scenario { victim: Some(victim), ..chain.clone() },
        );
    }
}

#[test]
fn a_receive_from_any_peer_times_out_if_only_a_silent_one_is_left() {
    let receiver = [receive(ANY_PEER, 0, &["ab"]).may_fail(Timeout, &[2])];
    let scenario = Scenario::new(&[&receiver, &[send(0, 0, &["ab"])], &[]], &[FAILURE]);
    prove(
        "the only sender to any peer crashes",
        Scenario { victim: Some(1), has_timers: true, ..scenario },
    );
}

#[test]
fn mutants_of_matching_and_landing_are_refuted() {
    let frame = |frame: &mut Frame, heard| {
        if let Frame::Tagged(envelope) | Frame::Announce(envelope) = frame {
            envelope.number = heard;
        }
    };
    refute(
        "messages' numbers are ignored",
        short_long_and_empty(),
        Tampering { frame, ..SHIPPED },
        Broken(RIGHT_MESSAGE),
    );
    let tampering = Tampering { offset: |fragment| fragment.offset % 2, ..SHIPPED };
    refute(
        "a third fragment lands where the first did",
        short_long_and_empty(),
        tampering,
        Broken(RIGHT_BYTES),
    );
}

#[test]
fn mutants_of_credit_are_refuted() {
    let frame = |frame: &mut Frame, _| {
        if let Frame::Credit(Pool::Tagged, tagged_credit) | Frame::Accept { tagged_credit, .. } =
            frame
        {
            *tagged_credit = 0;
        }
    };
    refute(
        "credit is never returned",
        more_than_the_credit(),
        Tampering { frame, ..SHIPPED },
        Broken(NOTHING_LEFT),
    );
    let tampering =
        Tampering { limits: |limits| Limits { tagged_credit: u32::MAX, ..limits }, ..SHIPPED };
    refute("credit is no limit", more_than_the_credit(), tampering, Broken(STAGING));
    let tampering = Tampering {
        holds_up: |sender, to, frame| {
            matches!(frame, Frame::Message(_)) && sender.balance(to, Pool::Tagged).0 < MESSAGE_COST
        },
        ..SHIPPED
    };
    refute(
        "a collective waits for the messages' pool",
        a_call_behind_unreceived_messages(),
        tampering,
        Deadlock,
    );
}
