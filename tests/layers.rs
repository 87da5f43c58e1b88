//! The modules of each crate import one another in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

#[test]
fn no_crate_has_modules_that_import_each_other() {
    let crates = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    for source in crates.map(|entry| entry.unwrap().path().join("src")) {
        assert_eq!(modules_in_circles(&source), [""; 0], "in {}", source.display());
    }
}

#[test]
fn a_circle_is_found_through_a_reexport_and_a_nested_module() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("b")).unwrap();
    for (name, text) in [
        ("lib.rs", "pub use a::{A, Other};"),
        ("a.rs", "use crate::{b::B, c};"),
        ("b/inner.rs", "fn f() -> super::super::A {}"),
        ("c.rs", "#[cfg(test)] mod tests { use crate::a; }"),
        ("d.rs", "use crate::a;"),
    ] {
        fs::write(source.path().join(name), text).unwrap();
    }
    assert_eq!(modules_in_circles(source.path()), ["a", "b"]);
}

fn modules_in_circles(source: &Path) -> Vec<String> {
    let mut paths_by_module = BTreeMap::new();
    read_folder(source, &[], &mut paths_by_module);
    let root_paths = Vec::from_iter(["lib", "main"].iter().filter_map(|root| paths_by_module.remove(*root)).flatten());
    let module_of = |name: &String| {
        let reexport = root_paths.iter().find(|path| path.last() == Some(name) && !paths_by_module.contains_key(name));
        reexport.map_or(name, |path| &path[0]).clone()
    };
    let mut imports = BTreeMap::new();
    for (module, paths) in &paths_by_module {
        let names = paths.iter().filter(|path| path[0] == "crate").filter_map(|path| path.get(1));
        imports.insert(module.clone(), BTreeSet::from_iter(names.map(module_of).filter(|other| other != module)));
    }
    // A module that imports nothing, or that nothing imports, is in no circle.
    loop {
        let before = imports.clone();
        imports.retain(|module, imported| {
            imported.iter().any(|other| before.contains_key(other)) && before.values().any(|set| set.contains(module))
        });
        if imports == before {
            return imports.into_keys().collect();
        }
    }
}

/// Files each path that the folder's code names under its top-level module.
fn read_folder(folder: &Path, parents: &[String], paths_by_module: &mut BTreeMap<String, Vec<Vec<String>>>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = if name == "mod" { parents.to_vec() } else { [parents, std::slice::from_ref(&name)].concat() };
        if path.is_dir() {
            read_folder(&path, &module, paths_by_module);
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            let mut paths = Paths { depth: module.len(), found: Vec::new() };
            paths.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
            paths_by_module.entry(module[0].clone()).or_default().extend(paths.found);
        }
    }
}

/// The paths in a file, outside its tests. Those that climb to the crate's root begin with `crate`.
struct Paths {
    depth: usize,
    found: Vec<Vec<String>>,
}

impl Paths {
    fn add(&mut self, mut path: Vec<String>) {
        if path.iter().take_while(|segment| *segment == "super").count() == self.depth {
            path.splice(..self.depth, ["crate".to_owned()]);
        }
        self.found.push(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            self.depth += 1;
            visit::visit_item_mod(self, item);
            self.depth -= 1;
        }
    }
}
