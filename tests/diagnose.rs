//! `rankwise diagnose`, on stored records and on made-up ones.
#![cfg(feature = "cli")]

mod cli;

use std::{fs, path::Path};

use cli::{Finished, rankwise, run};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Written by a real job of 4 ranks, in which rank 1 never made call 1 and rank 3 was stopped.
/// Every later release must read these files as they are.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/flight-format-1");

fn diagnose(folder: impl AsRef<Path>) -> Finished {
    run(rankwise("diagnose").arg(folder.as_ref()))
}

fn findings(folder: impl AsRef<Path>) -> Value {
    run(rankwise("diagnose --json").arg(folder.as_ref())).exits(0).json().remove(0)
}

#[track_caller]
fn says(folder: impl AsRef<Path>, parts: &[&str]) -> Vec<String> {
    let lines = diagnose(folder).exits(0).stdout;
    for part in parts {
        assert!(lines.iter().any(|line| line.contains(part)), "no {part:?} in {lines:#?}");
    }
    lines
}

/// A group of the whole job in which `calls` were begun, the last of which waits for `awaited`.
fn group(id: &str, size: usize, calls: &[&str], awaited: &[usize]) -> Value {
    let last_calls: Vec<_> =
        calls.iter().enumerate().map(|(nth, what)| json!({"number": nth, "what": what})).collect();
    let wait = || json!({"call": calls.len() - 1, "what": calls.last(), "ranks": awaited});
    json!({
        "id": id, "size": size, "members": null, "calls_made": calls.len(), "error": null,
        "last_calls": last_calls, "waits": Vec::from_iter((!awaited.is_empty()).then(wait)),
    })
}

fn record(rank: usize, size: usize, groups: &[Value]) -> Value {
    json!({"format": 1, "job": "a", "rank": rank, "size": size, "written_ms": 1, "groups": groups})
}

fn folder_of(records: impl IntoIterator<Item = Value>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for record in records {
        let name = format!("rank-{}.json", record["rank"]);
        fs::write(folder.path().join(name), record.to_string()).unwrap();
    }
    folder
}

fn copy_of_format_1(change: impl Fn(String) -> String) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(FORMAT_1).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(entry.path()).unwrap();
        fs::write(folder.path().join(entry.file_name()), change(text)).unwrap();
    }
    folder
}

#[test]
fn records_of_format_1_show_who_is_behind_in_which_call_and_who_waits_for_whom() {
    let behind = "behind: rank 1 has not entered call 1, allreduce(8 x f32, Sum, allgather)";
    says(
        FORMAT_1,
        &["no record: rank 3", behind, "rank 0 waits for rank 1", "rank 2 waits for rank 3"],
    );
    let found = findings(FORMAT_1);
    assert_eq!((&found["no_record"], &found["cycle"]), (&json!([[3, 3]]), &json!([])));
    assert_eq!(found["groups"][0]["behind"][0]["ranks"], json!([[1, 1]]));
}

#[test]
fn a_byte_order_mark_crlf_and_unknown_fields_change_nothing() {
    let untidy = |text: String| text.replace('\n', "\r\n").replacen('{', "\u{feff}{\"new\": 1,", 1);
    assert_eq!(findings(copy_of_format_1(untidy)), findings(FORMAT_1));
}

#[test]
fn a_ring_of_1024_ranks_takes_a_few_short_lines() {
    let folder = folder_of((0..1024).filter(|&rank| rank != 700).map(|rank| match rank {
        5 => record(rank, 1024, &[group("0", 1024, &["barrier"], &[])]),
        _ => record(rank, 1024, &[group("0", 1024, &["barrier", "ring"], &[(rank + 1023) % 1024])]),
    }));
    let lines = says(
        &folder,
        &[
            "no record: rank 700",
            "behind: rank 5 has not entered call 1, ring",
            "ranks 0-4, 6-699, 701-1023 are in call 1",
            "rank 6 waits for rank 5",
            "rank 701 waits for rank 700",
        ],
    );
    assert!(lines.len() < 12 && lines.iter().all(|line| line.len() < 100), "{lines:#?}");
}

#[test]
fn a_thousand_different_findings_are_cut_short_for_people_but_not_for_programs() {
    let folder = folder_of((0..1024).step_by(2).map(|rank| {
        record(rank, 1024, &[group("0", 1024, &[&format!("sum of {rank}")], &[rank + 1])])
    }));
    let lines = says(&folder, &["and 504 more", "--json has all"]);
    assert!(lines.len() < 30 && lines.iter().all(|line| line.len() < 120), "{lines:#?}");
    assert_eq!(findings(&folder)["groups"][0]["waits"].as_array().unwrap().len(), 512);
}

#[test]
fn the_first_call_that_differs_is_shown_with_who_made_which() {
    let folder = folder_of((0..4).map(|rank| {
        let calls = if rank == 2 { ["barrier", "max", "scan"] } else { ["barrier", "sum", "max"] };
        record(rank, 4, &[group("0", 4, &calls, &[])])
    }));
    says(
        folder,
        &["call 1 differs, and 1 after it", "ranks 0-1, 3 called sum", "rank 2 called max"],
    );
}

#[test]
fn a_cycle_through_several_groups_is_found_but_an_exchange_within_a_call_is_none() {
    let waiting = |id: &dyn Fn(usize) -> usize| {
        folder_of((0..4).map(|rank| {
            let awaited = [[2, 3, 1, 2][rank]];
            record(rank, 4, &[group(&id(rank).to_string(), 4, &["barrier"], &awaited)])
        }))
    };
    says(waiting(&|rank| rank), &["cycle: 1 -> 3 -> 2 -> 1"]);
    assert_eq!(findings(waiting(&|_| 0))["cycle"], json!([]));
}

#[test]
fn only_the_newest_job_counts() {
    let folder = copy_of_format_1(|text| text);
    fs::write(folder.path().join("rank-3.json"), record(3, 4, &[]).to_string()).unwrap();
    says(&folder, &["earlier jobs, ignored: 1", "no record: rank 3"]);
}

#[test]
fn a_damaged_file_is_named_and_the_others_are_used() {
    let changed = |field: &str, value: Value| {
        let mut record = record(3, 4, &[]);
        record[field] = value;
        record.to_string().into_bytes()
    };
    let damages = [
        b"".to_vec(),
        b"{\"format\": 1, \"job\": \"a".to_vec(),
        b"\xff\xfe{\0".to_vec(),
        b"[".repeat(100_000),
        changed("format", json!("one")),
        changed("rank", json!(4)),
        changed("size", json!(u64::MAX)),
        changed("groups", json!([group("0", 4, &["barrier"], &[usize::MAX])])),
    ];
    for damage in damages {
        let (folder, alone) = (copy_of_format_1(|text| text), folder_of([]));
        fs::write(folder.path().join("rank-3.json"), &damage).unwrap();
        says(&folder, &["cannot use rank-3.json", "behind: rank 1"]);
        fs::write(alone.path().join("rank-3.json"), &damage).unwrap();
        diagnose(&alone).exits(2).complains(&["rank-3.json"]);
    }
}

#[test]
fn a_newer_format_is_refused_with_the_remedy() {
    let folder = copy_of_format_1(|text| text);
    fs::write(folder.path().join("rank-3.json"), r#"{"format": 99}"#).unwrap();
    diagnose(&folder).exits(2).complains(&["rank-3.json", "format 99", "release"]);
}

#[test]
fn a_folder_that_is_empty_missing_or_a_file_gives_one_line() {
    let folder = folder_of([]);
    let draft = folder.path().join("rank-0.partial");
    fs::write(&draft, "{").unwrap();
    for path in [folder.path(), &folder.path().join("missing"), &draft] {
        diagnose(path).exits(2).complains(&[path.to_str().unwrap(), "RANKWISE_FLIGHT_DIR"]);
    }
}

#[test]
fn text_from_a_record_stays_text() {
    let text = "\u{1b}[2J\nbehind: rank 9\r\u{9b}\u{202e}";
    let folder = folder_of([record(0, 2, &[group(text, 2, &[text], &[1])])]);
    let lines = says(&folder, &[r"\u{1b}[2J\nbehind: rank 9"]);
    assert!(lines.concat().chars().all(|letter| matches!(letter, ' '..='~')), "{lines:#?}");
    assert_eq!(findings(&folder)["groups"][0]["waits"][0]["what"], text);
}
