//! `rankwise run`, with shell scripts for ranks.
//!
//! Whatever a rank starts inherits the launcher's pipes, so `finish` returns only if no process is
//! left behind.
#![cfg(all(unix, feature = "cli"))]

mod cli;

use std::{fs, process::Command};

use cli::{PATIENCE, RANKWISE, Running, rankwise, run};
use rustix::process::Signal;

/// Runs `script` on each rank. In it, `$LONG` is more seconds than a test waits.
fn job(ranks: usize, script: &str) -> Command {
    let mut command = rankwise(&format!("run -n {ranks} sh -c"));
    command.arg(script).env("LONG", (2 * PATIENCE).as_secs().to_string());
    command
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn each_rank_is_told_its_place_and_inherits_the_rest_of_the_environment() {
    let mut job = job(3, "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $COLOUR");
    // Left over from another job, these must not reach the ranks.
    job.env("RANK", "7").env("WORLD_SIZE", "9");
    let lines = sorted(run(job.env("COLOUR", "red")).exits(0).stdout);
    assert_eq!(lines, ["0/3 0/3 red", "1/3 1/3 red", "2/3 2/3 red"]);
}

#[test]
#[cfg(target_os = "linux")]
fn ranks_get_equal_shares_of_the_cores_if_there_are_enough() {
    use rustix::thread::{CpuSet, sched_getaffinity};

    let cores_by_rank = |flags: String| -> Vec<Vec<usize>> {
        let script =
            "printf '%04d %s\\n' $RANK $(grep Cpus_allowed_list /proc/$$/status | cut -f2)";
        let lines = run(rankwise(&format!("run {flags} sh -c")).arg(script)).exits(0).stdout;
        let span = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            first.parse::<usize>().unwrap()..=last.parse().unwrap()
        };
        sorted(lines).iter().map(|line| line[5..].split(',').flat_map(span).collect()).collect()
    };
    let allowed = sched_getaffinity(None).unwrap();
    let all: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    for ranks in [1, all.len().min(3), all.len()] {
        let shares: Vec<_> = all.chunks(all.len() / ranks).take(ranks).collect();
        assert_eq!(cores_by_rank(format!("-n {ranks}")), shares);
    }
    let too_many = all.len() + 1;
    assert_eq!(cores_by_rank(format!("-n {too_many}")), vec![all.clone(); too_many]);
    assert_eq!(cores_by_rank("-n 2 --no-bind".into()), vec![all; 2]);
}

#[test]
fn all_ranks_are_sent_to_one_port_on_this_machine() {
    let lines = run(&mut job(3, "echo $MASTER_ADDR:$MASTER_PORT")).exits(0).stdout;
    let address: std::net::SocketAddr = lines[0].parse().unwrap();
    assert!(address.ip().is_loopback() && address.port() != 0, "{address}");
    assert_eq!(lines, vec![address.to_string(); 3]);
}

#[test]
fn arguments_reach_the_program_unchanged_even_if_they_look_like_the_launchers() {
    let arguments = ["-n", "5", "--help", "two words", ""];
    let mut job = job(1, r#"printf '%s\n' "$@""#);
    assert_eq!(run(job.arg("sh").args(arguments)).exits(0).stdout, arguments);
}

#[test]
fn the_first_rank_to_fail_is_named_and_the_others_are_ended() {
    let mut job = job(4, "[ $RANK = 2 ] && exit 7; exec sleep $LONG");
    run(&mut job).exits(1).complains(&["rank 2", "status 7"]);
}

#[test]
fn a_rank_that_is_killed_is_named_with_the_signal() {
    let mut job = job(3, "[ $RANK = 1 ] && kill -KILL $$; exit 0");
    run(&mut job).exits(1).complains(&["rank 1", "SIGKILL"]);
}

#[test]
fn with_survive_the_others_outlive_a_failed_rank_and_only_the_loss_of_all_is_a_failure() {
    // Longer than the others are otherwise given.
    let script = "[ $RANK = 1 ] && exit 7; sleep 2.5; echo done";
    let finished = run(rankwise("run --survive -n 2 sh -c").arg(script)).exits(0);
    assert_eq!(finished.complains(&["rank 1", "status 7"]).stdout, ["done"]);
    run(&mut rankwise("run --survive -n 2 false")).exits(1);
}

#[test]
fn a_failed_job_leaves_no_grandchildren() {
    let mut job = job(3, "sleep $LONG & [ $RANK = 0 ] && exit 1; wait");
    run(&mut job).exits(1).complains(&["rank 0"]);
}

#[test]
fn ctrl_c_is_passed_on_to_every_rank() {
    let script = "trap 'echo interrupted $RANK; exit' INT; sleep $LONG & echo ready; wait";
    let launcher = Running::start(&mut job(2, script));
    launcher.lines(2);
    launcher.signal(Signal::INT);
    let finished = launcher.finish().exits(1).complains(&["SIGINT"]);
    assert_eq!(sorted(finished.stdout), ["interrupted 0", "interrupted 1"]);
}

#[test]
fn ranks_and_grandchildren_that_ignore_a_signal_are_ended_all_the_same() {
    let launcher = Running::start(&mut job(2, "trap '' INT TERM; sleep $LONG & echo ready; wait"));
    launcher.lines(2);
    launcher.signal(Signal::TERM);
    launcher.finish().exits(1).complains(&["SIGTERM"]);
}

#[test]
#[cfg(target_os = "linux")]
fn ranks_die_with_a_launcher_that_is_killed() {
    let launcher = Running::start(&mut job(3, "echo ready; exec sleep $LONG"));
    launcher.lines(3);
    launcher.signal(Signal::KILL);
    assert_eq!(launcher.finish().status, None);
}

#[test]
fn the_launcher_returns_when_the_ranks_do_and_ends_a_sleeping_child() {
    run(&mut job(2, "sleep $LONG & exit 0")).exits(0);
}

#[test]
fn each_job_has_one_token_and_id_of_its_own() {
    for variable in ["RANKWISE_TOKEN", "RANKWISE_JOB"] {
        let mut command = job(2, &format!("echo ${variable}"));
        let [first, second] = [(); 2].map(|()| run(&mut command).exits(0).stdout);
        assert!(first[0].len() >= 16 && first[0] == first[1] && first != second, "{variable}");
        assert_eq!(run(command.env(variable, "mine")).exits(0).stdout, ["mine"; 2]);
    }
}

#[test]
fn a_missing_program_gives_status_2() {
    run(&mut rankwise("run -n 2 ./no-such-program")).exits(2).complains(&["no-such-program"]);
}

#[test]
fn two_jobs_at_once_do_not_collide() {
    let folder = tempfile::tempdir().unwrap();
    // No rank joins before both jobs have their ports, so the jobs are sure to overlap.
    let script = r#"echo $MASTER_PORT; until [ -e go ]; do sleep 0.05; done
                    exec "$0" bench allreduce --bytes 8 --json"#;
    let start = |ranks| Running::start(job(ranks, script).arg(RANKWISE).current_dir(&folder));
    let (pair, trio) = (start(2), start(3));
    assert_ne!(pair.lines(2)[0], trio.lines(3)[0]);
    fs::write(folder.path().join("go"), "").unwrap();
    for (launcher, ranks) in [(pair, 2), (trio, 3)] {
        let line = &launcher.finish().exits(0).json()[0];
        assert!(line["ranks"] == ranks && line["wrong"] == 0, "{line}");
    }
}
