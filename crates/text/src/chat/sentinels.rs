//! Unicode noncharacters that are put into a chat to see where its parts come out of the template. They never reach a
//! prompt.

/// Stands before a character that could begin a marker.
pub(super) const GUARD: char = '\u{FDD0}';
/// Encloses the number of the message that ends there.
pub(super) const TAG: char = '\u{FDD1}';
/// Replaces a [`TAG`] that a message holds itself. It has the same length, so no offset changes.
pub(super) const NOT_TAG: &str = "\u{FDD2}";
