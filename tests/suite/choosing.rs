//! Which algorithm a call gets, and what the choice promises.

use rankwise::{
    Algorithm, Collective, Communicator, ErrorKind, Result, op,
    op::Sum,
    sim::{Cluster, Payload},
};

use crate::{
    drivers::{Job, bits, blame, drivers, message},
    reference::{Case, awkward, every_algorithm, scramble},
};

fn named(collective: Collective, name: &str) -> &'static Algorithm {
    Algorithm::named(collective, name).unwrap()
}

#[test]
fn the_default_allreduce_at_1000_ranks_is_near_the_lower_bound() {
    let report = Cluster::new(1000)
        .payload(Payload::None)
        .run(|comm| comm.allreduce(&mut vec![0.0_f32; 4 << 20], Sum));
    let bound = 2.0 * 10.0 * 2e-6 + 2.0 * f64::from(16 << 20) * 0.999 / 12.5e9;
    let ratio = report.time.as_secs_f64() / bound;
    assert!(report.results.iter().all(Result::is_ok) && (0.98..1.15).contains(&ratio), "{ratio}");
}

#[test]
fn the_default_is_never_far_from_the_fastest() {
    for &collective in
        Collective::ALL.iter().filter(|&&collective| collective == collective.regular())
    {
        for (ranks, bytes) in [(4, 4 << 20), (6, 4 << 20), (48, 8), (48, 4 << 20), (64, 64 << 10)] {
            let count = if collective.has_block_per_rank() { bytes / ranks } else { bytes };
            let case = Case { collective, ranks, root: 0, count, is_in_place: true };
            let [input, output] = match collective {
                Collective::Allgather | Collective::Gather => [count, count * ranks],
                Collective::ReduceScatter | Collective::Scatter => [count * ranks, count],
                Collective::Alltoall => [count * ranks; 2],
                _ => [count; 2],
            };
            let cluster = Cluster::new(ranks).payload(Payload::None);
            let time = |cluster: &Cluster| {
                // Zeros that nobody touches take neither memory nor time.
                let zeros = |length| vec![0_u8; length];
                cluster.run(|comm| case.invoke(comm, &zeros(input), &mut zeros(output), Sum)).time
            };
            // The textbook network charges nothing for handling a message, which the choice does.
            let is_fair = |algorithm: &&Algorithm| {
                algorithm.cost(ranks).unwrap().rounds < 20 || bytes > 1 << 20
            };
            let times = Algorithm::of(collective)
                .filter(is_fair)
                .map(|one| time(&cluster.clone().algorithm(one)));
            let ratio = time(&cluster).div_duration_f64(times.min().unwrap());
            assert!(ratio < 1.35, "{case:?} takes {ratio} times the fastest");
        }
    }
}

#[test]
fn the_simulator_sends_the_messages_and_bytes_that_the_prover_counts() {
    for (collective, algorithm) in
        every_algorithm().filter(|(collective, _)| *collective == collective.regular())
    {
        let proof = rankwise::verify::prove(algorithm, 12, 5).unwrap();
        let case = Case {
            collective,
            ranks: 12,
            root: if collective.has_root() { 5 } else { 0 },
            count: 24,
            is_in_place: true,
        };
        let report =
            Cluster::new(12).algorithm(algorithm).run(|comm| case.call(comm, scramble, Sum));
        let block_bytes = match collective {
            Collective::Barrier => 0,
            _ if collective.has_block_per_rank() => 24 * 8,
            _ => 24 * 8 / proof.traffic.blocks,
        };
        let counted =
            [proof.messages, proof.traffic.total[1] * block_bytes].map(|count| count as u64);
        assert_eq!([report.messages, report.bytes], counted, "{algorithm:?}");
    }
}

#[test]
fn a_call_overrides_its_communicator_which_overrides_the_job() {
    let (ring, tree) = (named(Collective::Allreduce, "ring"), named(Collective::Allreduce, "tree"));
    let messages = |program: &dyn Fn(&Communicator) -> Result<()>| {
        Cluster::new(4).algorithm(ring).run(program).messages
    };
    let sum = |comm: &Communicator| comm.allreduce(&mut [0], Sum);
    assert_eq!(messages(&sum), 24);
    assert_eq!(messages(&|comm| sum(&comm.using(tree)).and(sum(comm))), 6 + 24);
    assert_eq!(messages(&|comm| sum(&comm.using(tree).using(ring))), 24);
}

#[test]
fn an_algorithm_for_a_v_form_overrides_that_form_only() {
    static SILENT: Algorithm = Algorithm::new(Collective::Allgatherv, "silent", |_, _, _| ());
    let cluster = Cluster::new(3).algorithm(named(Collective::Allgather, "ring"));
    assert_eq!(
        cluster.run(|comm| comm.using(&SILENT).allgatherv(&[0], &mut [0; 3], &[1; 3])).messages,
        0
    );
    assert_eq!(cluster.run(|comm| comm.using(&SILENT).allgather(&[0], &mut [0; 3])).messages, 6);
}

#[test]
fn forcing_an_algorithm_that_does_not_apply_lists_those_that_do() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [(&str, Call); 3] = [
        (
            "ring does not apply to this ordered allreduce; use recursive-doubling, rabenseifner, allgather, tree",
            |comm| {
                comm.using(named(Collective::Allreduce, "ring"))
                    .allreduce(&mut [0], op::ordered(|a, _| a))
            },
        ),
        (
            "tree does not apply to this reproducible allreduce; use recursive-doubling, rabenseifner",
            |comm| {
                comm.using(named(Collective::Allreduce, "tree"))
                    .reproducible()
                    .allreduce(&mut [0.0], Sum)
            },
        ),
        ("bruck does not apply to this alltoallv; use pairwise", |comm| {
            comm.using(named(Collective::Alltoall, "bruck")).alltoallv(
                &[0; 2],
                &[1, 1],
                &mut [0; 2],
                &[1, 1],
            )
        }),
    ];
    for driver in drivers() {
        for (text, call) in calls {
            for result in Job::of(2).run(driver, call) {
                assert_eq!(
                    (blame(&result).unwrap().0, &*message(&result)),
                    (ErrorKind::InvalidArgument, text)
                );
            }
        }
    }
}

#[test]
fn reproducible_sums_depend_on_neither_bucket_nor_collective_nor_root() {
    for ranks in [3, 4, 6, 7] {
        Job::of(ranks).everywhere(|comm| {
            let (comm, rank) = (&comm.reproducible(), comm.rank());
            let data: Vec<f32> = (0..ranks * 100_000).map(|index| awkward(rank, index)).collect();
            let mut whole = data.clone();
            comm.allreduce(&mut whole, Sum)?;

            let mut bucketed = data[..2000].to_vec();
            bucketed.chunks_mut(67).try_for_each(|bucket| comm.allreduce(bucket, Sum))?;
            assert!(bits(&bucketed) == bits(&whole[..2000]));

            let mut own = vec![0.0; 100_000];
            comm.reduce_scatter(&data, &mut own, Sum)?;
            assert!(bits(&own) == bits(&whole[rank * 100_000..][..100_000]));

            for (root, count) in [(0, 50), (1, 50), (ranks - 1, data.len())] {
                let mut at_root = data[..count].to_vec();
                comm.reduce(&mut at_root, Sum, root)?;
                assert!(rank != root || bits(&at_root) == bits(&whole[..count]));
            }

            let (mut long, mut short) = (data.clone(), data[..50].to_vec());
            comm.scan(&mut long, Sum)?;
            comm.scan(&mut short, Sum)?;
            assert!(bits(&short) == bits(&long[..50]));
            Ok(bits(&whole))
        });
    }
}
