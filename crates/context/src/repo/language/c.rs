//! C and C++.

use tree_sitter::Node;

use super::{Body, Import, Language, Shown, Target};
use crate::repo::index::Index;
use crate::repo::paths;
use crate::repo::syntax::{field, visit};

pub(super) struct C;

impl Language for C {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::C
    }

    fn grammar(&self, path: &str) -> tree_sitter::Language {
        // A `.h` file may be either, and the C++ grammar reads C's declarations too.
        if paths::extension(path) == "c" { tree_sitter_c::LANGUAGE } else { tree_sitter_cpp::LANGUAGE }.into()
    }

    fn begins_import(&self, line: &str) -> bool {
        line.strip_prefix('#').is_some_and(|directive| directive.trim_start().starts_with("include"))
    }

    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let mut imports = Vec::new();
        visit(root, |node| {
            if node.kind() == "preproc_include" {
                imports.extend(field(node, "path", source).map(|header| Import::new(header, [])));
            }
            true
        });
        imports
    }

    /// The build's include folders are unknown, so any folder that has the header may be one, the nearest first.
    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        let is_quoted = import.module.starts_with('"');
        let header = import.module.trim_matches(['"', '<', '>']);
        let beside = index.find(paths::parent(from), header).filter(|_| is_quoted);
        let elsewhere = || {
            let fitting = index.named(paths::name(header)).filter(|path| {
                // `<string.h>` is the system's, though some folder of sources has a file of that name.
                let is_searched = |folder| matches!(paths::name(folder), "" | "include" | "inc");
                paths::strip_suffix(path, header)
                    .is_some_and(|folder| is_quoted || header.contains('/') || is_searched(folder))
            });
            paths::nearest(from, fitting)
        };
        beside.or_else(elsewhere).map(Target::whole).into_iter().collect()
    }

    fn shown(&self, node: Node, _: &str) -> Shown {
        match node.kind() {
            "preproc_if" | "preproc_ifdef" | "preproc_else" | "preproc_elif" => Shown::Contents,
            // With no value it is an include guard or a switch.
            "preproc_def" if node.child_by_field_name("value").is_none() => Shown::Nothing,
            "preproc_def" | "preproc_function_def" | "enumerator" | "linkage_specification" => Shown::Declaration,
            kind if ["declaration", "definition", "_specifier"].iter().any(|end| kind.ends_with(end)) => {
                Shown::Declaration
            }
            _ => Shown::Nothing,
        }
    }

    fn body(&self, node: Node, _: Node) -> Option<Body> {
        match node.kind() {
            "declaration_list" | "field_declaration_list" | "enumerator_list" => Some(Body::Members),
            "compound_statement" | "initializer_list" => Some(Body::Code),
            _ => None,
        }
    }
}
