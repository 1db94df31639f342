//! The Rust side: constants and structures, and the exports.

use std::collections::HashMap;

use crate::table::{Function, Noted, Table, is_extension};

pub fn abi(table: &Table) -> String {
    let mut text = String::new();
    for Noted { item: handle, .. } in &table.handles {
        text += &format!("pub type {handle} = Handle;\n");
    }
    for Noted { item: constant, .. } in &table.constants {
        let (name, of, value) = (&constant.declaration.name, constant.declaration.of.trim(), &constant.value);
        let (of, value) = match of {
            "char *" => ("&CStr".to_owned(), format!("c{value}")),
            _ if table.handles.iter().any(|handle| handle.item == of) => {
                (of.into(), format!("Handle({value})"))
            }
            _ => (rust_type(of, ""), value.clone()),
        };
        text += &format!("pub const {name}: {of} = {value};\n");
    }
    for Noted { item: structure, .. } in &table.structures {
        let fields =
            structure.fields.iter().map(|field| format!("pub {}: {},", field.name, rust_type(&field.of, "")));
        let (name, fields) = (&structure.name, fields.collect::<String>());
        text += &format!("#[derive(Clone, Copy)] #[repr(C)] pub struct {name} {{ {fields} }}\n");
    }
    text
}

/// An export only adds its name to its arguments, and jumps to a body. Functions that come to the same Rust,
/// such as those for `long` and `int64_t`, share one.
pub fn exports(table: &Table) -> String {
    let (mut text, mut bodies) = (String::new(), HashMap::new());
    let functions = table.routines.iter().flat_map(|routine| routine.item.functions());
    for function in functions.filter(|function| !passes_long_double(function)) {
        let (name, arguments, call) = (function.name(), function.arguments(), call(&function));
        let element = element_type(&function);
        let declare = |name, of: &str| format!("{name}: {}, ", rust_type(of, &element));
        let parameters: String = function.parameters().map(|it| declare(it.name, &it.of)).collect();
        let result = rust_type(&function.routine.result, &element);

        let body = format!("({parameters}routine: Name) -> {result} {{ serve(routine, || crate::{call}) }}");
        let next = bodies.len();
        let number = *bodies.entry(body).or_insert_with_key(|body| {
            text += &format!("#[inline(never)] unsafe extern \"C\" fn body_{next}{body}\n");
            next
        });
        let comma = if arguments.is_empty() { "" } else { ", " };
        for prefix in [""].into_iter().chain((!is_extension(&name)).then_some("p")) {
            text += &format!(
                "#[unsafe(no_mangle)] unsafe extern \"C\" fn {prefix}{name}({parameters}) -> {result} \
                 {{ body_{number}({arguments}{comma}const {{ Name::new(c\"{name}\") }}) }}\n"
            );
        }
    }
    text
}

/// Rust has no type that is passed as C's `long double` is, so `src/long_double.rs` exports these.
fn passes_long_double(function: &Function) -> bool {
    let routine = function.routine;
    let mut types = routine.parameters.iter().map(|parameter| &parameter.of).chain([&routine.result]);
    function.element.is_some_and(|element| element.c == "long double") && types.any(|of| of.trim() == "TYPE")
}

/// What `TYPE` stands for.
fn element_type(function: &Function) -> String {
    let only_moves = function.routine.call.contains("BITS");
    let rust = function.element.map(|it| if only_moves { format!("u{}", it.bits) } else { it.rust.clone() });
    rust.unwrap_or_default()
}

fn call(function: &Function) -> String {
    let mut arguments = function.arguments();
    let mut call = function.routine.call.clone();
    if function.routine.takes_context() && !function.has_context {
        arguments.insert_str(0, "SHMEM_CTX_DEFAULT, ");
        call = call.replace("(ctx", "(SHMEM_CTX_DEFAULT");
    }
    let element = element_type(function);
    call.replace("..", &arguments)
        .replace("<TYPE", &format!("<{element}"))
        .replace("<BITS", &format!("<{element}"))
}

fn rust_type(c: &str, element: &str) -> String {
    let c = c.trim();
    if let Some(pointee) = c.strip_suffix('*') {
        let constant = pointee.strip_prefix("const ").filter(|rest| !rest.contains('*'));
        let pointee = constant.unwrap_or(pointee).trim();
        let pointee = if pointee == "void" { "c_void".to_owned() } else { rust_type(pointee, element) };
        return format!("*{} {pointee}", if constant.is_some() { "const" } else { "mut" });
    }
    let rust = match c {
        "TYPE" => element,
        "void" | "UNISONO_NORETURN void" => "()",
        "char" => "c_char",
        "int" => "c_int",
        "long" => "c_long",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "uint64_t" => "u64",
        declared_in_the_table => declared_in_the_table,
    };
    rust.to_owned()
}
