//! Recordings that users have stored.
#![cfg(feature = "cli")]

mod cli;

use std::{fs, path::Path};

use cli::{rankwise, run};

/// Of `bindings/mpi/tests/simulated/programs.c`: a race that has ended in a deadlock, after rounds of other calls.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/format-1");

#[test]
fn a_recording_of_format_1_shows_its_deadlock() {
    let finished = run(rankwise("replay --json").arg(STORED));
    let report = &finished.exits(1).json()[0];
    assert_eq!((&report["outcome"], &report["ranks"]), (&"deadlock".into(), &3.into()));
    assert!(report["problem"].as_str().unwrap().contains("0 → 2 → 1 → 0"), "{report}");
}

#[test]
fn a_damaged_recording_is_refused_with_the_reason() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 6] = [
        (|bytes| bytes.clear(), "no recording"),
        (|bytes| bytes[16] = 2, "format 2"),
        (|bytes| bytes[24] ^= 1, "same job"),
        (|bytes| bytes[32] = 0, "same job"),
        (|bytes| bytes[500] ^= 4, "damaged"),
        (|bytes| bytes.truncate(700), "cut short"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let refusal = || run(rankwise("replay").arg(folder.path())).exits(2).stderr.concat();
    let copy = |rank, damage: Damage| {
        let name = format!("rank-{rank}-of-3.calls");
        let mut bytes = fs::read(Path::new(STORED).join(&name)).unwrap();
        damage(&mut bytes);
        fs::write(folder.path().join(name), bytes).unwrap();
    };
    assert!(refusal().contains("has no recording"));
    [0, 2].into_iter().for_each(|rank| copy(rank, |_| {}));
    assert!(refusal().contains("lacks rank 1 of 3"));
    for (damage, reason) in damages {
        copy(1, damage);
        assert!(refusal().contains(reason), "{}", refusal());
    }
}
