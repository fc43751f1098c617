//! What the protocols for chat have in common: messages made of parts, tools, and a reply made of blocks.

mod blocks;
mod history;
mod part;
mod tool_choice;
mod toolbox;

pub(crate) use self::blocks::{Block, BlockKind, Blocks, Step};
pub(crate) use self::history::History;
pub(crate) use self::part::{Part, as_list, parse, unreadable};
pub(crate) use self::tool_choice::tool_choice;
pub(crate) use self::toolbox::{Function, MAX_TOOLS, Toolbox};
