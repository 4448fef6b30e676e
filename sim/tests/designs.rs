//! Three-level trees, dragonflies and rails, and faults of one link or switch, against times worked out on paper.

use std::time::Duration;

use rankwise_core::{ErrorKind, Rank, Result};
use rankwise_sim::{Cluster, Report, Topology};

const MEGABIT: usize = 125_000;

/// Each pair's first rank sends `bytes` to its second, at once.
fn send(
    topology: &str,
    ranks: usize,
    faults: &[&str],
    pairs: &[[Rank; 2]],
    bytes: usize,
) -> Report<()> {
    let topology = topology.parse().or_else(|_| Topology::from_toml(topology)).unwrap();
    let cluster = Cluster::new(ranks).topology(topology).timeout(Duration::from_secs(5));
    let cluster =
        faults.iter().fold(cluster, |cluster, fault| cluster.fault(fault.parse().unwrap()));
    cluster.run(|comm| {
        pairs.iter().try_for_each(|&[from, to]| match comm.rank() {
            own if own == from => comm.send(&vec![0_u8; bytes], to, 0),
            own if own == to => comm.recv_vec::<u8>(from, 0).map(drop),
            _ => Ok(()),
        })
    })
}

fn microseconds(report: Report<()>) -> f64 {
    report.results.into_iter().collect::<Result<()>>().unwrap();
    report.time.as_secs_f64() * 1e6
}

#[track_caller]
fn assert_near(found: f64, due: f64) {
    assert!((found / due - 1.0).abs() < 0.06, "{found} is not {due}");
}

#[test]
fn an_empty_message_takes_a_microsecond_for_each_link() {
    let hops = |topology, ranks, to| microseconds(send(topology, ranks, &[], &[[0, to]], 0));
    for (to, links) in [(1, 2.0), (2, 4.0), (4, 6.0)] {
        assert_near(hops("fat-tree3:2:2", 8, to), links);
    }
    // Of five groups, each has one link to each other, and two routers.
    let all = Vec::from_iter((1..20).map(|to| hops("dragonfly:2:2", 20, to).round() as u32));
    assert_eq!((&all[..3], all.iter().max()), (&[2, 3, 3][..], Some(&5)));
    for (to, links) in [(1, 0.3), (4, 2.3), (8, 4.3)] {
        assert_near(hops("rail:4:2", 16, to), links);
    }
}

#[test]
fn all_hosts_of_a_pod_or_a_rail_send_at_full_speed_unless_oversubscribed() {
    let across = Vec::from_iter((0..8).map(|from| [from, from + 8]));
    let time = |topology| microseconds(send(topology, 16, &[], &across, 100 * MEGABIT));
    assert_near(time("fat-tree3:4:2"), 1000.0);
    assert_near(time("rail:4:2"), 1000.0);
    assert_near(
        time("kind = 'fat-tree'\nhosts_per_leaf = 4\nleaves_per_pod = 2\noversubscription = 2"),
        2000.0,
    );
    assert_near(time("kind = 'rail'\nports = 2\nhosts_per_leaf = 1\nranks_per_host = 8"), 4000.0);
}

#[test]
fn routes_go_round_what_is_down_for_as_long_as_it_is() {
    let across = Vec::from_iter((0..4).map(|from| [from, from + 4]));
    let time =
        |faults: &[&str]| microseconds(send("fat-tree:4:1", 8, faults, &across, 300 * MEGABIT));
    assert_near(time(&[]), 3000.0);
    assert_near(time(&["link-down:leaf0:spine1"]), 4000.0);
    assert_near(time(&["switch-down:spine0", "switch-down:Spine 3"]), 6000.0);
    assert_near(time(&["switch-down:spine0@1ms", "switch-down:spine3@1ms"]), 5000.0);
    assert_near(time(&["switch-down:spine0@0us..2ms", "switch-down:spine3@0us..2ms"]), 4000.0);
    assert_near(time(&["slow-cable:host0:leaf0:3"]), 9000.0);
}

#[test]
fn ranks_that_are_cut_off_are_partitioned() {
    let run = |fault| send("fat-tree:2:1", 6, &[fault], &[[0, 2], [4, 5]], 8);
    let report = run("switch-down:leaf1");
    let error = report.results[2].as_ref().unwrap_err();
    assert_eq!((error.kind(), report.results[5].is_ok()), (ErrorKind::Timeout, true));
    assert_near(microseconds(run("link-down:host2:leaf1@0us..1ms")), 1000.0);
    for (fault, problem) in [
        ("switch-down:leaf9", "nothing is named leaf9"),
        ("link-down:host0:host1", "no link joins"),
    ] {
        assert!(run(fault).results[0].as_ref().unwrap_err().to_string().contains(problem));
    }
}
