//! The examples, between real processes and in the simulator.
#![cfg(feature = "cli")]

mod cli;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use cli::{Finished, command, rankwise, run};
use serde_json::Value;

const CLEAN: &str = "\
height,weight,sick
1.5,60,no
1.82,95.5,yes
1.7,64,no
1.61,88,yes
1.9,79,no
1.75,70,yes
";

static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| built("logistic_regression"));

/// `cargo test --test example` builds no examples, and one that lies there may be stale.
fn built(example: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--message-format=json", "--example", example]);
    // With the features of `cargo test --workspace`, nothing is built twice.
    cargo.arg("--workspace");
    // Nor if a dependency's build script watches what cargo has set for this test.
    let is_for_this_test = |name: &str| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
    };
    for (name, _) in std::env::vars().filter(|(name, _)| is_for_this_test(name)) {
        cargo.env_remove(name);
    }
    cargo.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages.flatten().find_map(|message| message["executable"].as_str().map(Into::into)).unwrap()
}

fn over_tcp(ranks: usize) -> Command {
    let mut command = rankwise(&format!("run -n {ranks}"));
    command.arg(&*EXAMPLE).env("RANKWISE_TRANSPORT", "tcp");
    command
}

fn simulated(ranks: usize) -> Command {
    let mut command = command(&*EXAMPLE);
    command.arg(format!("--simulate={ranks}"));
    command
}

fn on_file(command: &mut Command, contents: impl AsRef<[u8]>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.csv");
    fs::write(&path, contents).unwrap();
    run(command.arg(path))
}

/// What follows `name:` on the one line that starts so.
#[track_caller]
fn field(finished: &Finished, name: &str) -> String {
    let prefix = format!("{name}: ");
    let found: Vec<_> =
        finished.stdout.iter().filter_map(|line| line.strip_prefix(&prefix)).collect();
    assert!(finished.status == Some(0) && found.len() == 1, "no single {name} in {finished:#?}");
    found[0].into()
}

fn weights(finished: &Finished) -> Vec<f64> {
    let weight = |hex| f64::from_bits(u64::from_str_radix(hex, 16).unwrap());
    field(finished, "bits").split(' ').map(weight).collect()
}

#[test]
fn the_model_has_the_same_bits_over_tcp_and_in_the_simulator() {
    for algorithm in ["recursive-doubling", "rabenseifner", "ring", "tree"] {
        for ranks in [2, 3, 5, 8] {
            let [real, pretend] = [over_tcp(ranks), simulated(ranks)].map(|mut command| {
                command.env("RANKWISE_ALGORITHM", format!("allreduce={algorithm}"));
                field(&run(&mut command), "bits")
            });
            assert_eq!(real, pretend, "{algorithm} at {ranks} ranks");
        }
    }
}

#[test]
fn the_model_learns_the_rule_behind_the_generated_data() {
    let finished = run(&mut command(&*EXAMPLE));
    let [loss, accuracy] =
        ["loss", "accuracy"].map(|name| field(&finished, name).parse::<f64>().unwrap());
    assert!(loss < 0.25 && accuracy > 0.9, "{finished:#?}");
    let [study, sleep, absences, shoe_size, _bias] = weights(&finished).try_into().unwrap();
    assert!(study > sleep && sleep > 0.5 && absences < -1.0, "{finished:#?}");
    assert!(shoe_size.abs() < 0.25, "{finished:#?}");
}

#[test]
fn the_weights_are_those_of_greatest_likelihood() {
    // The odds are 1:3 at one deviation below the mean, and 3:1 at one above.
    let file = "x,y\n10,0\n10,0\n10,0\n10,1\n30,0\n30,1\n30,1\n30,1\n";
    let [weight, bias] = weights(&on_file(&mut simulated(3), file)).try_into().unwrap();
    assert!((weight - 3_f64.ln()).abs() < 1e-9 && bias.abs() < 1e-9, "{weight}, {bias}");
}

#[test]
fn the_rank_count_changes_only_the_rounding_even_with_fewer_rows_than_ranks() {
    let alone = weights(&on_file(&mut command(&*EXAMPLE), CLEAN));
    for mut command in [simulated(4), simulated(50), over_tcp(8)] {
        let shared = weights(&on_file(&mut command, CLEAN));
        let is_close = alone.iter().zip(&shared).all(|(one, other)| (one - other).abs() < 1e-9);
        assert!(is_close, "{command:?}: {shared:?}, but alone {alone:?}");
    }
}

#[test]
fn an_untidy_file_gives_the_same_model_as_a_clean_one() {
    let each_line = |change: fn(&str) -> String| CLEAN.lines().map(change).collect::<String>();
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let constant: String = rows.lines().map(|row| format!("0.1,,north,{row}\n")).collect();
    let clean = field(&on_file(&mut simulated(3), CLEAN), "bits");
    for untidy in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("\u{feff}{rows}"),
        CLEAN.trim_end().replace('\n', "\r"),
        CLEAN.replace(',', ";").replace("height", "height, m"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace("height,", "\"height; m\","),
        CLEAN.replace("no\n", "-1\n").replace("yes\n", "1\n"),
        format!("dose,notes,ward,{header}\n{constant}"),
        each_line(|line| format!("\n,,\n  \n{line}\n")),
        each_line(|line| format!(",{line},,\n")),
        each_line(|line| format!(" {} \n", line.replace(',', " , "))),
        each_line(|line| format!("\"{}\"\n", line.replace(',', "\", \""))),
    ] {
        assert_eq!(field(&on_file(&mut simulated(3), &untidy), "bits"), clean, "{untidy:?}");
    }
}

#[test]
fn the_label_may_be_any_column_that_is_named() {
    let last = on_file(&mut simulated(2), "a,b,y\n1,5,no\n2,3,yes\n4,4,yes\n");
    let first = on_file(simulated(2).arg("--label=y"), "y,a,2024\nno,1,5\nyes,2,3\nyes,4,4\n");
    assert_eq!(field(&first, "bits"), field(&last, "bits"));
    on_file(simulated(2).arg("--label=ill"), CLEAN).exits(1).complains(&["\"ill\"", "\"sick\""]);
}

#[test]
fn a_bad_file_gives_one_line_with_the_place_the_value_and_the_fix() {
    for (file, parts) in [
        ("", &["empty"][..]),
        ("a,y\n", &["only a header"]),
        ("a y\n1 no\n", &["line 1", "\"a y\"", "commas"]),
        ("a,y\n1,no\ntall,yes\n", &["line 3", "\"tall\"", "write it like"]),
        ("a,y\r\n\r\n1,no\r\n\r\nNaN,yes\r\n", &["line 5", "\"NaN\"", "write it like"]),
        ("a;y\n1;no\n1,234;yes\n", &["line 3", "\"1,234\"", "write it like"]),
        ("a,b,y\n1,2,no\n3,,yes\n", &["line 3", "\"b\"", "write it like"]),
        ("a,y\n1,no\n1e200,yes\n", &["line 3", "\"1e200\"", "scale"]),
        ("a,y\n1,no\n2,5,yes\n", &["line 3", "3 values", "same columns"]),
        ("a,y\n1,no\n2,yes\n3,Yes\n", &["line 4", "\"Yes\"", "--label"]),
        ("a,y\n1,no\n2,\"yes\n3,yes\n", &["line 3", "quote"]),
        ("a,y\n1,no\n2,no\n", &["\"no\"", "second class"]),
        ("a,y\n1,no\n1,yes\n", &["varies"]),
        ("1,NA,no\n2,3,yes\n4,5,no\n", &["line 1", "\"NA\"", "header"]),
        (",a,y\n0,5,no\n1,3,yes\n", &["line 1", "column 1", "delete"]),
    ] {
        on_file(&mut simulated(2), file).exits(1).complains(parts);
    }
    on_file(&mut simulated(2), b"gr\xf6sse,y\n1,no\n2,yes\n").exits(1).complains(&["UTF-8"]);
    run(simulated(2).arg("no-such.csv")).exits(1).complains(&["no-such.csv"]);
}

#[test]
fn only_one_rank_of_a_job_complains_about_a_bad_file() {
    let finished = on_file(&mut over_tcp(4), "a,y\n1,no\ntall,yes\n").exits(1);
    let complaints = finished.stderr.iter().filter(|line| !line.starts_with("rankwise:"));
    assert!(
        matches!(complaints.collect::<Vec<_>>()[..], [line] if line.contains("tall")),
        "{finished:#?}"
    );
}

#[test]
fn a_users_own_algorithm_is_proved_simulated_and_run() {
    let finished = run(rankwise("run -n 6").arg(built("own_algorithm"))).exits(0);
    assert_eq!(field(&finished, "for real, 6 ranks"), "the sum is 15");
    assert!(field(&finished, "simulated, 1024 ranks").starts_with("the sum is 523776"));
    assert!(field(&finished, "butterfly is refuted at 6 ranks").contains("has nothing from"));
}

#[test]
fn the_search_counts_the_same_alone_over_tcp_and_simulated() {
    let search = built("puzzle_search");
    let counts = |command: &mut Command| {
        let finished = run(command);
        assert_eq!(finished.status, Some(0), "{finished:#?}");
        finished.stdout
    };
    let eight_puzzle = ["181440 positions, the hardest 31 moves from the goal"];
    assert_eq!(counts(&mut command(&search)), eight_puzzle);
    let mut real = rankwise("run -n 4");
    real.arg(&search).arg("--workers=2").env("RANKWISE_TRANSPORT", "tcp");
    assert_eq!(counts(&mut real), eight_puzzle);
    assert_eq!(counts(command(&search).args(["--simulate=256", "--workers=2"])), eight_puzzle);
    let seeded = counts(command(&search).args(["--simulate=7", "--rows=2", "--seeds=100"]));
    assert_eq!(seeded, ["360 positions, the hardest 21 moves from the goal"; 100]);
}

#[test]
fn training_goes_on_when_ranks_die_for_real_or_simulated() {
    let elastic = built("elastic_training");
    let mut real = rankwise("run --survive -n 4");
    real.arg(&elastic).args(["--kill=0", "--kill=2"]);
    let mut simulated = command(&elastic);
    simulated.args(["--simulate=4", "--fault=crash:2@100us", "--fault=crash:0@110us"]);
    for mut command in [real, simulated] {
        let finished = run(&mut command).exits(0);
        assert!(finished.stdout.iter().any(|line| line.contains("2 of 4")), "{finished:#?}");
        let weights = field(&finished, "weights after 100 steps");
        assert_eq!(weights, field(&run(&mut cli::command(&elastic)), "weights after 100 steps"));
    }
}

#[test]
fn training_that_replaces_its_lost_ranks_has_the_bits_of_an_undisturbed_run() {
    let (elastic, flags) = (built("elastic_training"), ["--size=4", "--steps=40"]);
    let usual = field(&run(rankwise("run -n 4").arg(&elastic).args(flags)), "bits on 4 ranks");
    for transport in ["shm", "tcp"] {
        let mut real = rankwise("run --respawn 7 -n 4");
        real.arg(&elastic).args(flags).arg("--kill-every=5").env("RANKWISE_TRANSPORT", transport);
        let finished = run(&mut real);
        assert_eq!(field(&finished, "bits on 4 ranks"), usual);
        assert_eq!(finished.stdout.iter().filter(|line| line.contains("go on")).count(), 7);
    }
    let faults =
        ["restart:0@100us", "restart:2@110us", "restart:0@400us"].map(|it| format!("--fault={it}"));
    let simulated = run(command(&elastic).arg("--simulate=4").args(flags).args(faults));
    assert!(simulated.stdout[0].contains("go on"), "{simulated:#?}");
    assert_eq!(field(&simulated, "bits on 4 ranks"), usual);
}

#[test]
fn the_launcher_ends_newcomers_that_nobody_admits() {
    let elastic = built("elastic_training");
    run(rankwise("run --respawn 1 -n 3").arg(&elastic).arg("--kill=1")).exits(0);
    run(rankwise("run --respawn 5 -n 2").arg(&elastic).args(["--kill=0", "--kill=1"])).exits(1);
}

#[test]
fn the_planted_bug_is_found_shrunk_and_replayed() {
    let example = built("bug_hunt");
    run(command(&example).arg("--fixed")).exits(0);
    let found = run(&mut command(&example)).exits(1).stdout;
    assert!(found[0].contains("adds up to") && found[1].contains("ranks=3 "), "{found:#?}");
    let replay = &found.last().unwrap()[found.last().unwrap().find("RANKWISE_REPLAY").unwrap()..];
    assert_eq!(run(command("sh").args(["-c", replay])).exits(1).stdout[0], found[0]);
}

#[test]
fn the_recovery_loop_of_the_training_is_proved_under_a_crash() {
    let verdict =
        run(command(built("elastic_training")).args(["--verify=4", "--steps=3"])).exits(0).stdout;
    assert!(verdict[0].starts_with("proved"), "{verdict:?}");
}

#[test]
fn the_halo_solver_and_the_task_farm_run_on_all_three_drivers() {
    for (name, fault, ranks) in [("halo_solver", "reorder", 8), ("task_farm", "crash:2@5us", 3)] {
        let example = built(name);
        let alone = run(&mut command(&example)).exits(0).stdout;
        assert_eq!(
            run(rankwise("run --survive -n 4").arg(&example).env("KILL", "2")).exits(0).stdout,
            alone
        );
        assert_eq!(
            run(command(&example).args(["--simulate=70", "--fault", fault])).exits(0).stdout,
            alone
        );
        let verdict = run(command(&example).arg(format!("--verify={ranks}"))).exits(0).stdout;
        assert!(verdict[0].starts_with("proved"), "{verdict:?}");
    }
}

#[test]
fn the_examples_run_unchanged_as_simulated_processes() {
    let simulated = |flags: &str, example, arguments: &[&str]| {
        let mut lines =
            run(rankwise(flags).arg("--").arg(built(example)).args(arguments)).exits(0).stdout;
        let report: Value = serde_json::from_str(&lines.pop().unwrap()).unwrap();
        (lines, report)
    };
    let alone = run(&mut command(built("halo_solver"))).exits(0).stdout;
    assert_eq!(simulated("sim -n 8 --json --fault reorder", "halo_solver", &[]).0, alone);
    assert_eq!(simulated("verify -n 3 --json", "halo_solver", &[]).1["verdict"], "proved");
    let recovery =
        simulated("verify -n 3 --crashes 1 --json", "elastic_training", &["--steps=2"]).1;
    assert!(recovery["verdict"] == "proved" && recovery["runs"].as_u64() > Some(50), "{recovery}");
    assert_eq!(simulated("hunt -n 3 --seeds 30 --json", "task_farm", &[]).1["outcome"], "clean");
    let (found, report) = simulated("sim -n 3 --json", "puzzle_search", &["--workers=2"]);
    assert!(report["repeatable"] == true && found.concat().contains("181440"), "{found:?}");
}
