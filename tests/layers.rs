//! In each crate, a layer names only itself and the layers before it.

use std::{fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};

const CRATES: [(&str, &[&str]); 4] = [
    ("core", &["types", "plan", "wire", "proto", "runtime", "api"]),
    ("net", &["os", "channel", "bootstrap", "progress", "forwarding", "recording", "builder"]),
    ("sim", &["topology", "channel", "trace", "world", "program", "hunt"]),
    ("verify/checker", &["search", "prover", "cluster", "program"]),
];
/// What `lib.rs` defines itself, or takes from the first layer.
const COMMON: [&str; 9] =
    ["Collective", "Error", "MAX_RANKS", "Rank", "Result", "Table", "op", "prelude", "ErrorKind"];

/// The names that a module which lies `depth` below the root takes from the root.
fn taken_from_root(code: TokenStream, depth: usize) -> Vec<String> {
    let (mut names, mut path_depth, mut is_inline_module) = (Vec::new(), None, false);
    for token in code {
        match (token, path_depth.take()) {
            (TokenTree::Ident(word), _) if word == "crate" => path_depth = Some(0),
            (TokenTree::Ident(word), at) if word == "super" => {
                path_depth = Some(at.unwrap_or(depth) - 1)
            }
            (TokenTree::Ident(word), Some(0)) => names.push(word.to_string()),
            (TokenTree::Ident(word), _) => is_inline_module |= word == "mod",
            (TokenTree::Punct(sign), at) if sign.as_char() == ':' => path_depth = at,
            (TokenTree::Punct(sign), Some(0)) if sign.as_char() == '*' => names.push("*".into()),
            (TokenTree::Group(list), Some(0)) => {
                let tokens = Vec::from_iter(list.stream());
                let paths = tokens.split(|token| token.to_string() == ",");
                names.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
            }
            (TokenTree::Group(inner), _) => {
                let depth = depth + usize::from(std::mem::take(&mut is_inline_module));
                names.extend(taken_from_root(inner.stream(), depth));
            }
            _ => is_inline_module = false,
        }
    }
    names
}

fn check(path: &Path, depth: usize, allowed: &[&str]) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            check(&entry.path(), depth + usize::from(entry.file_name() != "mod.rs"), allowed);
        }
        return;
    }
    for name in taken_from_root(fs::read_to_string(path).unwrap().parse().unwrap(), depth) {
        let is_allowed = allowed.contains(&&*name) || COMMON.contains(&&*name);
        assert!(is_allowed, "{} names `{name}`, but may use only {allowed:?}", path.display());
    }
}

#[test]
fn no_layer_names_a_later_one() {
    for (folder, layers) in CRATES {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("src");
        for entry in fs::read_dir(&source).unwrap().map(Result::unwrap) {
            match layers.iter().position(|layer| entry.file_name() == *layer) {
                Some(position) => check(&entry.path(), 1, &layers[..=position]),
                None => assert_eq!(entry.file_name(), "lib.rs", "{folder} has no such layer"),
            }
        }
    }
}

#[test]
fn every_way_of_naming_a_layer_is_seen() {
    let code = "use crate::{a::{X, Y}, B}; use super::super::c::Z; use super::Near;
        pub(crate) fn f() { crate::d::g(); } mod inner { use super::super::Near; } use crate::*;";
    assert_eq!(taken_from_root(code.parse().unwrap(), 2), ["a", "B", "c", "d", "*"]);
}
