//! `rankwise sim`, `verify`, `bench` and `list`, as a user sees them.
#![cfg(feature = "cli")]

mod cli;

use cli::{rankwise, run};
use serde_json::{Value, json};

const ALLREDUCES: [&str; 4] = ["recursive-doubling", "rabenseifner", "ring", "tree"];

#[track_caller]
fn objects(arguments: &str) -> Vec<Value> {
    run(rankwise(arguments).arg("--json")).exits(0).json()
}

#[track_caller]
fn object(arguments: &str) -> Value {
    let [object] = objects(arguments).try_into().expect("one line of output");
    object
}

#[track_caller]
fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&object[name], value, "{name} of {object}");
    }
}

#[test]
fn sim_reports_the_call_its_cost_and_its_outcome() {
    for algorithm in ALLREDUCES {
        let line =
            object(&format!("sim allreduce --ranks 5 --bytes 64KiB --algorithm {algorithm}"));
        assert_has(&line, json!({"collective": "allreduce", "algorithm": algorithm}));
        assert_has(&line, json!({"ranks": 5, "bytes": 65536, "outcome": "ok"}));
        assert!(line["time_us"].as_f64() > Some(0.0), "{line}");
        assert!(line["messages"].as_u64() > Some(0), "{line}");
        assert!(line["digest"].is_string(), "{line}");
    }
}

#[test]
fn simulated_times_match_the_textbook_at_1024_ranks() {
    for (algorithm, bytes, due_us, tolerance) in [
        ("recursive-doubling", "8", 20.0, 0.02),
        ("rabenseifner", "1MiB", 208.0, 0.1),
        ("ring", "1MiB", 4262.0, 0.1),
    ] {
        let line = object(&format!(
            "sim allreduce --ranks 1024 --bytes {bytes} --algorithm {algorithm} \
             --latency 2us --bandwidth 100Gbps --payload none"
        ));
        let time_us = line["time_us"].as_f64().unwrap();
        assert!((time_us / due_us - 1.0).abs() <= tolerance, "{due_us} us are due: {line}");
    }
}

#[test]
fn leaving_out_the_payload_changes_neither_time_nor_messages() {
    let [real, none] = ["real", "none"]
        .map(|payload| object(&format!("sim allreduce --ranks 6 --bytes 1M --payload {payload}")));
    assert_has(&none, json!({"time_us": real["time_us"], "messages": real["messages"]}));
}

#[test]
fn the_seed_decides_the_digest() {
    let digest = |seed| {
        let sim = format!("sim allreduce --ranks 8 --bytes 64KiB --fault reorder --seed {seed}");
        object(&sim)["digest"].clone()
    };
    assert_eq!(digest(1), digest(1));
    assert_ne!(digest(1), digest(2));
}

#[test]
fn a_crash_gives_outcome_error_and_status_1() {
    let mut sim = rankwise("sim allreduce --ranks 8 --bytes 1MiB --fault crash:3@1us --json");
    let lines = run(&mut sim).exits(1).complains(&["rank 3"]).json();
    assert_has(&lines[0], json!({"outcome": "error"}));
}

#[test]
fn a_simulation_that_cannot_fit_is_refused_and_points_to_payload_none() {
    let mut sim = rankwise("sim allreduce --ranks 1024 --bytes 512GiB --algorithm rabenseifner");
    run(&mut sim).exits(2).complains(&["memory", "--payload none"]);
}

#[test]
fn verify_proves_each_algorithm_at_each_rank_count_with_the_last_included() {
    let lines = objects("verify allreduce --ranks 2..5");
    for algorithm in ALLREDUCES {
        let own: Vec<_> = lines.iter().filter(|line| line["algorithm"] == algorithm).collect();
        assert_eq!(own.len(), 4, "{algorithm}");
        for (line, ranks) in own.into_iter().zip(2..) {
            assert_has(
                line,
                json!({"collective": "allreduce", "ranks": ranks, "verdict": "proved"}),
            );
        }
    }
}

#[test]
fn verify_keeps_to_the_algorithm_that_is_named() {
    let line = object("verify allreduce --ranks 7 --algorithm ring");
    assert_has(&line, json!({"algorithm": "ring", "ranks": 7, "verdict": "proved"}));
}

#[test]
fn bench_reports_each_size_once_with_nothing_wrong() {
    let lines = objects("bench allreduce -n 2 --bytes 8,4KiB --algorithm ring --transport tcp");
    assert_eq!(lines.len(), 2, "{lines:?}");
    for (line, bytes) in lines.iter().zip([8, 4096]) {
        assert_has(line, json!({"collective": "allreduce", "algorithm": "ring", "ranks": 2}));
        assert_has(line, json!({"bytes": bytes, "transport": "tcp", "wrong": 0}));
        // At two ranks, bus bandwidth is simply bytes over time.
        let [time_us, busbw_gbs] =
            ["time_us", "busbw_gbs"].map(|name| line[name].as_f64().unwrap());
        assert!((busbw_gbs * time_us * 1000.0 / f64::from(bytes) - 1.0).abs() < 0.01, "{line}");
    }
}

#[test]
fn bench_times_messages_between_pairs() {
    for pattern in ["pingpong", "bandwidth", "message-rate"] {
        let line = object(&format!("bench {pattern} -n 2 --bytes 100KiB"));
        assert_has(&line, json!({"pattern": pattern, "ranks": 2, "bytes": 102_400, "wrong": 0}));
    }
}

#[test]
fn bench_plots_or_refuses_before_it_measures() {
    let folder = tempfile::tempdir().unwrap();
    let bench = |arguments: &str, name: &str| {
        let path = folder.path().join(name);
        (run(rankwise(&format!("bench {arguments} --plot")).arg(&path)), path)
    };
    // One rank has no bus bandwidth, and neither that nor an empty buffer fits on a log axis.
    for arguments in ["allreduce -n 2 --bytes 4K,0,8", "allreduce -n 1 --bytes 4K"] {
        let (finished, path) = bench(arguments, "plot.svg");
        finished.exits(0);
        let svg = std::fs::read_to_string(path).unwrap();
        assert!(svg.contains("bus bandwidth") && svg.contains("4 KiB"), "{svg}");
    }
    for (arguments, name, complaint) in [
        ("allreduce -n 2", "absent/plot.svg", "cannot write"),
        ("barrier -n 2", "barrier.svg", "--plot needs"),
    ] {
        let (finished, path) = bench(arguments, name);
        assert!(finished.exits(2).complains(&[complaint]).stdout.is_empty() && !path.exists());
    }
}

#[test]
fn every_listed_algorithm_simulates_and_verifies_and_every_collective_is_benchmarked() {
    let mut benchmarked = Vec::new();
    for line in objects("list") {
        let (collective, algorithm) =
            (line["collective"].as_str().unwrap(), line["algorithm"].as_str().unwrap());
        let chosen = format!("{collective} --algorithm {algorithm}");
        for ranks in [5, 6] {
            assert_has(
                &object(&format!("sim {chosen} --ranks {ranks} --bytes 9000")),
                json!({"outcome": "ok"}),
            );
        }
        assert_has(&object(&format!("verify {chosen} --ranks 5")), json!({"verdict": "proved"}));
        if !benchmarked.contains(&collective.to_owned()) {
            assert_has(&object(&format!("bench {chosen} -n 2 --bytes 32M")), json!({"wrong": 0}));
            benchmarked.push(collective.to_owned());
        }
    }
}

#[test]
fn the_model_checker_says_proved_only_within_its_budget() {
    let line = object("verify reduce --algorithm chain --ranks 3 --model");
    assert!(line["verdict"] == "proved" && line["states"].as_u64() > Some(100), "{line}");
    let cut_short =
        run(&mut rankwise("verify barrier --ranks 3 --model --budget 50 --json")).exits(1);
    assert_has(&cut_short.json()[0], json!({"verdict": "incomplete"}));
    assert_has(
        &object("verify alltoallv --algorithm bruck --ranks 3"),
        json!({"verdict": "not-applicable"}),
    );
}

#[test]
fn list_has_one_line_for_each_algorithm() {
    let lines = objects("list");
    assert!(
        lines.iter().all(|line| line["collective"].is_string() && line["algorithm"].is_string())
    );
    for algorithm in ALLREDUCES {
        let is_it =
            |line: &&Value| line["collective"] == "allreduce" && line["algorithm"] == algorithm;
        assert_eq!(lines.iter().filter(is_it).count(), 1, "{algorithm}");
    }
}

#[test]
fn without_json_each_command_prints_a_table_under_a_heading() {
    for (arguments, heading, cell) in [
        ("sim allreduce --ranks 4 --bytes 8", "outcome", "ok"),
        ("verify allreduce --ranks 4", "verdict", "proved"),
        ("bench allreduce -n 2 --bytes 8 --algorithm ring", "busbw", "ring"),
        ("list", "algorithm", "ring"),
    ] {
        let table = run(&mut rankwise(arguments)).exits(0).stdout;
        assert!(table[0].contains(heading), "{arguments}: {table:#?}");
        assert!(table[1..].iter().any(|row| row.contains(cell)), "{arguments}: {table:#?}");
    }
}

#[test]
fn bad_usage_gives_status_2_and_one_line_that_says_what_is_allowed() {
    for (arguments, parts) in [
        ("simulate", &["simulate", "verify"][..]),
        ("sim allreduce", &["--ranks"]),
        ("sim everything --ranks 4", &["everything", "allreduce"]),
        ("sim allreduce --ranks 4 --colour", &["--colour", "--bytes"]),
        ("sim allreduce --ranks 0", &["--ranks", "from 1"]),
        ("sim allreduce --ranks 4 --bytes 12Q", &["12Q", "64KiB"]),
        ("sim allreduce --ranks 4 --bytes=-8", &["-8", "64KiB"]),
        ("sim allreduce --ranks 4 --bytes 99999999999999999999", &["--bytes", "64KiB"]),
        ("sim allreduce --ranks 4 --bytes 7", &["7", "multiple of 4"]),
        ("sim allreduce --ranks 4 --algorithm spiral", &["spiral", "ring"]),
        ("sim allreduce --ranks 4 --latency 2", &["--latency", "2us"]),
        ("sim allreduce --ranks 4 --bandwidth 100", &["--bandwidth", "100Gbps"]),
        ("sim allreduce --ranks 4 --payload some", &["some", "none"]),
        ("sim allreduce --ranks 4 --fault flood", &["flood", "reorder"]),
        ("sim allreduce --ranks 4 --fault crash:9@1us", &["rank 9", "0..3"]),
        ("verify allreduce --ranks 9..2", &["9..2", "upwards"]),
        ("verify allreduce --ranks 4 --algorithm spiral", &["spiral", "ring"]),
        ("bench allreduce", &["-n"]),
        ("bench allreduce -n 2 --bytes 8,lots", &["lots", "64KiB"]),
        ("bench pingpong -n 3", &["pairs"]),
        ("bench pingpong -n 2 --algorithm ring", &["for collectives"]),
        ("bench allreduce -n 2 --bytes 7", &["7", "multiple of 4"]),
        ("bench allreduce -n 2 --transport pigeon", &["pigeon", "tcp"]),
        ("run -n 2", &["PROGRAM"]),
        ("run -n 0 true", &["from 1"]),
        ("run -n 2 --grace soon true", &["--grace", "10m"]),
    ] {
        let finished = run(&mut rankwise(arguments)).exits(2).complains(parts);
        assert!(finished.stdout.is_empty(), "{finished:#?}");
    }
}

#[test]
fn a_bad_or_unknown_variable_is_reported_with_the_valid_ones() {
    for (name, value, valid) in [
        ("RANKWISE_TIMEOUTS", "2s", "RANKWISE_TRANSPORT"),
        ("RANKWISE_TIMEOUT", "soon", "10m"),
        ("RANKWISE_TRANSPORT", "pigeon", "tcp"),
        ("RANKWISE_ALGORITHM", "ring", "allreduce=ring"),
        ("RANKWISE_ALGORITHM", "allreduce=spiral", "rabenseifner"),
    ] {
        let mut bench = rankwise("bench allreduce -n 2 --bytes 8");
        run(bench.env(name, value)).exits(2).complains(&[name, valid]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_closed_pipe_ends_each_command_quietly_and_a_full_disk_is_an_error() {
    let full = || std::fs::File::create("/dev/full").unwrap();
    let closed = || std::io::pipe().unwrap().1;
    for arguments in [
        "--help",
        "list",
        "sim allreduce --ranks 4",
        "sim allreduce --ranks 4 --trace /dev/stdout",
        "explain allreduce",
        "verify allreduce --ranks 3",
        "hunt --seeds 1",
        "bench allreduce -n 2 --bytes 8,16,32",
        "run -n 2 yes",
    ] {
        let output = rankwise(arguments).stdout(closed()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
        let output = rankwise(arguments).stdout(full()).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{arguments}: {complaint}");
        assert!(complaint.contains("No space left"), "{arguments}: {complaint}");
    }
    assert_eq!(rankwise("simulate").stderr(closed()).status().unwrap().code(), Some(2));
}

#[test]
fn sim_takes_its_algorithm_from_the_environment_unless_a_flag_names_one() {
    let sim = |flags, setting| {
        let mut sim = rankwise(&format!("sim allreduce --ranks 4 --bytes 8 --json {flags}"));
        run(sim.env("RANKWISE_ALGORITHM", setting))
    };
    assert_eq!(sim("", "allreduce=ring").exits(0).json()[0]["algorithm"], "ring");
    assert_eq!(sim("--algorithm tree", "allreduce=ring").exits(0).json()[0]["algorithm"], "tree");
    sim("", "allreduce=spiral").exits(2).complains(&["RANKWISE_ALGORITHM", "spiral", "ring"]);
}

#[cfg(feature = "cuda")]
#[test]
fn asking_for_cuda_works_or_says_that_the_driver_is_missing() {
    let finished = run(&mut rankwise("bench allreduce -n 2 --bytes 8 --device cuda --json"));
    match rankwise::cuda::context() {
        Ok(_) => assert_has(&finished.exits(0).json()[0], json!({"wrong": 0})),
        Err(error) if error.to_string().contains("driver is missing") => {
            finished.exits(1).complains(&["the CUDA driver is missing"]);
        }
        Err(_) => _ = finished.exits(1),
    }
}
