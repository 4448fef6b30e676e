//! Which calls a tuning table decides, and what becomes of a wrong or a different one.

use std::fs;

use rankwise::{
    Algorithm, Builder, Collective, Communicator, ErrorKind, Result, op, op::Sum, sim::Cluster,
};
use tempfile::NamedTempFile;

use crate::{
    drivers::{blame, message},
    port::{Port, on_threads},
};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tuning-format-1.toml");

/// The same rules in another order, as someone on Windows might type them.
const RETYPED: &str = "\u{feff}rule = [\r\n\
    { collective = 'GatherV', algorithm = 'Linear' },\r\n\
    { collective = 'allreduce', ranks = '4 ..= 8', from_bytes = '64k', below_bytes = 1048576.0, algorithm = 'ring' },\r\n\
    { collective = 'gather', ranks = '1..', from_bytes = 0, algorithm = ' binomial ' },\r\n\
    { collective = 'alltoall', algorithm = 'bruck' }, # a comment\r\n\
    { collective = 'allreduce', ranks = 6.0, from_bytes = '4\u{a0}KB', algorithm = 'tree' },\r\n]";

fn file_of(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn chosen(cluster: &Cluster, call: impl Fn(&Communicator) -> Result<()>) -> &'static str {
    cluster.preview(0, call).unwrap().algorithm.name()
}

fn allreduce(bytes: usize) -> impl Fn(&Communicator) -> Result<()> {
    move |comm| comm.allreduce(&mut vec![0_u8; bytes], Sum)
}

#[test]
fn the_first_rule_that_covers_a_call_decides_and_the_cost_model_the_rest() {
    let cases = [
        (6, 4095, None),
        (6, 4096, Some("tree")),
        (6, 65_536, Some("ring")),
        (6, 1 << 20, Some("tree")),
        (4, 65_535, None),
        (4, 65_536, Some("ring")),
        (8, (1 << 20) - 1, Some("ring")),
        (8, 1 << 20, None),
        (9, 65_536, None),
    ];
    for (ranks, bytes, tuned) in cases {
        let usual = chosen(&Cluster::new(ranks), allreduce(bytes));
        assert_ne!(Some(usual), tuned, "this case shows nothing");
        let found = chosen(&Cluster::new(ranks).tuning(FORMAT_1), allreduce(bytes));
        assert_eq!(found, tuned.unwrap_or(usual), "{ranks} ranks, {bytes} bytes");
    }
}

#[test]
fn a_rule_gives_way_to_a_forced_algorithm_and_to_a_needed_order() {
    let (usual, tuned) = (Cluster::new(8), Cluster::new(8).tuning(FORMAT_1));
    let tree = Algorithm::named(Collective::Allreduce, "tree").unwrap();
    assert_eq!(chosen(&tuned.clone().algorithm(tree), allreduce(65_536)), "tree");
    let ordered =
        |comm: &Communicator| comm.allreduce(&mut vec![0_u8; 65_536], op::ordered(u8::max));
    assert_eq!(chosen(&tuned, ordered), chosen(&usual, ordered));
    let reproducible = |comm: &Communicator| allreduce(65_536)(&comm.reproducible());
    assert_eq!(chosen(&tuned, reproducible), chosen(&usual, reproducible));
}

#[test]
fn a_rule_covers_the_v_form_where_its_algorithm_does() {
    let tuned = Cluster::new(2).tuning(FORMAT_1);
    let (input, counts) = ([0_u8; 2], [1, 1]);
    assert_eq!(chosen(&tuned, |comm| comm.alltoall(&input, &mut [0; 2])), "bruck");
    assert_eq!(chosen(&tuned, |c| c.alltoallv(&input, &counts, &mut [0; 2], &counts)), "pairwise");
    assert_eq!(chosen(&tuned, |comm| comm.gather(&[0_u8], &mut [0; 2], 0)), "binomial");
    let gatherv = |comm: &Communicator| comm.gatherv(&[0_u8], &mut [0; 2], &counts, 0);
    assert_eq!(chosen(&tuned, gatherv), "linear");
    // Not that of a gather, whose ranks need not know the size.
    let rule = |collective, algorithm| {
        format!("[[rule]]\ncollective = '{collective}'\nalgorithm = '{algorithm}'\n")
    };
    let file = file_of(&(rule("gather", "binomial") + &rule("allgather", "bruck")));
    let tuned = Cluster::new(2).tuning(&file);
    assert_eq!(chosen(&tuned, gatherv), "linear");
    assert_eq!(chosen(&tuned, |comm| comm.allgatherv(&[0_u8], &mut [0; 2], &counts)), "bruck");
}

#[test]
fn a_group_follows_the_rules_for_its_own_size() {
    let report = Cluster::new(12).tuning(FORMAT_1).run(|comm| {
        let half = comm.split(comm.rank() as u32 % 2, 0)?;
        Ok(half.preview(allreduce(4096))?.algorithm.name())
    });
    assert_eq!(report.results, vec![Ok("tree"); 12]);
}

#[test]
fn a_mistake_is_reported_with_its_line_its_key_and_what_is_allowed() {
    let rule = "[[rule]]\ncollective = 'allreduce'\nalgorithm = 'ring'\n";
    let cases = [
        (String::new(), "line 1: it is empty"),
        ("format = 1".into(), "line 1: rule is missing"),
        ("format = 2".into(), "line 1: format = 2: this release reads formats up to 1"),
        ("kind = 'switch'".into(), "line 1: kind is no key here; there are format, rule"),
        ("\n[[rule]]\ncollective = 'scan'".into(), "line 2: algorithm is missing"),
        (rule.replace("ring", "chain"), "line 3: algorithm = 'chain': allreduce has no algorithm"),
        (rule.replace("allreduce", "sum"), "line 2: collective = 'sum': no collective is named"),
        (format!("{rule}ranks = '8..4'"), "line 4: ranks = '8..4': this is a count from 1"),
        (format!("{rule}ranks = 0"), "line 4: ranks = 0: this is a count from 1"),
        (format!("{rule}from_bytes = -1"), "line 4: from_bytes = -1: a size is"),
        (format!("{rule}from_bytes = 8\nbelow_bytes = 8"), "line 5: below_bytes = 8: this must be"),
        (format!("{rule}bytes = 8"), "line 4: bytes is no key here; there are collective, ranks"),
    ];
    for (text, due) in cases {
        let file = file_of(&text);
        let real = Builder::new().tuning(&file).init();
        assert_eq!(blame(&real), Some((ErrorKind::InvalidArgument, &[][..])), "{text}");
        assert!(message(&real).contains(due), "{}", message(&real));
        let simulated = Cluster::new(2).tuning(&file).run(Communicator::barrier);
        assert_eq!(message(&simulated.results[1]), message(&real));
    }
    assert!(message(&Builder::new().tuning("absent.toml").init()).contains("cannot read"));
}

/// What each rank of a real job chooses, given its table.
fn start(tables: &[Option<&str>]) -> Vec<Result<&'static str>> {
    let port = Port::reserve();
    on_threads(tables.len(), |rank| {
        let file = tables[rank].map(file_of);
        let comm = file.iter().fold(port.builder(rank, tables.len()), Builder::tuning).init()?;
        allreduce(65_536)(&comm)?;
        Ok(comm.preview(allreduce(65_536))?.algorithm.name())
    })
}

#[test]
fn ranks_whose_files_differ_only_in_spelling_work_together() {
    let clean = fs::read_to_string(FORMAT_1).unwrap();
    let tables = [Some(&*clean), Some(RETYPED), Some(RETYPED), Some(&*clean)];
    assert_eq!(start(&tables), vec![Ok("ring"); 4]);
}

#[test]
fn ranks_with_another_table_or_none_are_named_by_all_at_the_start() {
    let changed = RETYPED.replace("64k", "65k");
    let (usual, other) = (Some(RETYPED), Some(&*changed));
    let cases: [(&[_], &[usize]); 4] = [
        (&[usual, usual, other], &[2]),
        (&[None, usual, other, usual], &[0, 2]),
        (&[None, usual, None], &[1]),
        (&[usual, None], &[0, 1]),
    ];
    for (tables, at_fault) in cases {
        for result in start(tables) {
            assert_eq!(blame(&result), Some((ErrorKind::Mismatch, at_fault)), "{result:?}");
            assert!(message(&result).contains("RANKWISE_TUNING"));
        }
    }
}
