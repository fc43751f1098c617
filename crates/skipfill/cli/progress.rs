//! Progress on stderr. It is drawn only on a terminal, and is erased when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A callback for bytes done and the total, which draws a spinner until its first call and then a bar.
pub fn bytes(label: &str) -> impl Fn(u64, u64) + Send + Sync + use<> {
    let bar = waiting(label);
    move |done, total| {
        if bar.length().is_none() {
            // What a download resumes from is no part of its speed.
            bar.set_position(done);
            bar.reset_eta();
            bar.set_style(style("{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}"));
        }
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// A bar over so many files or other items.
pub fn count(label: &str, total: usize) -> ProgressBar {
    let bar = waiting(label).with_style(style("{msg} {wide_bar} {pos} of {len} ({elapsed})"));
    bar.set_length(total as u64);
    bar
}

/// A spinner, for work that reports no progress.
pub fn waiting(label: &str) -> ProgressBar {
    let spinner = ProgressBar::no_length().with_style(style("{spinner} {msg} ({elapsed})"));
    let spinner = spinner.with_message(label.to_owned()).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates in this file are valid")
}
