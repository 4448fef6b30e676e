//! Progress bars. They are drawn on a terminal only.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// For `count` pieces of work, which are `what`.
pub fn bar(count: u64, what: &str) -> ProgressBar {
    let template =
        format!("{{bar:30}} {{human_pos}}/{{human_len}} {what} {{elapsed}} {{wide_msg}}");
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(count).with_style(style).with_finish(ProgressFinish::AndClear);
    // One piece can take long, and the clock should go on meanwhile.
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

/// For work whose length is not known.
pub fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    bar(0, "").with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
}
