//! Calls that differ end in an error that names the odd ranks.

use std::time::Duration;

use rankwise_check::search::Defect::Broken;
use rankwise_core::{
    Collective::{Allreduce, Barrier, Broadcast, Gatherv, Reduce},
    ErrorKind, Rank,
    op::Operation,
    plan::{Call, Layout, Offsets},
    types::Element,
    wire::Frame,
};

use crate::{
    claims::{prove, prove_all, refute},
    cluster::{
        Cluster,
        scenario::{Bug, Deed, Due, HardCase, OWN_DATA, RIGHT_ERROR, Scenario, call},
    },
};

type Script = Vec<Deed>;

const RIVAL_COORDINATORS: HardCase = ("two ranks open a mismatch vote at once", |world| {
    let coordinators = || {
        world.frames().filter_map(|frame| match frame {
            Frame::MismatchQuery { coordinator, .. } => Some(coordinator),
            _ => None,
        })
    };
    coordinators().min() != coordinators().max()
});

fn sum() -> Call {
    call(Allreduce, "tree")
}

fn once(call: Call) -> Script {
    vec![Deed::Call(call)]
}

fn sum_of(element: Element) -> Script {
    once(Call { element, ..sum() })
}

/// Each kind, with what most ranks do and what the odd one does.
fn kinds(size: usize) -> Vec<(&'static str, Script, Script)> {
    let uneven = |longer| {
        let lengths = Offsets::of((0..size).map(|block| 1 + usize::from(block == longer)));
        once(Call { layout: Layout::Uneven(lengths), ..call(Gatherv, "linear") })
    };
    let broadcast = |root| once(Call { root, ..call(Broadcast, "linear") });
    let barrier = once(Call { layout: Layout::Even(0), ..call(Barrier, "dissemination") });
    vec![
        ("collective", once(sum()), once(call(Reduce, "binomial"))),
        ("element type", once(sum()), sum_of(Element::I32)),
        ("operator", once(sum()), once(Call { operation: Operation::Max, ..sum() })),
        ("length", once(sum()), once(Call { layout: Layout::Even(2), ..sum() })),
        ("uneven counts", uneven(0), uneven(1)),
        ("root", broadcast(0), broadcast(1)),
        ("algorithm", once(sum()), once(call(Allreduce, "recursive-doubling"))),
        ("a rejected call", once(sum()), vec![Deed::Reject]),
        ("a skipped call", [once(sum()), barrier.clone()].concat(), barrier),
    ]
}

fn naming(ranks: &[Rank], scripts: Vec<Script>) -> Scenario {
    let due = Due { kind: ErrorKind::Mismatch, ranks: ranks.into(), by: Duration::from_secs(2) };
    Scenario { scripts, has_timers: true, due: Some(due), ..Scenario::default() }
}

fn odd_one_out(size: usize, rank: Rank, usual: &Script, odd: &Script) -> Scenario {
    let mut scripts = vec![usual.clone(); size];
    scripts[rank].clone_from(odd);
    naming(&[rank], scripts)
}

fn odd_type(rank: Rank) -> Scenario {
    odd_one_out(3, rank, &once(sum()), &sum_of(Element::I32))
}

#[test]
fn every_kind_of_mismatch_names_the_odd_rank() {
    for (kind, usual, odd) in kinds(3) {
        let clusters = (0..3).map(|rank| Cluster::new(odd_one_out(3, rank, &usual, &odd)));
        prove_all(&format!("mismatch on any one of 3 ranks, {kind}"), clusters);
    }
}

#[test]
fn agree_on_one_rank_against_shrink_on_the_others_names_it() {
    let clusters = (0..3)
        .map(|rank| Cluster::new(odd_one_out(3, rank, &vec![Deed::Shrink], &vec![Deed::Agree])));
    prove_all("`agree` on any one of 3 ranks, against `shrink`", clusters);
}

#[test]
fn a_call_with_wrong_arguments_fails_the_group_only_if_a_peer_makes_it() {
    let (twice, skipping) = (vec![Deed::Call(sum()); 2], vec![Deed::Skip, Deed::Call(sum())]);
    let clusters = (0..3).map(|rank| Cluster::new(odd_one_out(3, rank, &twice, &skipping)));
    prove_all("wrong arguments on any one of 3 ranks, which goes on", clusters);
    let all = Scenario { scripts: vec![skipping.clone(); 3], ..Scenario::default() };
    prove("wrong arguments on all of 3 ranks, which go on", &Cluster::new(all));
    let mutant = odd_one_out(3, 0, &twice, &skipping).with(Bug::ForgetsSkips);
    refute("a call with wrong arguments is not counted", &Cluster::new(mutant), Broken(OWN_DATA));
}

#[test]
fn a_tie_names_every_rank() {
    let of = |element| once(Call { element, ..call(Allreduce, "allgather") });
    let scripts = [Element::F32, Element::I32, Element::U32].map(of).into();
    let tie = Scenario { hard_cases: vec![RIVAL_COORDINATORS], ..naming(&[0, 1, 2], scripts) };
    prove("mismatch, 3 different calls", &Cluster::new(tie));
}

#[test]
fn ranks_that_exit_on_the_error_are_not_blamed() {
    let clusters = (0..3).map(|rank| {
        let mut scenario = odd_type(rank);
        scenario.scripts.iter_mut().for_each(|script| script.push(Deed::Exit));
        Cluster::new(scenario)
    });
    prove_all("mismatch on any one of 3 ranks, which exit on the error", clusters);
}

#[test]
fn an_early_timer_still_ends_in_a_mismatch() {
    let clusters = (0..3).map(|rank| Cluster::new(Scenario { early_timers: 1, ..odd_type(rank) }));
    prove_all("mismatch on any one of 3 ranks, with an early timer", clusters);
}

#[test]
#[ignore = "takes long"]
fn mismatches_at_four_ranks_name_the_odd_ranks() {
    let [usual, odd, odder] = [Element::F32, Element::I32, Element::U32].map(sum_of);
    let tie = naming(&[0, 1, 2, 3], vec![usual.clone(), usual.clone(), odd.clone(), odd.clone()]);
    prove("mismatch at 4 ranks, two against two", &Cluster::new(tie));
    let two_odd = naming(&[0, 3], vec![odd, usual.clone(), usual, odder]);
    prove("mismatch at 4 ranks, two odd calls", &Cluster::new(two_odd));
    for (kind, usual, odd) in kinds(4) {
        let cluster = Cluster::new(odd_one_out(4, 3, &usual, &odd));
        prove(&format!("mismatch on the last of 4 ranks, {kind}"), &cluster);
    }
}

#[test]
fn bugs_in_finding_a_mismatch_are_refuted() {
    let typeless = Bug::Misreports(|call| call.element = Element::F32);
    let unheard = Bug::Loses(|frame| matches!(frame, Frame::MismatchReply { .. }));
    for (mutant, bug, property) in [
        ("the element type is left out of the signature", typeless, OWN_DATA),
        ("replies to a mismatch query are dropped", unheard, RIGHT_ERROR),
    ] {
        refute(mutant, &Cluster::new(odd_type(0).with(bug)), Broken(property));
    }
}
