//! Numbers the places where ranks make calls, and turns them into files and lines when a report needs that.

use std::{cell::RefCell, collections::HashMap, env, path::Path};

use addr2line::Loader;
use rankwise_check::Table;
use rankwise_net::forwarding::protocol::{Stack, StackFrame};
use rankwise_sim::shared::CallSite;

const MOST_SHOWN: usize = 3;
/// Python's own files, and this package's.
const NEVER_SHOWN: [&str; 5] =
    ["<frozen", "/threading.py", "/runpy.py", "/rankwise/_", "/contextlib.py"];

#[derive(Default)]
pub struct Sites {
    stacks: Table<Stack>,
    debug_information: RefCell<HashMap<String, Option<Loader>>>,
}

/// The better kinds come last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Symbol,
    InPackage,
    Source,
}

impl Sites {
    pub fn number(&mut self, mut stack: Stack) -> CallSite {
        stack.retain(|frame| {
            !matches!(frame, StackFrame::Source { file, .. } if NEVER_SHOWN.iter().any(|part| file.contains(part)))
        });
        match stack.is_empty() {
            true => CallSite::Unknown,
            false => CallSite::Numbered(self.stacks.insert_full(stack).0),
        }
    }

    /// Like "halo.c:12, called from line 40": the innermost frames of the best kind that it has.
    pub fn locate(&self, site: CallSite) -> Option<String> {
        let CallSite::Numbered(number) = site else { return None };
        let frames = Vec::from_iter(self.stacks[number].iter().flat_map(|one| self.describe(one)));
        let best = frames.iter().map(|(kind, _)| *kind).max()?;
        let shown = frames.into_iter().filter(|(kind, _)| *kind == best).take(MOST_SHOWN);
        let shown = Vec::from_iter(shown.map(|(_, text)| text));
        let callers = shown.array_windows().map(|pair: &[String; 2]| {
            match pair.each_ref().map(|it| it.rsplit_once(':')) {
                [Some((file, _)), Some((same, line))] if file == same => {
                    format!(", called from line {line}")
                }
                _ => format!(", called from {}", pair[1]),
            }
        });
        Some(shown[0].clone() + &String::from_iter(callers))
    }

    /// There are several if calls were inlined, and none in this library or C's.
    fn describe(&self, frame: &StackFrame) -> Vec<(Kind, String)> {
        let (object, address) = match frame {
            StackFrame::Source { file, line } => return vec![source(file, *line)],
            StackFrame::Code { object, address } => (object, *address),
        };
        let mut all = self.debug_information.borrow_mut();
        let loader = all.entry(object.clone()).or_insert_with(|| Loader::new(object).ok()).as_ref();
        let name = Path::new(object).file_name().unwrap_or_default().to_string_lossy();
        let symbol = loader.and_then(|loader| loader.find_symbol(address));
        let is_ours = |symbol: &str| symbol.contains("rankwise") || symbol == "_start";
        if name.starts_with("libc.so") || name.starts_with("libmpi") || symbol.is_some_and(is_ours)
        {
            return Vec::new();
        }
        let mut frames = loader.and_then(|loader| loader.find_frames(address).ok());
        let places = std::iter::from_fn(|| frames.as_mut()?.next().ok()??.location);
        let lines =
            Vec::from_iter(places.filter_map(|place| Some(source(place.file?, place.line?))));
        let bare = || match symbol {
            Some(symbol) => format!("{symbol} ({name}+{address:#x})"),
            None => format!("{name}+{address:#x}"),
        };
        if lines.is_empty() { vec![(Kind::Symbol, bare())] } else { lines }
    }
}

fn source(file: &str, line: u32) -> (Kind, String) {
    let here = env::current_dir().unwrap_or_default();
    let path = Path::new(file).strip_prefix(here).unwrap_or(Path::new(file));
    let is_in_package = ["-packages/", "/lib/python3"].iter().any(|part| file.contains(part));
    (
        if is_in_package { Kind::InPackage } else { Kind::Source },
        format!("{}:{line}", path.display()),
    )
}
