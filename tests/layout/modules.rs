//! A crate's modules as `syn` reads them: what each declares, imports and names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The segments of a path. A module's own path starts below `crate`, so the root's is empty.
pub type Segments = Vec<String>;

#[derive(Debug, Default)]
pub struct Module {
    /// The items that it declares, other than modules.
    pub items: BTreeSet<String>,
    /// The path of each `use`, by the name that it brings in.
    pub imports: BTreeMap<String, Segments>,
    /// What comes before each `::*`.
    pub globs: Vec<Segments>,
    /// Every path in its code, as written.
    pub paths: BTreeSet<Segments>,
}

/// Reads the files under `src`. Code under `#[cfg(test)]` is left out, since a test of one part
/// may well set up others.
pub fn read(src: &Path) -> BTreeMap<Segments, Module> {
    let mut reader = Reader::default();
    // Files are listed, and not reached from `lib.rs`, since a macro may declare a module.
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(src.to_str().unwrap()));
    for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let relative = file.strip_prefix(src).unwrap().with_extension("");
        reader.current = relative.iter().map(|name| name.to_str().unwrap().into()).collect();
        if reader.current == ["lib"] || relative.ends_with("mod") {
            reader.current.pop();
        }
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap());
        reader.module();
        reader.visit_file(&syntax.unwrap_or_else(|error| panic!("{}: {error}", file.display())));
    }
    let Reader { mut modules, test_modules, .. } = reader;
    modules.retain(|path, _| !test_modules.iter().any(|test| path.starts_with(test)));
    modules
}

#[derive(Default)]
struct Reader {
    modules: BTreeMap<Segments, Module>,
    test_modules: Vec<Segments>,
    current: Segments,
}

impl Reader {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, rename) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.read_use(path, &next.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use(path.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.module().paths.insert(path.clone());
                return self.module().globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(renamed) => (&renamed.ident, Some(renamed.rename.to_string())),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        let name = rename.or_else(|| path.last().cloned()).unwrap();
        self.module().paths.insert(path.clone());
        self.module().imports.insert(name, path);
    }

    /// `syn` leaves the arguments of macros and attributes unparsed, so any words that `::` joins
    /// there are taken as a path.
    fn read_tokens(&mut self, tokens: &TokenStream) {
        let (mut paths, mut colons) = (Vec::<Segments>::new(), 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Ident(word) => match paths.last_mut() {
                    Some(path) if colons == 2 => path.push(word.to_string()),
                    _ => paths.push(vec![word.to_string()]),
                },
                TokenTree::Group(group) => self.read_tokens(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        self.module().paths.extend(paths);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_for_tests(attributes) {
            self.module().items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.current.push(module.ident.to_string());
        if is_for_tests(&module.attrs) {
            self.test_modules.push(self.current.clone());
        }
        visit::visit_item_mod(self, module);
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.read_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.module().paths.insert(segments.collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.read_tokens(&call.tokens);
        visit::visit_macro(self, call);
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.read_tokens(&list.tokens);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
