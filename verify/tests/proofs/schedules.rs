//! The schedule proof of every algorithm, and its cost.

use rankwise_check::{Proof, Spec, Traffic, prove, prove_form, prove_plans};
use rankwise_core::{
    Collective,
    plan::{Algorithm, Blocks, Form},
    types::Group,
};
use verify::summarise;

/// Checks that what a proved algorithm sends is what its cost says.
fn check_cost(
    algorithm: &Algorithm,
    size: usize,
    Traffic { blocks, chain, port, reduced, .. }: Traffic,
) {
    let cost = algorithm.cost(size).unwrap();
    let rounds = chain[0].max(port[0]);
    let sent = match algorithm.collective() {
        Collective::Barrier => 0,
        _ if algorithm.is_pipelined() => port[1],
        _ => chain[1].max(port[1]),
    };
    let (sent, stated) = (sent as f64, cost.sent * blocks as f64);
    let case = format!(
        "{algorithm:?} at {size} ranks: {rounds} rounds and {sent} of {blocks} blocks, but {cost:?}"
    );
    assert!(rounds <= cost.rounds && sent < stated + 1e-6, "{case}");
    let (reduced, stated_reduced) = (
        reduced as f64 * f64::from(algorithm.collective().reduces()),
        cost.reduced * blocks as f64,
    );
    assert!(reduced < stated_reduced + 1e-6, "{case}, and {reduced} reduced");
    let is_always_exact = algorithm.collective() == Collective::Exscan;
    assert!(!is_always_exact || rounds == cost.rounds, "{case}");
    if size.is_power_of_two() && size >= 8 {
        assert!(
            rounds == cost.rounds && sent > stated - 1e-6 && reduced > stated_reduced - 1e-6,
            "{case}, and {reduced} reduced"
        );
    }
}

fn check_local_steps(algorithm: &Algorithm, size: usize, proof: Proof) {
    let stated = algorithm.cost(size).unwrap().local_steps;
    let taken = (proof.steps - 2 * proof.messages) / size;
    assert!(
        stated == 0 || stated.abs_diff(taken) <= 2,
        "{algorithm:?} at {size} ranks: {taken} local steps"
    );
}

fn prove_all(
    collectives: impl Fn(&Algorithm) -> Vec<Collective>,
    groups: impl Fn(Collective) -> Vec<Group>,
    prove: fn(Collective, &Algorithm, Group) -> Result<Proof, rankwise_check::Refutation>,
) -> String {
    let (mut proofs, mut steps) = (0, 0);
    for algorithm in Algorithm::all() {
        for collective in collectives(algorithm) {
            for group in groups(collective) {
                let proof = prove(collective, algorithm, group);
                let proof = proof.unwrap_or_else(|why| panic!("{algorithm:?}, {group:?}: {why:?}"));
                check_cost(algorithm, group.size(), proof.traffic);
                check_local_steps(algorithm, group.size(), proof);
                proofs += 1;
                steps += proof.steps;
            }
        }
    }
    format!("{} algorithms, {proofs} proofs, {steps} steps", Algorithm::all().len())
}

fn served(algorithm: &Algorithm) -> Vec<Collective> {
    Collective::ALL.iter().copied().filter(|&collective| algorithm.serves(collective)).collect()
}

fn with_roots(collective: Collective, sizes: impl IntoIterator<Item = usize>) -> Vec<Group> {
    let roots = |size: usize| match (collective.has_root(), size) {
        (false, _) => vec![0],
        (true, ..=16) => (0..size).collect(),
        (true, ..=64) => vec![0, size / 3, size - 1],
        (true, _) => vec![size / 3],
    };
    sizes
        .into_iter()
        .flat_map(|size| roots(size).into_iter().map(move |root| Group::new(size, root)))
        .collect()
}

#[test]
fn every_schedule_is_right_and_costs_what_it_says_at_1_to_9_ranks() {
    let size = prove_all(served, |collective| with_roots(collective, 1..=9), prove);
    summarise(format!("schedules at 1 to 9 ranks, every form, every root: {size}"));
}

#[test]
fn every_schedule_is_right_and_costs_what_it_says_at_10_to_16_ranks() {
    let size = prove_all(served, |collective| with_roots(collective, 10..=16), prove);
    summarise(format!("schedules at 10 to 16 ranks, every form, every root: {size}"));
}

#[test]
fn every_schedule_is_right_and_costs_what_it_says_at_17_to_64_ranks() {
    let size = prove_all(served, |collective| with_roots(collective, 17..=64), prove);
    summarise(format!("schedules at 17 to 64 ranks, every form, three roots: {size}"));
}

/// Each rank's plan is that of `form(rank)`, and the result is judged as rank 0's form has it.
fn prove_mixed(algorithm: &Algorithm, group: Group, form: impl Fn(usize) -> Form) -> bool {
    let collective = algorithm.collective();
    let plan = |rank| algorithm.plan(collective, form(rank), rank, group).unwrap();
    let spec = Spec { collective, form: form(0), order: algorithm.order(), group };
    prove_plans(&spec, &Vec::from_iter((0..group.size()).map(plan))).is_ok()
}

#[test]
fn calls_in_place_pair_with_those_that_are_not() {
    let mut proofs = 0;
    for collective in [Collective::Allreduce, Collective::Reduce] {
        let cases = Algorithm::of(collective).flat_map(|algorithm| {
            with_roots(collective, 2..=6).into_iter().map(move |group| (algorithm, group))
        });
        for (algorithm, group) in cases {
            for usual in Form::all(collective).filter(|form| form.in_place) {
                for in_place in 0..1 << group.size() {
                    let form = |rank| Form { in_place: in_place >> rank & 1 == 1, ..usual };
                    assert!(
                        prove_mixed(algorithm, group, form),
                        "{algorithm:?}, {group:?}, {in_place:b}"
                    );
                    proofs += 1;
                }
            }
            let [plain, .., widening] = Vec::from_iter(Form::all(collective))[..] else {
                unreachable!()
            };
            let mutant = |rank| if rank == 1 { widening } else { plain };
            assert!(
                !prove_mixed(algorithm, group, mutant),
                "{algorithm:?} pairs with another conversion"
            );
        }
    }
    summarise(format!("every mix of ranks in place and not, at 2 to 6 ranks: {proofs} proofs"));
}

#[test]
fn a_window_makes_each_message_wait_for_an_earlier_one() {
    let windowed = Algorithm::new(Collective::Alltoall, "windowed", |plan, _, _| {
        plan.limit_sends(2);
        plan.limit_receives(1);
        (1..4).for_each(|peer| plan.send(peer, Blocks::one(peer).input()));
        (1..4).for_each(|peer| plan.recv(peer, Blocks::one(peer)));
    });
    let plan = windowed.plan(Collective::Alltoall, Form::default(), 0, Group::new(4, 0)).unwrap();
    let followers: Vec<&[u32]> = (0..6).map(|step| plan.followers(step)).collect();
    assert_eq!(followers, [&[2][..], &[], &[], &[4], &[5], &[]]);
}

const SPREAD: [usize; 6] = [97, 128, 255, 384, 1000, 1024];

#[test]
fn every_schedule_is_right_and_costs_what_it_says_at_a_spread_to_1024_ranks() {
    // A `v` form has the same plan, and its proof allows for more lengths.
    let most_general = |algorithm: &Algorithm| Vec::from_iter(served(algorithm).pop());
    let size = prove_all(
        most_general,
        |collective| with_roots(collective, SPREAD),
        |collective, algorithm, group| {
            prove_form(collective, algorithm, group, Form::all(collective).next().unwrap())
        },
    );
    summarise(format!("schedules at {SPREAD:?} ranks, the plainest form, one root: {size}"));
}

#[test]
#[ignore = "takes minutes"]
fn every_form_is_right_at_the_spread_too() {
    let size = prove_all(served, |collective| with_roots(collective, SPREAD), prove);
    summarise(format!("schedules at {SPREAD:?} ranks, every form, one root: {size}"));
}
