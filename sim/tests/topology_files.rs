//! Topology files as people type and save them, and their mistakes.

use std::fs;

use rankwise_sim::{Cluster, Topology};

const CLEAN: &str = include_str!("data/topology-format-1.toml");

fn load(bytes: &[u8]) -> Result<Topology, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Topology::load(&file).map_err(|error| error.to_string())
}

#[test]
fn a_file_of_format_1_gives_the_time_that_it_always_did() {
    let cluster = Cluster::new(9).topology(Topology::from_toml(CLEAN).unwrap());
    let report = cluster.run(|comm| match comm.rank() {
        0 => comm.send(&[0_u8; 25_000], 8, 0),
        8 => comm.recv(&mut [0_u8; 25_000], 0, 0).map(drop),
        _ => Ok(()),
    });
    // The overhead, two local links and four others, and the bytes at 100 Gb/s.
    assert_eq!(report.time.as_nanos(), 300 + 2 * 100 + 4 * 2000 + 2000);
}

#[test]
fn however_it_is_typed_or_saved_it_means_the_same() {
    let clean = load(CLEAN.as_bytes());
    assert!(clean.is_ok());
    for (typed, as_typed) in [
        ("\n", "\r\n"),
        ("\n", "  \t\n\n"),
        ("# A", "\u{feff}# A"),
        ("100Gbps", "100 Gb/s"),
        ("100Gbps", "100gbps"),
        ("100Gbps", "12.5 GB/s"),
        ("2us", "2\u{b5}s"),
        ("2us", " 2.0 \u{3bc}s"),
        ("= 2.0", "= 2"),
        ("= 2.0", "= \"2:1\""),
        ("= 4", "= 4.0"),
        ("\"", "'"),
        ("fat-tree", "Fat_Tree"),
        ("format = 1", ""),
    ] {
        assert!(CLEAN.contains(typed));
        assert_eq!(load(CLEAN.replace(typed, as_typed).as_bytes()), clean, "{as_typed:?}");
    }
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&utf16), clean);
    assert_ne!(load(CLEAN.replace("100Gbps", "100GB/s").as_bytes()), clean);
}

#[test]
fn a_mistake_is_reported_with_its_line_its_key_and_what_is_allowed() {
    let graph = "kind = 'graph'\nhosts = ['a', 'b']\n";
    for (text, line, words) in [
        ("\nlatency = 2", 2, ["latency", "like 500ns"]),
        ("\r\n\r\nlatency = 2us", 3, ["latency", "quotes"]),
        ("bandwidth = '100GBPS'", 1, ["bandwidth", "bits or bytes"]),
        ("format = 1\nbandwith = '1Gbps'", 2, ["bandwith", "bandwidth, "]),
        ("format = 2\nnovelty = 1", 1, ["format", "upgrade"]),
        ("kind = 'ring'", 1, ["kind", "torus and graph"]),
        ("kind = 'fat-tree'", 1, ["hosts_per_leaf", "missing"]),
        ("\noversubscription = 2", 2, ["oversubscription", "fat-tree"]),
        ("ranks_per_host = 1.5", 1, ["ranks_per_host", "whole number"]),
        ("kind = 'torus'\ndimensions = [4096, 4096, 4096]", 2, ["dimensions", "at most"]),
        ("faults = [\n'reorder',\n'crash:1']", 3, ["faults", "crash:RANK@TIME"]),
        (graph, 2, ["hosts = 'b'", "no [[link]]s lead"]),
        (&format!("{graph}[[link]]\nbetween = ['a', 'c']"), 4, ["between = 'c'", "not listed"]),
        (&format!("{graph}[[link]]\nbetween = ['a', 'b']\nspeed = 1"), 5, ["speed", "bandwidth"]),
    ] {
        let message = load(text.as_bytes()).unwrap_err();
        assert!(message.contains(&format!("line {line}: ")), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn what_is_too_large_is_refused() {
    assert!(Topology::load("/dev/zero").unwrap_err().to_string().contains("8 MiB"));
    let report = Cluster::new(17).topology("torus:4x4".parse().unwrap()).run(|comm| comm.barrier());
    assert!(report.results[0].as_ref().unwrap_err().to_string().contains("room for 16 ranks"));
}
