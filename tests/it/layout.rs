//! Imports run one way: down the table in `docs/architecture.md`, and never in a circle between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

type Module = Vec<String>;

/// The paths that a file names, and those that its `use` lines bind to a name.
#[derive(Default)]
struct File {
    paths: Vec<Vec<String>>,
    bound: BTreeMap<String, Vec<String>>,
}

impl File {
    fn add_use(&mut self, tree: &UseTree, mut path: Vec<String>) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(item, path.clone())),
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.bound.insert(name.unwrap_or(path.last().unwrap().clone()), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// The only inline modules are tests.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

fn read(folder: &Path, module: &[String], files: &mut BTreeMap<Module, File>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let inner = if ["mod", "main"].contains(&&*name) { module.to_vec() } else { [module, &[name]].concat() };
        if path.is_dir() {
            read(&path, &inner, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.entry(inner).or_default().visit_file(&syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap());
        }
    }
}

/// The file that defines what `path` names, seen from `at` and through any re-exports.
fn resolve(files: &BTreeMap<Module, File>, at: &[String], path: &[String]) -> Module {
    let Some((first, rest)) = path.split_first() else { return at.to_vec() };
    let child = [at, &path[..1]].concat();
    // `pub use retry::retry` binds a function under its module's name.
    let bound = files[at].bound.get(first).filter(|bound| rest.is_empty() || bound[0] != *first);
    match (first.as_str(), bound) {
        ("crate", _) => resolve(files, &[], rest),
        ("super", _) => resolve(files, &at[..at.len() - 1], rest),
        (_, Some(bound)) if bound != path => resolve(files, at, &[bound, rest].concat()),
        _ if files.contains_key(&child) => resolve(files, &child, rest),
        _ => at.to_vec(),
    }
}

fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read(&Path::new(ROOT).join("src"), &[], &mut files);
    let of = |at: &Module, file: &File| {
        file.paths.iter().map(|path| resolve(&files, at, path)).filter(|target| target != at).collect()
    };
    files.iter().map(|(at, file)| (at.clone(), of(at, file))).collect()
}

#[test]
fn imports_run_down_the_table_of_modules() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| In `src`")).skip(2);
    let rows: Vec<&str> = table.map_while(|line| line.split('|').nth(1)).collect();
    let row = |module: &Module| match module.first() {
        None => 0,
        Some(name) => 1 + rows.iter().position(|row| row.contains(&format!("`{name}`"))).expect(name),
    };
    let imports = imports();
    let pairs = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
    assert!(pairs.clone().any(|(from, to)| from == &["sidecar"] && to == &["policy", "dispatcher"]));
    let upwards: Vec<_> = pairs.filter(|(from, to)| row(to) < row(from)).collect();
    assert!(upwards.is_empty(), "{upwards:?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    // A file that imports none of those left, or that none of them imports, is in no circle.
    loop {
        let before = left.clone();
        left.retain(|file, targets| {
            targets.iter().any(|target| before.contains_key(target))
                && before.values().any(|other| other.contains(file))
        });
        if left.len() == before.len() {
            break;
        }
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}
