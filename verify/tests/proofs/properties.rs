//! Random calls on real bytes, through the simulator, against a sequential reference.

use std::time::Duration;

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use rankwise_core::{Collective, algorithms::Algorithm, endpoint::Limits, op::Sum};
use rankwise_sim::{Cluster, Fault};

fn config() -> Config {
    Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

prop_compose! {
    fn limits()(
        slice_bytes in select(vec![8, 24, 100, 1 << 18]),
        window in 1..5_u32,
        eager_bytes in select(vec![0, 16, 1 << 16]),
        credits in select(vec![0, 1, 2, 256]),
    ) -> Limits {
        Limits { slice_bytes, window, eager_bytes, credits, ..Limits::default() }
    }
}

fn value(seed: u64, rank: usize, index: usize) -> u64 {
    (seed ^ (rank as u64) << 32 ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn allreduce_equals_the_sequential_sum(
        algorithm in select(Algorithm::of(Collective::Allreduce).collect::<Vec<_>>()),
        ranks in 1..20_usize,
        counts in prop::collection::vec(0..70_usize, 1..4),
        limits in limits(),
        seed: u64,
    ) {
        let cluster = Cluster::new(ranks).algorithm(algorithm).limits(limits).seed(seed);
        let report = cluster.fault(Fault::Reorder).fault(Fault::Jitter(Duration::from_micros(9))).run(|comm| {
            let mut results = Vec::new();
            for &count in &counts {
                let mut data: Vec<u64> = (0..count).map(|index| value(seed, comm.rank(), index)).collect();
                comm.allreduce(&mut data, Sum)?;
                results.extend(data);
            }
            Ok(results)
        });
        let sum = |index| (0..ranks).map(|rank| value(seed, rank, index)).fold(0, u64::wrapping_add);
        let expected: Vec<u64> = counts.iter().flat_map(|&count| (0..count).map(sum)).collect();
        prop_assert_eq!(report.results, vec![Ok(expected); ranks]);
    }
}
