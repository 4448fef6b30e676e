//! `rankwise tune` and `rankwise calibrate`, and the commands that read what they write.

mod cli;

use std::{fs, os::unix::fs::symlink};

use cli::{Finished, RANKWISE, rankwise, run};
use tempfile::{TempDir, tempdir};

fn run_in(folder: &TempDir, arguments: &str) -> Finished {
    run(rankwise(arguments).current_dir(folder))
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn a_simulation_with_the_table_takes_the_times_that_tune_has_promised() {
    let folder = tempdir().unwrap();
    let tune = "tune allreduce broadcast allgather allgatherv --ranks 6,12 --bytes 8,4K,5K,1M";
    let rows = run_in(&folder, &format!("{tune} --topology hosts:4 -o t.toml --json")).exits(0);
    let rows = rows.json();
    assert_eq!(rows.len(), 4 * 2 * 4);
    assert!(rows.iter().any(|row| row["gain"].as_f64() > Some(1.5)));
    for row in rows {
        let (collective, ranks, bytes) = (&row["collective"], &row["ranks"], &row["bytes"]);
        let sim = format!("sim {} -n {ranks} --bytes {bytes}", collective.as_str().unwrap());
        let sim = format!("{sim} --topology hosts:4 --payload none --json");
        let tuned = &run_in(&folder, &format!("{sim} --tuning t.toml")).exits(0).json()[0];
        assert_eq!((&tuned["algorithm"], &tuned["time_us"]), (&row["algorithm"], &row["time_us"]));
        assert_eq!(run_in(&folder, &sim).exits(0).json()[0]["time_us"], row["default_time_us"]);
        let mut times = row["times_us"].as_object().unwrap().values();
        let tuned_us = row["time_us"].as_f64().unwrap();
        assert!(times.all(|time| 1.021 * time.as_f64().unwrap() >= tuned_us), "{row}");
    }
}

#[test]
fn a_table_serves_the_counts_between_those_tuned_and_no_others() {
    let folder = tempdir().unwrap();
    run_in(
        &folder,
        "tune allreduce broadcast -n 8,32 --bytes 4K,1M --topology torus:6x6 -o t.toml",
    )
    .exits(0);
    let time_us = |ranks: usize, tuning: &str| {
        let cases = ["allreduce --bytes 1M", "broadcast --bytes 1M", "allreduce --bytes 4K"];
        let sim = |case| {
            format!("sim {case} -n {ranks} --topology torus:6x6 --payload none --json {tuning}")
        };
        cases
            .map(|case| run_in(&folder, &sim(case)).exits(0).json()[0]["time_us"].as_f64().unwrap())
    };
    let mut helped = 0;
    for ranks in [12, 16, 27] {
        let gains = time_us(ranks, "")
            .into_iter()
            .zip(time_us(ranks, "--tuning t.toml"))
            .map(|(own, tuned)| own / tuned);
        let gains = Vec::from_iter(gains);
        assert!(gains.iter().all(|&gain| gain > 0.98), "{ranks} ranks: {gains:?}");
        helped += usize::from(gains.iter().any(|&gain| gain > 1.02));
    }
    assert!(helped >= 2, "{helped}");
    for ranks in [7, 33] {
        assert_eq!(time_us(ranks, "--tuning t.toml"), time_us(ranks, ""));
    }
}

#[test]
fn a_table_leaves_the_default_for_sizes_far_from_those_tried() {
    let folder = tempdir().unwrap();
    run_in(&folder, "tune allreduce -n 8 --bytes 8 -o t.toml").exits(0);
    let sim = "sim allreduce -n 8 --bytes 64M --payload none --json";
    let tuned = run_in(&folder, &format!("{sim} --tuning t.toml")).exits(0).json();
    assert_eq!(tuned, run_in(&folder, sim).exits(0).json());
}

#[test]
fn skipping_the_hopeless_algorithms_changes_no_rule() {
    let folder = tempdir().unwrap();
    let runs = |flags: &str| -> usize {
        let tune = format!("tune allreduce -n 128 --bytes 8,1K,64K,1M --json {flags}");
        let rows = run_in(&folder, &tune).exits(0).json();
        rows.iter().map(|row| row["times_us"].as_object().unwrap().len()).sum()
    };
    assert!(runs("-o quick.toml") < runs("-o full.toml --exhaustive"));
    assert_eq!(read(&folder, "quick.toml"), read(&folder, "full.toml"));
}

#[test]
fn tuning_for_reproducible_results_leaves_out_the_algorithms_that_do_not_give_them() {
    let tune = "tune allreduce -n 6 --bytes 1M --reproducible -o t.toml --json";
    let row = &run_in(&tempdir().unwrap(), tune).exits(0).json()[0];
    assert!(row["times_us"]["ring"].is_null() && row["times_us"]["rabenseifner"].is_f64(), "{row}");
}

#[test]
fn a_real_job_follows_the_table_that_the_variable_names() {
    let table = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tuning-format-1.toml");
    let mut bench = rankwise("bench allreduce -n 4 --bytes 64K --isolated --json");
    assert_eq!(run(bench.env("RANKWISE_TUNING", table)).exits(0).json()[0]["algorithm"], "ring");
    run(bench.env("RANKWISE_TUNING", "absent")).exits(2).complains(&["RANKWISE_TUNING", "absent"]);
}

#[test]
fn calibration_finds_who_shares_a_host_and_the_simulator_reads_its_file() {
    let folder = tempdir().unwrap();
    let links = |calibration: Finished| -> Vec<String> {
        let rows = calibration.exits(0).json();
        assert!(rows.iter().all(|row| row["bandwidth_gbps"].as_f64() > Some(0.0)), "{rows:?}");
        run_in(&folder, "sim allreduce -n 3 --topology c.toml").exits(0);
        rows.iter().map(|row| format!("{} {}", row["link"], row["residents"])).collect()
    };
    assert_eq!(links(run_in(&folder, "calibrate -n 3 -o c.toml --json")), [r#""local" null"#]);

    // Under a launcher, with a rank that shares memory with none.
    let rank =
        r#"[ $RANK = 1 ] && export RANKWISE_TRANSPORT=tcp; exec "$0" calibrate -o c.toml --json"#;
    let mixed = run(rankwise("run -n 3 sh -c").args([rank, RANKWISE]).current_dir(&folder));
    assert_eq!(links(mixed), [r#""host 0" [0,2]"#, r#""host 1" [1]"#, r#""local" null"#]);
    assert!(read(&folder, "c.toml").contains(r#"placement = ["host 0", "host 1", "host 0"]"#));
}

#[test]
fn what_cannot_work_is_refused_and_the_old_file_stays() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("old"), "precious").unwrap();
    let cases = [
        ("tune -n 4 -o absent/new", 2, "cannot write"),
        ("tune -n 4 -o .", 2, "cannot write"),
        ("tune -n 4 --topology old -o ./old", 2, "replace the topology"),
        ("tune -n 1 -o old", 2, "2 or more"),
        ("tune -n 4 --bytes 7 -o old", 2, "multiple of 4"),
        ("tune -n 9 --topology torus:2x2 -o old", 2, "room for 4 ranks"),
        ("tune -n 4 --tuning old -o old", 2, "old, line 1"),
        ("tune allreduce -n 16000000 -o old", 2, "of memory"),
        ("tune allreduce -n 4 --fault crash:1@1ns -o old", 1, "rank 1"),
        ("calibrate -n 2 -o absent/new", 2, "cannot write"),
        ("calibrate -n 1 -o old", 2, "2 ranks or more"),
        ("calibrate -o old", 2, "-n 2"),
    ];
    for (arguments, status, complaint) in cases {
        let refused = run_in(&folder, arguments).exits(status).complains(&[complaint]);
        assert!(refused.stdout.is_empty(), "{refused:?}");
    }
    // Rank 1 joins, and then makes other calls.
    let rank = r#"[ $RANK = 1 ] && exec "$0" bench barrier; exec "$0" calibrate -o old"#;
    run(rankwise("run -n 2 sh -c").args([rank, RANKWISE]).current_dir(&folder)).exits(1);
    assert_eq!(read(&folder, "old"), "precious");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn an_output_that_is_a_link_stays_one() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("target"), "old").unwrap();
    symlink("target", folder.path().join("link")).unwrap();
    run_in(&folder, "tune scan -n 2 --bytes 8 -o link").exits(0);
    assert!(read(&folder, "target").contains("[[rule]]"));
}
