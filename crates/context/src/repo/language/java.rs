//! Java.

use std::collections::BTreeSet;

use tree_sitter::Node;

use super::{Body, Import, Language, Name, Shown, Target};
use crate::repo::index::Index;
use crate::repo::paths;
use crate::repo::syntax::{children, text_of, visit};

pub(super) struct Java;

impl Language for Java {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::JAVA
    }

    fn grammar(&self, _: &str) -> tree_sitter::Language {
        tree_sitter_java::LANGUAGE.into()
    }

    fn begins_import(&self, line: &str) -> bool {
        line.starts_with("import ")
    }

    /// An import with names offers a package's classes: the file's own package, or one imported with `*`.
    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let (mut imports, mut packages, mut classes) = (Vec::new(), vec![""], BTreeSet::new());
        let mut imported_by_name = Vec::new();
        visit(root, |node| {
            match node.kind() {
                "import_declaration" | "package_declaration" => {
                    let parts = children(node);
                    let name = parts.iter().find(|part| part.kind().ends_with("identifier"));
                    let name = name.map_or("", |&name| text_of(name, source));
                    let is_whole_package = parts.iter().any(|part| matches!(part.kind(), "asterisk" | "package"));
                    if is_whole_package {
                        packages.push(name);
                    } else {
                        imported_by_name.extend(name.rsplit('.').next());
                    }
                    imports.push(Import::new(name, []));
                    return false;
                }
                "type_identifier" | "identifier" if text_of(node, source).starts_with(char::is_uppercase) => {
                    classes.insert(text_of(node, source));
                }
                _ => {}
            }
            true
        });
        classes.retain(|class| !imported_by_name.contains(class));
        let names = || classes.iter().map(|class| Name::new(class, None));
        imports.extend(packages.into_iter().map(|package| Import::new(package, names())));
        imports
    }

    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        // Tests and modules have source roots of their own, so a class is found by the end of its path.
        let class = |name: &str| {
            let ending = format!("{name}.java");
            let fitting = index.named(paths::name(&ending)).filter(|path| paths::strip_suffix(path, &ending).is_some());
            paths::nearest(from, fitting)
        };
        let module = import.module.replace('.', "/");
        if import.names.is_empty() {
            // A nested class or a static member is in the file of the class around it.
            let enclosing = std::iter::once(module.as_str()).chain(paths::ancestors(&module));
            return enclosing
                .filter(|name| name.contains('/'))
                .find_map(class)
                .map(Target::whole)
                .into_iter()
                .collect();
        }
        let in_package = |Name { original, .. }: &Name| match module.as_str() {
            "" => index.find(paths::parent(from), &format!("{original}.java")),
            package => class(&format!("{package}/{original}")),
        };
        import.names.iter().filter_map(in_package).map(Target::whole).collect()
    }

    fn shown(&self, node: Node, _: &str) -> Shown {
        match node.kind() {
            "import_declaration" | "static_initializer" | "block" => Shown::Nothing,
            "enum_body_declarations" => Shown::Contents,
            _ => Shown::Declaration,
        }
    }

    fn body(&self, node: Node, _: Node) -> Option<Body> {
        match node.kind() {
            "class_body" | "interface_body" | "enum_body" | "annotation_type_body" => Some(Body::Members),
            "block" | "constructor_body" | "array_initializer" => Some(Body::Code),
            _ => None,
        }
    }
}
