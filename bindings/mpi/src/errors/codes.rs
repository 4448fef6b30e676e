//! Error codes, their classes and their texts.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::{AtomicI32, Ordering},
};

use crate::prelude::*;

/// One of our codes is its class plus this many times the number of its message.
const CLASSES: c_int = 128;
/// The codes of older errors have only the text of their class.
const MESSAGES_KEPT: usize = 256;

static MESSAGES: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());
/// The program's own codes and classes, each with its class and text.
static ADDED: Mutex<BTreeMap<c_int, (c_int, Option<CString>)>> = Mutex::new(BTreeMap::new());
/// The attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

pub fn remember(class: c_int, message: String) -> c_int {
    let mut messages = lock(&MESSAGES);
    let last = messages.back().map_or(0, |(code, _)| code / CLASSES);
    let code = class + CLASSES * (last % (MPI_ERR_LASTCODE / CLASSES - 1) + 1);
    if messages.len() == MESSAGES_KEPT {
        messages.pop_front();
    }
    messages.push_back((code, message));
    code
}

fn class_of(code: c_int) -> c_int {
    match code {
        0..MPI_ERR_LASTCODE => code % CLASSES,
        MPI_ERR_LASTCODE => code,
        _ => lock(&ADDED).get(&code).map_or(MPI_ERR_UNKNOWN, |(class, _)| *class),
    }
}

pub fn name_class(code: c_int) -> String {
    let class = class_of(code);
    let known = ERROR_CLASSES.iter().find(|(value, _)| *value == class);
    known.map_or_else(|| format!("error class {class}"), |(_, name)| (*name).into())
}

pub fn describe(code: c_int) -> String {
    if let Some((_, text)) = lock(&ADDED).get(&code) {
        return text.as_deref().unwrap_or_default().to_string_lossy().into();
    }
    match lock(&MESSAGES).iter().find(|(known, _)| *known == code) {
        Some((_, message)) => format!("{message} ({})", name_class(code)),
        None => name_class(code),
    }
}

pub fn error_class(code: c_int, class: Out<c_int>) -> Result<()> {
    class.set(class_of(code))
}

pub fn error_string(code: c_int, text: Array<c_char>, len: Out<c_int>) -> Result<()> {
    len.set(text.write_text(describe(code), MPI_MAX_ERROR_STRING)?)
}

pub fn add_error_class(class: Out<c_int>) -> Result<()> {
    class.set(add(None))
}

pub fn add_error_code(class: c_int, code: Out<c_int>) -> Result<()> {
    ensure!(class_of(class) == class, MPI_ERR_ARG, "{class} is no error class");
    code.set(add(Some(class)))
}

fn add(class: Option<c_int>) -> c_int {
    let code = LAST_USED.fetch_add(1, Ordering::Relaxed) + 1;
    lock(&ADDED).insert(code, (class.unwrap_or(code), None));
    code
}

pub fn add_error_string(code: c_int, text: CString) -> Result<()> {
    lock(&ADDED).get_mut(&code).ok_or_else(|| not_added(code))?.1 = Some(text);
    Ok(())
}

pub fn remove_error_string(code: c_int) -> Result<()> {
    let text = lock(&ADDED).get_mut(&code).ok_or_else(|| not_added(code))?.1.take();
    ensure!(text.is_some(), MPI_ERR_ARG, "error code {code} has no text");
    Ok(())
}

pub fn remove_error_class(class: c_int) -> Result<()> {
    remove(class, true)
}

pub fn remove_error_code(code: c_int) -> Result<()> {
    remove(code, false)
}

fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut added = lock(&ADDED);
    let found = added.get(&code).filter(|(class, _)| is_class == (*class == code));
    let has_text = found.ok_or_else(|| not_added(code))?.1.is_some();
    let has_codes = added.iter().any(|(other, (class, _))| *class == code && *other != code);
    ensure!(!has_text && !has_codes, MPI_ERR_ARG, "{code} still has a text, or codes of its own");
    added.remove(&code);
    Ok(())
}

fn not_added(code: c_int) -> Error {
    Error::new(MPI_ERR_ARG, format!("the program has added no such error code or class: {code}"))
}
