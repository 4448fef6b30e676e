//! The schedule proof at every rank count up to 1024, and the proof by symmetry that makes it affordable.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use rankwise_check::{Flaw, Refutation, Spec, prove_form, prove_symmetric};
use rankwise_core::{
    Collective,
    op::Side,
    plan::{Algorithm, Blocks, Form, PlanBuilder, Planner},
    types::Group,
};
use verify::summarise;

fn by_symmetry(
    algorithm: &Algorithm,
    collective: Collective,
    form: Form,
    size: usize,
) -> Result<(), Refutation> {
    let (group, order) = (Group::new(size, 0), algorithm.order());
    let plan = algorithm.plan(collective, form, 0, group).unwrap();
    prove_symmetric(&Spec { collective, form, order, group }, &plan)
}

/// In the plainest form and from one root. A `v` form has the same plan, and its proof allows for more lengths.
fn prove_at(algorithm: &Algorithm, size: usize) -> Result<(), Refutation> {
    let collective = *Collective::ALL.iter().rfind(|&&one| algorithm.serves(one)).unwrap();
    let (form, root) =
        (Form::all(collective).next().unwrap(), if collective.has_root() { size / 3 } else { 0 });
    if algorithm.is_symmetric() {
        return by_symmetry(algorithm, collective, form, size);
    }
    prove_form(collective, algorithm, Group::new(size, root), form).map(drop)
}

/// The counts at which it is refuted.
fn sweep(algorithm: &Algorithm, sizes: RangeInclusive<usize>) -> Vec<(usize, Refutation)> {
    let next = AtomicUsize::new(*sizes.start());
    let work = || {
        let take =
            || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|size| sizes.contains(size));
        Vec::from_iter(
            std::iter::from_fn(take)
                .filter_map(|size| Some((size, prove_at(algorithm, size).err()?))),
        )
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter(
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)),
        );
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

#[test]
#[ignore = "takes minutes"]
fn every_schedule_is_right_at_every_count_to_1024() {
    for algorithm in Algorithm::all() {
        let (start, refuted) = (Instant::now(), sweep(algorithm, 1..=1024));
        assert!(refuted.is_empty(), "{algorithm:?}: {refuted:?}");
        summarise(format!("{algorithm:?} at 1 to 1024 ranks, {:.1?}", start.elapsed()));
    }
}

#[test]
fn a_planner_that_is_wrong_at_only_one_count_is_refuted_there() {
    let forgetful = Algorithm::new(Collective::Broadcast, "forgetful", |plan, me, group| {
        let mut served = (0..group.size())
            .filter(|&rank| rank != group.root())
            .take(if group.size() == 129 { 127 } else { usize::MAX });
        if me == group.root() {
            served.for_each(|rank| plan.send(rank, plan.all()));
        } else if served.any(|rank| rank == me) {
            plan.recv(group.root(), plan.all());
        }
    });
    assert_eq!(Vec::from_iter(sweep(&forgetful, 1..=200).into_iter().map(|(size, _)| size)), [129]);
}

#[test]
fn symmetry_proves_what_the_full_proof_does() {
    let mut proofs = 0;
    for algorithm in Algorithm::all().iter().filter(|algorithm| algorithm.is_symmetric()) {
        for &collective in Collective::ALL.iter().filter(|&&one| algorithm.serves(one)) {
            for (form, size) in
                Form::all(collective).flat_map(|form| (1..=64).map(move |size| (form, size)))
            {
                let proof = by_symmetry(algorithm, collective, form, size);
                proof.unwrap_or_else(|why| panic!("{algorithm:?}, {form:?}, {size} ranks: {why}"));
                proofs += 1;
            }
        }
    }
    summarise(format!("symmetric schedules at 1 to 64 ranks, by symmetry: {proofs} proofs"));
}

/// `laps` steps of a ring in which blocks move up, from block `first` of this rank's on.
fn ring(plan: &mut PlanBuilder, me: usize, group: Group, first: usize, laps: usize, reduces: bool) {
    for step in first..first + laps {
        let block = |behind: usize| Blocks::one(group.behind(me, behind % group.size()));
        plan.send(group.ahead(me, 1), block(step));
        match reduces {
            true => plan.recv_reduce(group.behind(me, 1), block(step + 1), Side::Left),
            false => plan.recv(group.behind(me, 1), block(step + 1)),
        }
    }
}

#[test]
fn symmetric_mutants_are_refuted_by_both_proofs_alike() {
    use Collective::{Allgather, Allreduce, ReduceScatter};
    const SIZE: usize = 5;
    let cases: [(&str, Collective, Planner, Option<Flaw>); 8] = [
        (
            "no mutant",
            ReduceScatter,
            |plan, me, group| ring(plan, me, group, 1, SIZE - 1, true),
            None,
        ),
        (
            "a step too few",
            ReduceScatter,
            |plan, me, group| ring(plan, me, group, 2, SIZE - 2, true),
            Some(Flaw::Dropped),
        ),
        (
            "a step too many",
            ReduceScatter,
            |plan, me, group| ring(plan, me, group, 0, SIZE, true),
            Some(Flaw::Twice),
        ),
        (
            "a block is sent before it has come",
            Allgather,
            |plan, me, group| ring(plan, me, group, 1, SIZE - 1, false),
            Some(Flaw::Undefined),
        ),
        (
            "a block lands in another's place",
            Allgather,
            |plan, me, group| {
                plan.send(group.ahead(me, 1), Blocks::one(me));
                plan.recv(group.behind(me, 1), Blocks::one(group.behind(me, 2)));
            },
            Some(Flaw::Lengths),
        ),
        (
            "a message goes the wrong way",
            Allgather,
            |plan, me, group| {
                plan.send(group.behind(me, 1), Blocks::one(me));
                plan.recv(group.behind(me, 1), Blocks::one(group.behind(me, 1)));
            },
            Some(Flaw::Unmatched),
        ),
        (
            "all receive before they send",
            Allgather,
            |plan, me, group| {
                plan.recv(group.behind(me, 1), plan.all());
                plan.send(group.ahead(me, 1), plan.all());
            },
            Some(Flaw::Deadlock),
        ),
        (
            "each rank reduces in an order of its own",
            Allreduce,
            |plan, me, group| {
                plan.split(SIZE);
                let own = Blocks::starting_at(me, SIZE);
                plan.copy(own, own.spare());
                for hops in 1..SIZE {
                    plan.send(group.ahead(me, hops), own.spare());
                    plan.recv_reduce(
                        group.behind(me, hops),
                        Blocks::starting_at(group.behind(me, hops), SIZE),
                        Side::Left,
                    );
                }
            },
            Some(Flaw::Disagreement),
        ),
    ];
    for (name, collective, planner, due) in cases {
        let (mutant, form) =
            (Algorithm::new(collective, "mutant", planner), Form::all(collective).next().unwrap());
        let flaws = [
            prove_form(collective, &mutant, Group::new(SIZE, 0), form).err(),
            by_symmetry(&mutant, collective, form, SIZE).err(),
        ];
        assert_eq!(flaws.map(|refutation| refutation.map(|it| it.flaw())), [due; 2], "{name}");
    }
    summarise(format!("{} symmetric mutants are refuted by symmetry", cases.len() - 1));
}
