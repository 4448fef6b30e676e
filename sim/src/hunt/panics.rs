//! Keeps a hunt from printing a panic again for every rank and every run that has it.

use std::{cell::RefCell, panic, sync::Once, thread};

/// Set while a thread makes a run of a hunt.
struct Filter {
    shows_next: bool,
    last_hidden: Option<String>,
}

thread_local! {
    static FILTER: RefCell<Option<Filter>> = const { RefCell::new(None) };
}

/// Until it is dropped, this thread's panics are not printed, or only the first.
pub struct HiddenPanics {
    outer: Option<Filter>,
}

impl HiddenPanics {
    /// With `shows_first`, the first is still printed.
    pub fn new(shows_first: bool) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let print = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if FILTER.try_with(|filter| shows(&mut filter.borrow_mut(), panic)).unwrap_or(true)
                {
                    print(panic);
                }
            }));
        });
        Self { outer: FILTER.replace(Some(Filter { shows_next: shows_first, last_hidden: None })) }
    }
}

fn shows(filter: &mut Option<Filter>, panic: &panic::PanicHookInfo<'_>) -> bool {
    let Some(Filter { shows_next, last_hidden }) = filter else { return true };
    *last_hidden = (!*shows_next).then(|| panic.to_string());
    std::mem::take(shows_next)
}

impl Drop for HiddenPanics {
    fn drop(&mut self) {
        let hidden = FILTER.replace(self.outer.take()).and_then(|filter| filter.last_hidden);
        // One that is no rank's ends the hunt, and no finding will show it.
        if let Some(panic) = hidden.filter(|_| thread::panicking()) {
            eprintln!("{panic}");
        }
    }
}
