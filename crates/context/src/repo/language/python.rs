//! Python.

use tree_sitter::Node;

use super::{Body, GLOB, Import, Language, Name, Shown, Target};
use crate::repo::index::Index;
use crate::repo::paths;
use crate::repo::syntax::{children, field, text_of, visit};

pub(super) struct Python;

impl Language for Python {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::PYTHON
    }

    fn grammar(&self, _: &str) -> tree_sitter::Language {
        tree_sitter_python::LANGUAGE.into()
    }

    fn begins_import(&self, line: &str) -> bool {
        line.starts_with("import ") || line.starts_with("from ")
    }

    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let names_in = |statement: Node| -> Vec<Name> {
            let name = |node| {
                Name::new(field(node, "name", source).unwrap_or(text_of(node, source)), field(node, "alias", source))
            };
            statement.children_by_field_name("name", &mut statement.walk()).map(name).collect()
        };
        let mut imports = Vec::new();
        visit(root, |node| {
            match node.kind() {
                "import_statement" => {
                    imports.extend(names_in(node).into_iter().map(|name| Import::new(name.original, [])))
                }
                "import_from_statement" => {
                    let is_glob = children(node).iter().any(|part| part.kind() == "wildcard_import");
                    let names = if is_glob { vec![Name::new(GLOB, None)] } else { names_in(node) };
                    imports.extend(field(node, "module_name", source).map(|module| Import::new(module, names)));
                }
                _ => return true,
            }
            false
        });
        imports
    }

    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        let dotted = import.module.trim_start_matches('.');
        let relative = dotted.replace('.', "/");
        let places: Vec<String> = match import.module.len() - dotted.len() {
            0 => places_on_search_path(&relative, from, index),
            dots => {
                paths::ancestors(from).nth(dots - 1).and_then(|base| paths::join(base, &relative)).into_iter().collect()
            }
        };
        let targets_at = |place: &String| -> Vec<Target<'a>> {
            let module = module_at(place, index);
            if import.names.is_empty() {
                return module.map(Target::whole).into_iter().collect();
            }
            let target = |Name { original, .. }: &Name| {
                let submodule = paths::join(place, original).and_then(|place| module_at(&place, index));
                submodule.map(Target::whole).or_else(|| Some(Target::item(module?, original)))
            };
            import.names.iter().filter_map(target).collect()
        };
        places.iter().map(targets_at).find(|targets| !targets.is_empty()).unwrap_or_default()
    }

    fn shown(&self, node: Node, _: &str) -> Shown {
        match node.kind() {
            "function_definition" | "class_definition" | "decorated_definition" => Shown::Declaration,
            "type_alias_statement" | "assignment" => Shown::Declaration,
            "expression_statement" | "try_statement" | "block" => Shown::Contents,
            _ => Shown::Nothing,
        }
    }

    fn body(&self, node: Node, owner: Node) -> Option<Body> {
        match node.kind() {
            "block" if owner.kind() == "class_definition" => Some(Body::Members),
            "block" => Some(Body::Code),
            _ => None,
        }
    }
}

/// A package comes before a module of the same name, and source before a stub.
fn module_at<'a>(place: &str, index: &'a Index) -> Option<&'a str> {
    ["py", "pyi"].iter().find_map(|extension| {
        index.find(place, &format!("__init__.{extension}")).or_else(|| index.find("", &format!("{place}.{extension}")))
    })
}

/// Where an absolute import may be. A package's folder is never on the search path: `import json` beside a
/// `json.py` in a package means the standard library's.
fn places_on_search_path(relative: &str, from: &str, index: &Index) -> Vec<String> {
    let is_package = |folder: &str| index.find(folder, "__init__.py").is_some();
    let top = relative.split('/').next().unwrap_or_default();
    let above = paths::ancestors(from).filter(|folder| !is_package(folder));
    let mut places: Vec<_> = above
        .flat_map(|folder| [paths::join(folder, relative), paths::join(folder, &format!("src/{relative}"))])
        .collect();
    if top == index.folder.name() && is_package("") {
        places.push(paths::join("", relative[top.len()..].trim_start_matches('/')));
    }
    // Another project of the same repository, installed in place.
    let projects = index.named("pyproject.toml").chain(index.named("setup.py")).map(paths::parent);
    let homes = [top.to_owned(), format!("src/{top}")];
    let packages = projects
        .flat_map(|project| homes.iter().filter_map(|home| index.find(project, &format!("{home}/__init__.py"))));
    places.extend(paths::nearest(from, packages).map(|init| paths::join(paths::parent(paths::parent(init)), relative)));
    places.into_iter().flatten().collect()
}
