//! Checks a parsed selector, and inserts the calls that count its work. The interpreter can count
//! only the turns of loops, while a few `+` can fill the memory.
//!
//! A loop is charged for all its turns before the first. A variable is charged by its size whenever
//! it is read, and so is the result of a function or of `+`.

use std::mem;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators,
};

use super::{functions, work};

/// How deep the syntax tree may be. Each link of a chain such as `a + b + c` is a level.
pub const DEPTH_MAX: u16 = 250;

/// The variable in which macros build their results. The interpreter extends it in place only if it
/// finds the macro's step unchanged.
const ACCUMULATOR: &str = "@result";

#[derive(Debug)]
pub struct Size {
    /// Of the rewritten tree.
    pub depth: usize,
    /// Of one pass over the tree, without the bodies of its loops.
    pub work: u64,
}

impl Size {
    fn include(&mut self, child: Self) {
        self.depth = self.depth.max(child.depth + 1);
        self.work += child.work;
    }
}

pub fn meter(tree: &mut IdedExpr) -> Result<Size, String> {
    visit(tree, 0)
}

pub fn too_deep() -> String {
    format!("the expression is more than {DEPTH_MAX} operations deep")
}

fn visit(node: &mut IdedExpr, level: u16) -> Result<Size, String> {
    if level > DEPTH_MAX {
        return Err(too_deep());
    }
    defer_alternative(node);
    let visit = |child: &mut IdedExpr| visit(child, level + 1);
    let mut size = Size { depth: 1, work: 1 };
    let mut is_charged = false;
    match &mut node.expr {
        Expr::Literal(literal) => {
            size.work = work::of_value(literal.to_val().as_ref()).map_err(|it| it.to_string())?;
        }
        Expr::Ident(name) => {
            size.work += work::of_bytes(name.len());
            is_charged = name != ACCUMULATOR;
        }
        Expr::Select(select) => {
            size.work += work::of_bytes(select.field.len());
            size.include(visit(&mut select.operand)?);
        }
        Expr::List(list) => {
            // The interpreter searches the optional indices for each element.
            size.work += work::of_bytes(list.elements.len() * list.optional_indices.len());
            for element in &mut list.elements {
                size.include(visit(element)?);
            }
        }
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    size.include(visit(&mut entry.key)?);
                    size.include(visit(&mut entry.value)?);
                }
            }
        }
        Expr::Call(call) => {
            let accumulates = call.args.first().and_then(name_of) == Some(ACCUMULATOR);
            is_charged = call.func_name == operators::ADD && !accumulates;
            match call.func_name.as_str() {
                _ if accumulates => {}
                operators::EQUALS => call.func_name = functions::EQUALS.to_owned(),
                operators::NOT_EQUALS => call.func_name = functions::NOT_EQUALS.to_owned(),
                name if is_operator(name) => {}
                _ => redirect(call)?,
            }
            for argument in &mut call.args {
                size.include(visit(argument)?);
            }
        }
        Expr::Comprehension(it) => {
            let names = it.iter_var.len() + it.iter_var2.as_ref().map_or(0, String::len);
            let mut turn = Size { depth: 1, work: 1 + work::of_bytes(names) };
            turn.include(visit(&mut it.loop_cond)?);
            turn.include(visit(&mut it.loop_step)?);
            let mut range = visit(&mut it.iter_range)?;
            range.depth += 1;
            let turn_work = literal(LiteralValue::Int((turn.work as i64).into()));
            it.iter_range = call(functions::LOOP, vec![mem::take(&mut it.iter_range), turn_work]);
            size = Size { depth: turn.depth, work: 1 + work::of_bytes(it.accu_var.len()) };
            size.include(range);
            size.include(visit(&mut it.accu_init)?);
            size.include(visit(&mut it.result)?);
            // The interpreter takes several frames of the stack for a loop.
            size.depth += 1;
        }
        Expr::Struct(it) => return Err(format!("the type {} is not implemented", it.type_name)),
        Expr::Unspecified => return Err("the expression is incomplete".to_owned()),
    }
    if is_charged {
        *node = call(functions::CHARGE, vec![mem::take(node)]);
        size.depth += 1;
    }
    Ok(size)
}

fn is_operator(name: &str) -> bool {
    let is_symbol = |it: char| !it.is_ascii_alphanumeric() && !"_.@".contains(it);
    [operators::IN, operators::NOT_STRICTLY_FALSE].contains(&name) || name.contains(is_symbol)
}

/// Turns `a.f(b)` into `@method(a, b, "f")`, and `f(a)` into `@function(a, "f")`.
fn redirect(call: &mut CallExpr) -> Result<(), String> {
    let mut name = mem::take(&mut call.func_name);
    let mut dispatcher = functions::FUNCTION;
    if let Some(target) = call.target.take() {
        match name_of(&target).map(|namespace| format!("{namespace}.{name}")) {
            Some(qualified) if functions::exists(&qualified) => name = qualified,
            _ => {
                dispatcher = functions::METHOD;
                call.args.insert(0, *target);
            }
        }
    }
    if !functions::exists(&name) {
        return Err(format!("the function {name} is not implemented"));
    }
    if call.args.len() > functions::ARGUMENTS_MAX {
        return Err(format!("the function {name} has too many arguments"));
    }
    call.args.push(literal(LiteralValue::String(name.into())));
    call.func_name = dispatcher.to_owned();
    Ok(())
}

/// Kubernetes evaluates the `b` of `a.or(b)` and `a.orValue(b)` only if `a` is empty. The
/// interpreter would evaluate it always, and fail with it.
fn defer_alternative(node: &mut IdedExpr) {
    const OPTIONAL: &str = "@optional";
    let Expr::Call(CallExpr { func_name, target: Some(target), args }) = &mut node.expr else {
        return;
    };
    let optional = || expression(Expr::Ident(OPTIONAL.to_owned()));
    let method = |name: &str| {
        let target = Some(Box::new(optional()));
        expression(Expr::Call(CallExpr { func_name: name.to_owned(), target, args: Vec::new() }))
    };
    let present = match (func_name.as_str(), args.len()) {
        ("or", 1) => optional(),
        ("orValue", 1) => method("value"),
        _ => return,
    };
    // A loop of no turns binds a variable, as in `cel.bind`.
    node.expr = Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: expression(Expr::List(ListExpr::default())),
        iter_var: String::new(),
        iter_var2: None,
        accu_var: OPTIONAL.to_owned(),
        accu_init: mem::take(target),
        loop_cond: literal(LiteralValue::Boolean(false.into())),
        loop_step: optional(),
        result: call(operators::CONDITIONAL, vec![method("hasValue"), present, args.remove(0)]),
    }));
}

fn name_of(node: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &node.expr { Some(name) } else { None }
}

fn call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    expression(Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args }))
}

fn literal(value: LiteralValue) -> IdedExpr {
    expression(Expr::Literal(value))
}

fn expression(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
