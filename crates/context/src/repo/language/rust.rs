//! Rust.

use serde_json::Value;
use tree_sitter::Node;

use super::{Body, GLOB, Import, Language, Name, Shown, Target, unquoted};
use crate::repo::index::Index;
use crate::repo::paths;
use crate::repo::syntax::{children, field, text_of, visit};

/// Starts the module of an import that names its file with `#[path]`.
const FILE_MARK: &str = "./";

/// Every import inside nested modules spells out their names, so their depth needs a bound.
const MAX_INLINE_MODULES: usize = 16;

pub(super) struct Rust;

impl Language for Rust {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::RUST
    }

    fn grammar(&self, _: &str) -> tree_sitter::Language {
        tree_sitter_rust::LANGUAGE.into()
    }

    fn begins_import(&self, line: &str) -> bool {
        let item = if line.starts_with("pub") { line.split_once(' ').map_or("", |(_, item)| item) } else { line };
        item.starts_with("use ") || item.starts_with("mod ") && !item.contains('{')
    }

    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let mut imports = Vec::new();
        // The `mod name { … }` blocks around the node, each with its end.
        let mut inline: Vec<(&str, usize)> = Vec::new();
        let mut file_attribute = None;
        visit(root, |node| {
            inline.retain(|&(_, end)| node.start_byte() < end);
            let text = text_of(node, source);
            match node.kind() {
                "attribute_item" => {
                    let value = text.strip_prefix("#[path").and_then(|rest| rest.trim_start().strip_prefix('='));
                    file_attribute = value.map(|value| unquoted(value.trim_matches([' ', ']']))).or(file_attribute);
                }
                "mod_item" => {
                    let name = field(node, "name", source).unwrap_or_default();
                    match (node.child_by_field_name("body"), file_attribute.take()) {
                        (Some(body), _) => inline.push((name, body.end_byte())),
                        (None, Some(file)) => {
                            imports.push(Import::new([FILE_MARK, file].concat(), [Name::new(name, None)]))
                        }
                        (None, None) => imports.extend(import_of(&format!("self::{name}"), None, &inline)),
                    }
                    return inline.len() < MAX_INLINE_MODULES;
                }
                "use_declaration" => {
                    let used = used_paths(node, source);
                    imports.extend(used.iter().filter_map(|(path, alias)| import_of(path, *alias, &inline)));
                }
                // A path in code needs no `use`, and binds no name.
                "scoped_identifier" | "scoped_type_identifier" if text.starts_with(char::is_lowercase) => {
                    imports.extend(import_of(text, Some(""), &inline));
                }
                _ => return true,
            }
            false
        });
        imports
    }

    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        if import.module.starts_with(FILE_MARK) {
            return index.find(paths::parent(from), &import.module).map(Target::whole).into_iter().collect();
        }
        let target = |name: &Name| {
            let segments = import.module.split("::").chain([name.original.as_str()]);
            walk(&segments.filter(|segment| !segment.is_empty()).collect::<Vec<_>>(), from, index)
        };
        import.names.iter().filter_map(target).collect()
    }

    fn shown(&self, node: Node, source: &str) -> Shown {
        match node.kind() {
            "use_declaration" if text_of(node, source).starts_with("use") => Shown::Nothing,
            "mod_item" if matches!(field(node, "name", source), Some("test" | "tests")) => Shown::Nothing,
            "attribute_item" | "inner_attribute_item" | "expression_statement" | "macro_invocation" => Shown::Nothing,
            "extern_crate_declaration" | "empty_statement" => Shown::Nothing,
            _ => Shown::Declaration,
        }
    }

    fn body(&self, node: Node, _: Node) -> Option<Body> {
        match node.kind() {
            "declaration_list" | "field_declaration_list" | "enum_variant_list" => Some(Body::Members),
            "block" | "macro_definition" => Some(Body::Code),
            _ => None,
        }
    }
}

/// Each whole path of a `use` tree, with its alias.
fn used_paths<'a>(declaration: Node, source: &'a str) -> Vec<(String, Option<&'a str>)> {
    let mut used = Vec::new();
    let mut pending: Vec<_> =
        declaration.child_by_field_name("argument").map(|tree| (String::new(), tree)).into_iter().collect();
    while let Some((prefix, tree)) = pending.pop() {
        let path = format!("{prefix}{}", field(tree, "path", source).unwrap_or_default());
        match tree.kind() {
            "use_list" => pending.extend(children(tree).into_iter().rev().map(|branch| (prefix.clone(), branch))),
            "scoped_use_list" => pending.extend(tree.child_by_field_name("list").map(|list| (path + "::", list))),
            "use_as_clause" => used.push((path, field(tree, "alias", source))),
            "identifier" | "scoped_identifier" | "use_wildcard" | "self" | "super" | "crate" => {
                used.push((prefix + text_of(tree, source), None));
            }
            _ => {}
        }
    }
    used
}

/// The import of `path`, as seen from the file's own module rather than from the `inline` modules it is written in.
fn import_of(path: &str, alias: Option<&str>, inline: &[(&str, usize)]) -> Option<Import> {
    let path = path.trim_start_matches("::").trim_end_matches("::self");
    let mut segments: Vec<&str> = path.split("::").map(|segment| segment.trim().trim_start_matches("r#")).collect();
    let climbs = segments.iter().take(inline.len()).take_while(|&&segment| segment == "super").count();
    if climbs > 0 || segments[0] == "self" {
        let kept = inline[..inline.len() - climbs].iter().map(|&(name, _)| name);
        segments.splice(..climbs.max(1), std::iter::once("self").chain(kept));
    }
    let name = segments.pop()?;
    // What an inline module imports is not the file's to pass on.
    let alias = if inline.is_empty() { alias } else { Some("") };
    Some(Import::new(segments.join("::"), [Name::new(name, alias)]))
}

/// Follows `segments` through the module tree as far as files go. The next segment is an item of the last file.
fn walk<'a>(segments: &[&str], from: &str, index: &'a Index) -> Option<Target<'a>> {
    let mut rest = segments;
    let mut file = from;
    match *segments.first()? {
        "crate" => file = std::iter::successors(Some(from), |file| parent_module(file, index)).last()?,
        "self" | "super" => {}
        name if module_in(&folder_of(from, index), name, index).is_some() => {}
        name => {
            file = library_named(name, from, index)?;
            rest = &rest[1..];
        }
    }
    while let [keyword @ ("crate" | "self" | "super"), after @ ..] = rest {
        if *keyword == "super" {
            file = parent_module(file, index)?;
        }
        rest = after;
    }
    let mut folder = folder_of(file, index);
    let mut item = None;
    for &segment in rest {
        // An inline module has no file, but its own modules may have.
        match module_in(&folder, segment, index) {
            Some(module) => (file, item) = (module, None),
            None => item = item.or(Some(segment)),
        }
        folder = paths::join(&folder, segment)?;
    }
    Some(Target::item(index.find("", file)?, item.unwrap_or(GLOB)))
}

fn module_in<'a>(folder: &str, name: &str, index: &'a Index) -> Option<&'a str> {
    index.find(folder, &format!("{name}.rs")).or_else(|| index.find(folder, &format!("{name}/mod.rs")))
}

/// The folder that holds the files of `file`'s modules.
fn folder_of(file: &str, index: &Index) -> String {
    let is_beside = paths::name(file) == "mod.rs" || parent_module(file, index).is_none();
    if is_beside { paths::parent(file) } else { file.trim_end_matches(".rs") }.to_owned()
}

/// `None` for a crate's root.
fn parent_module<'a>(file: &str, index: &'a Index) -> Option<&'a str> {
    let module = if paths::name(file) == "mod.rs" { paths::parent(file) } else { file.trim_end_matches(".rs") };
    let (folder, name) = (paths::parent(module), paths::name(module));
    let library = index.find_above(file, "Cargo.toml").and_then(|manifest| library_of(manifest, index));
    if module.is_empty() || matches!(paths::name(file), "lib.rs" | "main.rs") || library == Some(file) {
        return None;
    }
    let mut candidates = vec![library.filter(|library| paths::parent(library) == folder)];
    candidates.extend(["mod.rs", "lib.rs", "main.rs"].map(|name| index.find(folder, name)));
    candidates.push(index.find("", &format!("{folder}.rs")));
    let mut candidates: Vec<&str> = candidates.into_iter().flatten().filter(|&candidate| candidate != file).collect();
    candidates.dedup();
    // A library and a program often share a folder.
    let declares = |parent: &&&str| index.syntax(parent).is_some_and(|syntax| syntax.outline.declares(name));
    candidates.iter().filter(|_| candidates.len() > 1).find(declares).or(candidates.first()).copied()
}

fn library_of<'a>(manifest: &str, index: &'a Index) -> Option<&'a str> {
    index.find(paths::parent(manifest), index.settings(manifest)["lib"]["path"].as_str().unwrap_or("src/lib.rs"))
}

/// The root of the crate that `from` knows as `name`: its package's library, or a dependency in the repository.
fn library_named<'a>(name: &str, from: &str, index: &'a Index) -> Option<&'a str> {
    let is_named = |spelling: &str| spelling.replace('-', "_") == name;
    let manifest = index.find_above(from, "Cargo.toml")?;
    let settings = index.settings(manifest);
    if settings["lib"]["name"].as_str().or(settings["package"]["name"].as_str()).is_some_and(is_named) {
        return library_of(manifest, index);
    }
    let targets = settings["target"].as_object().into_iter().flat_map(|targets| targets.values());
    let tables = std::iter::once(settings)
        .chain(targets)
        .flat_map(|section| ["dependencies", "dev-dependencies", "build-dependencies"].map(|table| &section[table]));
    let (key, dependency) = tables.filter_map(Value::as_object).flatten().find(|(key, _)| is_named(key))?;
    let at_path = |manifest: &str, dependency: &Value| {
        let folder = paths::join(paths::parent(manifest), dependency["path"].as_str()?)?;
        library_of(index.find(&folder, "Cargo.toml")?, index)
    };
    at_path(manifest, dependency).or_else(|| {
        let mut above = paths::ancestors(manifest).filter_map(|folder| index.find(folder, "Cargo.toml"));
        let workspace = above.find(|manifest| index.settings(manifest)["workspace"].is_object())?;
        let inherited = &index.settings(workspace)["workspace"]["dependencies"][key];
        at_path(workspace, inherited)
            .or_else(|| at_path(workspace, &index.settings(workspace)["patch"]["crates-io"][key]))
    })
}
