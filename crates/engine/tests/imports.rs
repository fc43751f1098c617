//! The engine reads one way: its source files import each other in no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

/// A module's path within the crate, such as `runner::turn`.
type Module = Vec<String>;

/// Each module outside the tests, with its code before any tests of its own.
fn modules() -> BTreeMap<Module, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
    let modules = files.map(|file| {
        let path = file.strip_prefix(&source).unwrap().with_extension("");
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        (names.filter(|name| name != "mod" && name != "lib").collect::<Module>(), code)
    });
    modules.filter(|(module, _)| !module.contains(&"tests".to_owned())).collect()
}

/// The modules that `module` names in a path or declares. A path counts for the deepest module along it.
fn imports(module: &Module, modules: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let paths = modules[module].split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    let named = paths.filter_map(|path| {
        let mut path: Module = match path.split_once("::")? {
            ("crate", rest) => rest.split("::").map(str::to_owned).collect(),
            ("super", rest) => {
                module[..module.len() - 1].iter().cloned().chain(rest.split("::").map(str::to_owned)).collect()
            }
            _ => return None,
        };
        while !modules.contains_key(&path) {
            path.pop();
        }
        Some(path)
    });
    named
        .chain(modules.keys().filter(|child| child.split_last().is_some_and(|(_, parent)| parent == module)).cloned())
        .collect()
}

#[test]
fn no_module_imports_itself_through_others() {
    let modules = modules();
    let mut graph: BTreeMap<_, _> = modules.keys().map(|module| (module.clone(), imports(module, &modules))).collect();
    assert!(graph[&vec!["engine".to_owned()]].contains(&vec!["runtime".to_owned()]));
    while let Some((leaf, _)) = graph.iter().find(|(_, imports)| imports.iter().all(|other| !graph.contains_key(other)))
    {
        graph.remove(&leaf.clone());
    }
    assert!(graph.is_empty(), "these are in a cycle, or import one: {:?}", graph.keys());
}
