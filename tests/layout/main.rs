//! Imports point one way: no modules of these scopes import each other in a circle.
//!
//! To cut a circle, move what both sides need into a module below both of them.

mod circles;
mod modules;

use std::fs;
use std::path::Path;

fn assert_no_circle(src: &str, parent: &[&str]) {
    let circles = circles::find(&Path::new(env!("CARGO_MANIFEST_DIR")).join(src), parent);
    let describe = |circle: &circles::Circle| {
        let members = circle.members.join(", ");
        format!("{members} import each other:\n  {}\n", circle.imports.join("\n  "))
    };
    assert!(circles.is_empty(), "{}", circles.iter().map(describe).collect::<String>());
}

#[test]
fn the_top_level_modules_of_the_program_form_no_circle() {
    assert_no_circle("src", &[]);
}

#[test]
fn the_parts_of_the_server_form_no_circle() {
    assert_no_circle("src", &["server"]);
}

#[test]
fn the_parts_of_the_kubernetes_adapter_form_no_circle() {
    assert_no_circle("src", &["kubernetes"]);
}

#[test]
fn the_top_level_modules_of_the_scheduler_form_no_circle() {
    assert_no_circle("actors/src", &[]);
}

#[test]
fn the_parts_of_the_partition_form_no_circle() {
    assert_no_circle("actors/src", &["partition"]);
}

/// The members of each circle in a crate where `top::a` imports `top::b`, which imports `top::c`.
/// `code` is the file `top/c/inner.rs`.
fn circles_with(code: &str) -> Vec<Vec<String>> {
    let src = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod top; pub use top::Renamed;"),
        ("top/mod.rs", "mod a; mod b; mod c; pub use self::a::{A as Renamed, make};"),
        ("top/a.rs", "use super::b::B; pub struct A(B); pub fn make() {}"),
        ("top/b.rs", "pub struct B(crate::top::c::C);"),
        ("top/c/mod.rs", "mod inner; #[cfg(test)] mod tests; pub struct C;"),
        ("top/c/tests.rs", "use crate::top::a::A;"),
        ("top/c/inner.rs", code),
    ] {
        let path = src.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    circles::find(src.path(), &["top"]).into_iter().map(|circle| circle.members).collect()
}

#[test]
fn a_circle_is_found_however_its_last_import_is_written() {
    for code in [
        "use crate::top::a::A;",
        "use crate::top::{c::C, a::{self}};",
        "use super::super::a::*;",
        "fn f() { use crate::top::a::A; }",
        "fn f() { super::super::a::make() }",
        "fn f(_: Vec<crate::top::a::A>) {}",
        "fn f() { println!(\"{:?}\", (crate::top::a::make(),)) }",
        "mod nested { use super::super::super::a::A; }",
        "use crate::Renamed;",
        "use crate::top; fn f() { top::a::make() }",
        "use crate::top::*; fn f() { make() }",
    ] {
        assert_eq!(circles_with(code), [["a", "b", "c"]], "{code}");
    }
    assert_eq!(circles_with("use crate::top::b::B;"), [["b", "c"]]);
}

#[test]
fn tests_comments_and_namesakes_make_no_circle() {
    for code in [
        "use super::C;",
        "#[cfg(test)] mod tests { use crate::top::a::A; }",
        "#[cfg(test)] use crate::top::a::A;",
        "/// See [`crate::top::a::A`].\nconst TEXT: &str = \"crate::top::a::A\";",
        "use other_crate::a::A;",
        "use crate::top::*; fn f(a: u8) -> u8 { a }",
    ] {
        assert!(circles_with(code).is_empty(), "{code}");
    }
}
