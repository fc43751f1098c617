//! Go.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tree_sitter::Node;

use super::{Body, Import, Language, Name, Shown, Target, unquoted};
use crate::repo::index::Index;
use crate::repo::syntax::{children, field, text_of, visit};
use crate::repo::{features, paths};

/// The file's own package, whose names it uses with no import.
const OWN_PACKAGE: &str = ".";

pub(super) struct Go;

impl Language for Go {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::GO
    }

    fn grammar(&self, _: &str) -> tree_sitter::Language {
        tree_sitter_go::LANGUAGE.into()
    }

    fn begins_import(&self, line: &str) -> bool {
        line.starts_with("import ") || line.starts_with("import(")
    }

    /// A package is a folder, so the names used from it tell which of its files matter.
    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let mut packages = vec![(OWN_PACKAGE, OWN_PACKAGE)];
        let mut used: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        visit(root, |node| {
            let qualified = |package, name| field(node, package, source).zip(field(node, name, source));
            let usage = match node.kind() {
                "import_spec" => {
                    let path = unquoted(field(node, "path", source).unwrap_or_default());
                    packages.push((path, field(node, "name", source).unwrap_or_else(|| default_name(path))));
                    None
                }
                "selector_expression" => qualified("operand", "field"),
                "qualified_type" => qualified("package", "name"),
                "identifier" | "type_identifier" => Some((OWN_PACKAGE, text_of(node, source))),
                _ => None,
            };
            if let Some((package, name)) = usage {
                used.entry(package).or_default().insert(name);
            }
            node.kind() != "qualified_type"
        });
        let names = |local| used.get(local).into_iter().flatten().map(|name| Name::new(name, None));
        packages.iter().map(|&(path, local)| Import::new(path, names(local))).collect()
    }

    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        let is_own = import.module == OWN_PACKAGE;
        let folder = if is_own { Some(paths::parent(from).to_owned()) } else { folder_of(&import.module, from, index) };
        let Some(folder) = folder else { return Vec::new() };
        let sees_tests = is_own && from.ends_with("_test.go");
        let wanted: HashSet<&str> = import.names.iter().map(|name| &*name.original).collect();
        let mut targets = Vec::new();
        for path in index.files_in(&folder) {
            if path == from || !path.ends_with(".go") || path.ends_with("_test.go") && !sees_tests {
                continue;
            }
            // An import that was just typed has no uses yet.
            if import.names.is_empty() && !is_own {
                targets.push(Target::whole(path));
            } else if index.text(path).is_some_and(|text| may_declare(&text, &wanted))
                && let Some(syntax) = index.syntax(path)
            {
                let declared = import.names.iter().filter(|name| syntax.outline.declares(&name.original));
                targets.extend(declared.map(|_| Target::whole(path)));
            }
        }
        targets
    }

    fn shown(&self, node: Node, _: &str) -> Shown {
        if node.kind() == "import_declaration" { Shown::Nothing } else { Shown::Declaration }
    }

    fn body(&self, node: Node, _: Node) -> Option<Body> {
        let is_group = || children(node).iter().any(|part| part.kind() == "(");
        match node.kind() {
            "field_declaration_list" | "interface_type" if node.named_child_count() > 0 => Some(Body::Members),
            "const_declaration" | "type_declaration" | "var_spec_list" if is_group() => Some(Body::Members),
            "block" | "literal_value" => Some(Body::Code),
            _ => None,
        }
    }
}

/// A package may have a thousand files, and parsing them all takes seconds. gofmt starts each declaration on a line of
/// its own, and indents only those in a group.
fn may_declare(text: &str, names: &HashSet<&str>) -> bool {
    let mut is_in_group = false;
    text.lines().any(|line| {
        let declared = match line.split_once(' ') {
            Some(("func", function)) => function.split(['(', '[']).next().unwrap_or_default(),
            Some(("const" | "type" | "var", rest)) => {
                is_in_group = rest.starts_with('(');
                rest
            }
            _ if is_in_group => line,
            _ => "",
        };
        is_in_group &= !line.starts_with(')');
        features::words(declared).any(|word| names.contains(word))
    })
}

/// `example.com/store/v2` is used as `store`.
fn default_name(path: &str) -> &str {
    let is_version = paths::name(path).strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    paths::name(if is_version { paths::parent(path) } else { path })
}

/// The package is in the module whose path is the longest start of its own, or else vendored.
fn folder_of(package: &str, from: &str, index: &Index) -> Option<String> {
    let module_of = |manifest: &str| {
        let declared = index.settings(manifest).as_str()?.lines().find_map(|line| line.trim().strip_prefix("module"));
        declared?.split_whitespace().next().map(unquoted)
    };
    let in_module = std::iter::once(package).chain(paths::ancestors(package)).find_map(|module| {
        let manifest = paths::nearest(from, index.named("go.mod").filter(|path| module_of(path) == Some(module)))?;
        paths::join(paths::parent(manifest), package[module.len()..].trim_start_matches('/'))
    });
    in_module.or_else(|| paths::join(paths::parent(index.find_above(from, "go.mod")?), &format!("vendor/{package}")))
}
