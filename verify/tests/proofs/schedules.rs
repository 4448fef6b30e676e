//! The schedule proof of every algorithm.

use rankwise_check::prove;
use rankwise_core::{Collective, algorithms::Algorithm, schedule::Group};
use verify::summarise;

fn prove_all(groups: impl Fn(Collective) -> Vec<Group>) -> String {
    let (mut proofs, mut steps) = (0, 0);
    for &collective in Collective::ALL {
        for algorithm in Algorithm::of(collective) {
            for group in groups(collective) {
                let proof = prove(collective, algorithm, group);
                steps +=
                    proof.unwrap_or_else(|why| panic!("{algorithm:?}, {group:?}: {why:?}")).steps;
                proofs += 1;
            }
        }
    }
    format!("{proofs} proofs, {steps} steps")
}

#[test]
fn every_schedule_is_right_at_every_rank_count_to_64() {
    let size = prove_all(|collective| {
        let roots = |size: usize| match (collective.has_root(), size) {
            (false, _) => vec![0],
            (true, ..=16) => (0..size).collect(),
            (true, _) => vec![0, size / 3, size - 1],
        };
        (1..=64)
            .flat_map(|size| roots(size).into_iter().map(move |root| Group::new(size, root)))
            .collect()
    });
    summarise(format!("all schedules at 1 to 64 ranks, every root to 16 and three beyond: {size}"));
}

#[test]
fn every_schedule_is_right_at_a_spread_of_rank_counts_to_1024() {
    const SIZES: [usize; 6] = [97, 128, 255, 384, 1000, 1024];
    let size = prove_all(|collective| {
        SIZES
            .map(|size| Group::new(size, if collective.has_root() { size / 3 } else { 0 }))
            .to_vec()
    });
    summarise(format!("all schedules at {SIZES:?} ranks: {size}"));
}
