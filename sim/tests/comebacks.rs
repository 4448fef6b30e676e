//! Ranks that are restarted, and connections that are reset.

use std::{str::FromStr, time::Duration};

use rankwise_core::{Communicator, ErrorKind, Result, op::Sum};
use rankwise_sim::{Cluster, Fault, Topology, compute};

fn count(comm: &Communicator) -> Result<usize> {
    let mut ones = vec![1; 40_000];
    comm.allreduce(&mut ones, Sum)?;
    assert!(ones.iter().all(|&sum| sum == ones[0]));
    Ok(ones[0])
}

fn at(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

#[test]
fn a_reset_at_any_time_costs_time_and_changes_no_result() {
    let cluster = |seed| Cluster::new(3).seed(seed).fault(Fault::Reset { rank: 0, at: at(10_000) });
    let twice = |comm: &Communicator| Ok(count(comm)? + count(comm)?);
    let mut later = 0;
    for micros in 0..150 {
        let resets = [(0, micros), (2, micros + 3)]
            .map(|(rank, micros)| Fault::Reset { rank, at: at(micros) });
        let report = resets.into_iter().fold(cluster(micros), Cluster::fault).run(twice);
        assert_eq!(report.results, [Ok(6), Ok(6), Ok(6)], "at {micros} us");
        later += usize::from(report.time > cluster(micros).run(twice).time);
    }
    assert!(later > 20, "only {later} resets have lost anything");
}

#[test]
fn a_restarted_rank_is_admitted_whenever_another_dies() {
    for (victim, micros) in (0..4).flat_map(|victim| (0..120).map(move |micros| (victim, micros))) {
        let faults = [(0, 0), (victim, micros)]
            .map(|(rank, micros)| Fault::Restart { rank, at: at(micros) });
        let cluster = Cluster::new(4).topology(Topology::from_str("hosts:2").unwrap()).trace(true);
        let report = faults.into_iter().fold(cluster, Cluster::fault).run(|first| {
            let mut later = None;
            loop {
                let comm = later.as_ref().unwrap_or(first);
                let has_counted = count(comm).is_ok();
                compute(at(200));
                let consensus = comm.agree(has_counted)?;
                match comm.size() - consensus.lost.len() {
                    4 if consensus.flag => return Ok(comm.rank()),
                    size => later = Some(comm.grow(4 - size)?),
                }
            }
        });
        let mut ranks = Vec::from_iter(report.results.iter().flatten().copied());
        ranks.sort();
        assert_eq!(ranks, [0, 1, 2, 3], "rank {victim} at {micros} us: {:?}", report.results);
        report.trace.unwrap().write_svg(&mut Vec::new()).unwrap();
    }
}

#[test]
fn without_a_restart_nobody_comes_and_without_a_grow_nobody_is_admitted() {
    let error = Cluster::new(2).run(|comm| comm.grow(1).map(drop)).results.remove(0).unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("restart"), "{error}");
    let restarted = Cluster::new(3).fault(Fault::Restart { rank: 1, at: at(0) });
    let results = restarted.run(|comm| count(&comm.shrink()?)).results;
    assert!(matches!(results[..], [Ok(2), Err(_), Ok(2)]), "{results:?}");
}
