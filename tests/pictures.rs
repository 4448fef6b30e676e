//! `rankwise explain`, and the pictures of `rankwise sim`.

mod cli;

use std::{fs, path::Path};

use cli::{rankwise, run};
use rankwise::{Algorithm, Collective};
use serde_json::{Value, json};

fn arrows_in(path: &Path) -> usize {
    let svg = fs::read_to_string(path).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    document.descendants().filter(|node| node.attribute("class") == Some("message")).count()
}

fn explain(arguments: &str) -> Value {
    run(&mut rankwise(&format!("explain {arguments} --json"))).exits(0).json().remove(0)
}

fn messages(schedule: &Value) -> impl Iterator<Item = &Value> {
    schedule["rounds"].as_array().unwrap().iter().flat_map(|round| round.as_array().unwrap())
}

#[test]
fn pictures_show_every_message_and_leave_the_run_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let sim = "sim allgather --ranks 6 --bytes 6KiB --fault jitter:1us --json";
    let plain = run(&mut rankwise(sim)).exits(0).json();
    let mut drawn = rankwise(&format!("{sim} --plot run.svg --trace run.json"));
    assert_eq!(run(drawn.current_dir(&folder)).exits(0).json(), plain);
    assert_eq!(arrows_in(&folder.path().join("run.svg")), plain[0]["messages"]);
    let trace: Value =
        serde_json::from_slice(&fs::read(folder.path().join("run.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let arrivals = events.filter(|event| event["cat"] == "message" && event["flow_in"] == true);
    assert_eq!(arrivals.count(), plain[0]["messages"]);
}

#[test]
fn a_run_that_fails_is_still_drawn() {
    let folder = tempfile::tempdir().unwrap();
    let mut sim = rankwise("sim allreduce --ranks 8 --fault crash:3@3us --plot run.svg");
    run(sim.current_dir(&folder)).exits(1).complains(&["rank 3"]);
    assert!(arrows_in(&folder.path().join("run.svg")) >= 8);
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_anything_runs() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, complaint) in [
        ("sim barrier -n 4 --plot absent/run.svg", "cannot write the plot to \"absent/run.svg\""),
        ("sim barrier -n 4 --plot run.svg --trace .", "cannot write the trace"),
        ("sim barrier -n 4 --plot both --trace both", "a file each"),
        ("explain barrier --plot absent/run.svg", "cannot write the plot"),
    ] {
        let refused =
            run(rankwise(arguments).current_dir(&folder)).exits(2).complains(&[complaint]);
        assert!(refused.stdout.is_empty(), "{refused:?}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn explain_tells_each_round_and_the_cost() {
    let told = run(&mut rankwise("explain allreduce --algorithm ring --ranks 2")).exits(0).stdout;
    let expected = [
        "allreduce by ring, 2 ranks",
        "4 messages in 2 rounds; the data is 2 blocks",
        "",
        "round 1",
        "  0 -> 1  block 1  reduced",
        "  1 -> 0  block 0  reduced",
        "",
        "round 2",
        "  0 -> 1  block 0",
        "  1 -> 0  block 1",
        "",
        "cost: at most 2 α + 1 nβ + 0.5 nγ",
    ];
    assert_eq!(told[..expected.len()], expected);
}

#[test]
fn explain_follows_the_root_and_sees_reductions_made_from_scratch() {
    let reduce = explain("reduce --algorithm binomial --ranks 2 --root 1");
    let only = json!({ "from": 0, "to": 1, "blocks": [0], "spare": false, "reduced": true });
    assert_eq!(reduce["rounds"], json!([[only]]));
    let doubling = explain("allreduce --algorithm recursive-doubling");
    assert_eq!(messages(&doubling).filter(|message| message["reduced"] == true).count(), 24);
}

#[test]
fn every_schedule_has_the_messages_that_the_simulator_sends() {
    let folder = tempfile::tempdir().unwrap();
    for (algorithm, ranks) in
        Algorithm::all().iter().flat_map(|&algorithm| [(algorithm, 1), (algorithm, 6)])
    {
        let case =
            format!("{} --algorithm {} -n {ranks}", algorithm.collective(), algorithm.name());
        let sent = run(&mut rankwise(&format!("sim {case} --bytes 4KiB --json"))).exits(0).json();
        assert_eq!(messages(&explain(&case)).count(), sent[0]["messages"], "{case}");
        run(rankwise(&format!("explain {case} --plot plan.svg")).current_dir(&folder)).exits(0);
        assert_eq!(arrows_in(&folder.path().join("plan.svg")), sent[0]["messages"], "{case}");
    }
}

#[test]
fn every_collective_has_a_default_schedule() {
    for collective in Collective::ALL {
        let schedule = explain(collective.name());
        assert!(schedule["ranks"] == 8 && messages(&schedule).count() >= 7, "{schedule}");
    }
}

#[test]
fn explain_refuses_what_it_cannot_show() {
    for (arguments, complaint) in [
        ("allreduce --ranks 65", "1 to 64 ranks"),
        ("allreduce --ranks 0", "1 to 64 ranks"),
        ("allreduce --algorithm spiral", "ring"),
        ("allreduce --root 1", "no root"),
        ("broadcast --root 8", "0..7"),
    ] {
        run(&mut rankwise(&format!("explain {arguments}"))).exits(2).complains(&[complaint]);
    }
}
