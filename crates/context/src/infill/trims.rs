//! Holds still the chunks that a client trims to fit its budget.
//!
//! Continue gives other files the tokens that its window leaves over, so their ends move with each keystroke, and all
//! that follows them would be computed again. A chunk that is seen to shrink is cut a little shorter, and then stays.

use std::collections::VecDeque;
use std::sync::Arc;

use super::excerpt::Excerpt;

const MAX_TRIMS: usize = 32;

/// The latest form in which each chunk was shown, the one changed last first.
#[derive(Default)]
pub(super) struct Trims(VecDeque<Trim>);

struct Trim {
    shown: Arc<Excerpt>,
    has_shrunk: bool,
}

impl Trims {
    /// What to show for `sent`: all of it, or a start of at least half. `cut` makes an excerpt of such a start.
    pub fn steady(&mut self, sent: &Arc<Excerpt>, cut: impl FnOnce(&str) -> Option<Arc<Excerpt>>) -> Arc<Excerpt> {
        let text = sent.text.trim_end();
        let is_other_cut = |trim: &Trim| {
            let shown = trim.shown.text.trim_end();
            trim.shown.path == sent.path && (text.starts_with(shown) || shown.starts_with(text))
        };
        let earlier = self.0.iter().position(is_other_cut).and_then(|index| self.0.remove(index));
        let trim = match earlier {
            Some(trim) if trim.shown.text.len() > sent.text.len() => {
                // An eighth leaves room for the budget to shrink further.
                let end = text.floor_char_boundary(text.len() - text.len() / 8);
                let end = text[..end].rfind('\n').filter(|&line_end| 4 * line_end >= 3 * text.len()).unwrap_or(end);
                Trim { shown: cut(&text[..end]).unwrap_or_else(|| sent.clone()), has_shrunk: true }
            }
            Some(trim) if trim.has_shrunk && 2 * trim.shown.text.len() >= sent.text.len() => trim,
            _ => Trim { shown: sent.clone(), has_shrunk: false },
        };
        let shown = trim.shown.clone();
        self.0.push_front(trim);
        self.0.truncate(MAX_TRIMS);
        shown
    }
}
