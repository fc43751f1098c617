//! Adds the files that a client chose to a completion's prompt.

use skipfill_context::InfillRequest;
use skipfill_text::Label;

use super::{Completer, Fill, Prepared, Workspace};
use crate::{Cursor, Error, Layout};

impl Completer {
    pub(super) fn prepare_with(
        &self,
        workspace: Workspace,
        fill: &Fill,
        request: InfillRequest,
    ) -> Result<Prepared, Error> {
        // Beside chunks, files are retained for later prompts, in which an unsaved one would no longer be volatile.
        let files = [workspace.files, workspace.unsaved, fill.chunks].concat();
        self.engine().check_text_length(files.iter().map(|file| file.text.len()).sum())?;
        // A warm-up for a file that has just been opened has no cursor, and must leave no anchor.
        let is_opening = fill.max_tokens == 0 && fill.cursor == Cursor::between("", "");
        let layout = if is_opening { Layout::Classic } else { request.layout };
        let mut prepared = self.assemble(
            fill,
            &InfillRequest { repository: workspace.name, files: &files, chunks: &[], layout, ..request },
        )?;
        let is_unsaved = |label: &Label| matches!(label, Label::File { path, .. } if workspace.unsaved.iter().any(|file| file.path == path));
        for span in prepared.infill.prompt.spans.iter_mut().skip_while(|span| !is_unsaved(&span.label)) {
            span.volatile = true;
        }
        Ok(prepared)
    }
}
