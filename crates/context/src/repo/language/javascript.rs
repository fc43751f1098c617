//! JavaScript and TypeScript.

use serde_json::Value;
use tree_sitter::Node;

use super::{Body, GLOB, Import, Language, Name, Shown, Target, unquoted};
use crate::repo::index::Index;
use crate::repo::paths;
use crate::repo::syntax::{children, field, text_of, visit};

const TYPESCRIPT_FIRST: &[&str] = &["ts", "tsx", "d.ts", "mts", "cts", "js", "jsx", "mjs", "cjs", "json"];
const JAVASCRIPT_FIRST: &[&str] = &["js", "jsx", "mjs", "cjs", "ts", "tsx", "d.ts", "json"];

/// Ends a cycle of `extends`.
const MAX_CONFIGURATIONS: usize = 8;

pub(super) struct JavaScript;

impl Language for JavaScript {
    fn extensions(&self) -> &'static [&'static str] {
        crate::extensions::JAVASCRIPT
    }

    fn grammar(&self, path: &str) -> tree_sitter::Language {
        match paths::extension(path) {
            "ts" | "mts" | "cts" => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            "tsx" => tree_sitter_typescript::LANGUAGE_TSX,
            _ => tree_sitter_javascript::LANGUAGE,
        }
        .into()
    }

    fn begins_import(&self, line: &str) -> bool {
        ["import ", "import{", "export {", "export *", "export type {"].iter().any(|start| line.starts_with(start))
            || line.contains("require(")
            || line.contains("import(")
    }

    fn imports(&self, root: Node, source: &str) -> Vec<Import> {
        let mut imports = Vec::new();
        visit(root, |node| {
            let module = match node.kind() {
                "import_statement" | "export_statement" | "import_require_clause" => node.child_by_field_name("source"),
                "call_expression" if matches!(field(node, "function", source), Some("require" | "import")) => {
                    node.child_by_field_name("arguments").and_then(|arguments| arguments.named_child(0))
                }
                _ => None,
            };
            let module = module.filter(|module| module.kind() == "string");
            imports.extend(module.map(|module| Import::new(unquoted(text_of(module, source)), names_in(node, source))));
            true
        });
        imports
    }

    fn resolve<'a>(&self, import: &Import, from: &str, index: &'a Index) -> Vec<Target<'a>> {
        let resolver = Resolver { from, index };
        let specifier = import.module.split('?').next().unwrap_or_default();
        let file = if specifier.starts_with('.') {
            resolver.module(paths::parent(from), specifier)
        } else {
            resolver.configured(specifier).or_else(|| resolver.in_package(specifier))
        };
        file.map(|file| import.targets_in(file)).unwrap_or_default()
    }

    fn shown(&self, node: Node, source: &str) -> Shown {
        match node.kind() {
            "export_statement" => Shown::Declaration,
            "expression_statement" => {
                let target = node.named_child(0).and_then(|assignment| field(assignment, "left", source));
                let is_exported = target.is_some_and(|name| name.contains("exports") || name.contains(".prototype."));
                if is_exported || text_of(node, source).starts_with("namespace ") {
                    Shown::Declaration
                } else {
                    Shown::Nothing
                }
            }
            "class_static_block" | "decorator" | "hash_bang_line" | "statement_block" => Shown::Nothing,
            kind if kind.ends_with("_statement") => Shown::Nothing,
            _ => Shown::Declaration,
        }
    }

    fn body(&self, node: Node, owner: Node) -> Option<Body> {
        match node.kind() {
            "class_body" | "interface_body" | "enum_body" | "object" => Some(Body::Members),
            "statement_block" if matches!(owner.kind(), "module" | "internal_module") => Some(Body::Members),
            "statement_block" => Some(Body::Code),
            "parenthesized_expression" if owner.kind() == "arrow_function" => Some(Body::Code),
            _ => None,
        }
    }
}

fn names_in(statement: Node, source: &str) -> Vec<Name> {
    let mut names = Vec::new();
    visit(statement, |node| {
        match node.kind() {
            "import_specifier" | "export_specifier" => {
                names.extend(field(node, "name", source).map(|name| Name::new(name, field(node, "alias", source))));
            }
            "import_clause" => {
                let default = children(node).into_iter().find(|part| part.kind() == "identifier");
                names.extend(default.map(|local| Name::new("default", Some(text_of(local, source)))));
            }
            "namespace_import" | "namespace_export" => {
                names.extend(node.named_child(0).map(|local| Name::new(GLOB, Some(text_of(local, source)))));
                return false;
            }
            "*" => names.push(Name::new(GLOB, None)),
            _ => {}
        }
        true
    });
    names
}

struct Resolver<'a, 'from> {
    from: &'from str,
    index: &'a Index,
}

impl<'a> Resolver<'a, '_> {
    /// A file, or a folder's entry point.
    fn module(&self, folder: &str, relative: &str) -> Option<&'a str> {
        let place = paths::join(folder, relative)?;
        let names_folder = matches!(paths::name(relative), "" | "." | "..");
        self.file(&place).filter(|_| !names_folder).or_else(|| {
            let manifest = self.index.settings(self.index.find(&place, "package.json").unwrap_or_default());
            let entries = ["source", "types", "module", "main"].into_iter().filter_map(|key| manifest[key].as_str());
            entries.chain(["index"]).find_map(|entry| self.file(&paths::join(&place, entry)?))
        })
    }

    fn file(&self, place: &str) -> Option<&'a str> {
        let is_typescript = paths::extension(self.from).contains("ts");
        let extensions = if is_typescript { TYPESCRIPT_FIRST } else { JAVASCRIPT_FIRST };
        let completed = |stem: &str| extensions.iter().find_map(|end| self.index.find("", &format!("{stem}.{end}")));
        // TypeScript names a module by the file that it compiles to.
        let compiled =
            || [".js", ".jsx", ".mjs", ".cjs"].iter().find_map(|end| place.strip_suffix(end)).and_then(completed);
        let exact = || self.index.find("", place);
        let named = if is_typescript { compiled().or_else(exact) } else { exact().or_else(compiled) };
        named.or_else(|| completed(place))
    }

    /// By the `paths` and `baseUrl` of the nearest configuration, and of those that it extends.
    fn configured(&self, specifier: &str) -> Option<&'a str> {
        let index = self.index;
        let nearest = paths::ancestors(self.from)
            .find_map(|folder| index.find(folder, "tsconfig.json").or_else(|| index.find(folder, "jsconfig.json")))?;
        let mut chain = vec![nearest];
        for position in 0..MAX_CONFIGURATIONS {
            let Some(&path) = chain.get(position) else { break };
            let settings = index.settings(path);
            let references = settings["references"].as_array().into_iter().flatten().map(|project| &project["path"]);
            let others = strings(&settings["extends"]).into_iter().rev().chain(references.filter_map(Value::as_str));
            let folder = paths::parent(path);
            chain.extend(
                others.filter_map(|other| index.find(folder, other).or(index.find(folder, &format!("{other}.json")))),
            );
        }
        let option = |name: &str| {
            let values =
                chain.iter().map(|&path| (paths::parent(path), &index.settings(path)["compilerOptions"][name]));
            values.into_iter().find(|(_, value)| !value.is_null())
        };
        let base = option("baseUrl").and_then(|(folder, url)| paths::join(folder, url.as_str()?));
        let aliased = option("paths").and_then(|(folder, patterns)| {
            mapped(patterns, specifier).iter().find_map(|place| self.module(base.as_deref().unwrap_or(folder), place))
        });
        aliased.or_else(|| self.module(&base?, specifier))
    }

    /// A package of this repository by its name, or the own package's `#alias`.
    fn in_package(&self, specifier: &str) -> Option<&'a str> {
        let index = self.index;
        if specifier.starts_with('#') {
            let manifest = index.find_above(self.from, "package.json")?;
            let places = mapped(&index.settings(manifest)["imports"], specifier);
            return places.iter().find_map(|place| self.module(paths::parent(manifest), place));
        }
        let name_end = specifier.match_indices('/').nth(usize::from(specifier.starts_with('@')));
        let (name, subpath) = specifier.split_at(name_end.map_or(specifier.len(), |(at, _)| at));
        let manifests = index.named("package.json").filter(|manifest| index.settings(manifest)["name"] == name);
        let manifest = paths::nearest(self.from, manifests)?;
        let exports = &index.settings(manifest)["exports"];
        let mut places = mapped(exports, &format!(".{subpath}"));
        if subpath.is_empty() && exports.as_object().is_none_or(|keys| !keys.keys().any(|key| key.starts_with('.'))) {
            places.extend(strings(exports).into_iter().map(str::to_owned));
        }
        // What a manifest names is usually built, and so ignored; its source is in `src`.
        places.extend([format!(".{subpath}"), format!("src{subpath}")]);
        places.iter().find_map(|place| self.module(paths::parent(manifest), place))
    }
}

/// What a table of patterns, each with at most one `*`, makes of `specifier`. The most specific pattern wins.
fn mapped(patterns: &Value, specifier: &str) -> Vec<String> {
    let matches =
        patterns.as_object().into_iter().flatten().filter_map(|(pattern, places)| match pattern.split_once('*') {
            Some((start, end)) => Some((start.len(), specifier.strip_prefix(start)?.strip_suffix(end)?, places)),
            None => (pattern == specifier).then_some((usize::MAX, "", places)),
        });
    let Some((_, starred, places)) = matches.max_by_key(|&(specificity, ..)| specificity) else { return Vec::new() };
    strings(places).into_iter().map(|place| place.replace('*', starred)).collect()
}

/// The strings in a value, through lists and conditions.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(values) => values.iter().flat_map(strings).collect(),
        Value::Object(conditions) => conditions.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
