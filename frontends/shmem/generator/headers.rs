//! The C side: what fills the marks in `include/*.in`.

use crate::table::{Function, Noted, Routine, Table, is_extension};

/// Marks, and what replaces each.
type Parts = Vec<(&'static str, String)>;

pub fn all(table: &Table) -> [(&'static str, Parts); 3] {
    let standard = routines(table, false).flat_map(|routine| routine.item.functions());
    let shifted = standard.map(|function| prototype(&function, &format!("p{}", function.name())) + ";\n");
    [
        ("shmem.h", parts(table, false)),
        ("shmemx.h", parts(table, true)),
        ("pshmem.h", vec![("@PROTOTYPES@", shifted.collect())]),
    ]
}

fn routines(table: &Table, extensions: bool) -> impl Iterator<Item = &Noted<Routine>> {
    table.routines.iter().filter(move |routine| is_extension(&routine.item.name) == extensions)
}

fn parts(table: &Table, extensions: bool) -> Parts {
    let prototypes = routines(table, extensions).map(|Noted { comment, item }| {
        let lines = item.functions().map(|function| prototype(&function, &function.name()) + ";\n");
        paragraph(comment) + &lines.collect::<String>()
    });
    let generic = || routines(table, extensions).map(|routine| &routine.item).filter(|it| it.is_generic);
    vec![
        ("@DEFINITIONS@", definitions(table, extensions)),
        ("@PROTOTYPES@", prototypes.collect()),
        ("@MACROS@", generic().map(selection).collect()),
        ("@OVERLOADS@", generic().map(|routine| overloads(table, routine)).collect()),
    ]
}

fn paragraph(comment: &str) -> String {
    if comment.is_empty() { String::new() } else { format!("\n{comment}") }
}

fn definitions(table: &Table, extensions: bool) -> String {
    let handles = table.handles.iter().map(|Noted { comment, item: name }| {
        (name, comment, format!("typedef struct unisono_{} *{name};", name.trim_end_matches("_t")))
    });
    let constants = table.constants.iter().map(|Noted { comment, item }| {
        let (name, of, value) = (&item.declaration.name, item.declaration.of.trim(), &item.value);
        let value = match of {
            "int" | "char *" => value.clone(),
            "long" => format!("{value}L"),
            _ => format!("(({of}){value})"),
        };
        (name, comment, format!("#define {name} {value}"))
    });
    let structures = table.structures.iter().map(|Noted { comment, item }| {
        let fields: String = item.fields.iter().map(|it| format!("    {}{};\n", it.of, it.name)).collect();
        (&item.name, comment, format!("typedef struct {{\n{fields}}} {};", item.name))
    });
    let wanted = handles.chain(constants).chain(structures).filter(|it| is_extension(it.0) == extensions);
    wanted.map(|(_, comment, text)| format!("{}{text}\n", paragraph(comment))).collect()
}

fn prototype(function: &Function, name: &str) -> String {
    let parameters = function.parameters().map(|parameter| parameter.of + &parameter.name);
    let parameters: Vec<_> = parameters.chain(function.routine.is_variadic.then(|| "...".into())).collect();
    let parameters = if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") };
    let text = format!("{}{name}({parameters})", function.routine.result);
    text.replace("TYPE", function.element.map_or("", |element| &element.c))
}

/// The C11 macro. It selects by what the first typed pointer points to, so qualifiers do not matter.
fn selection(routine: &Routine) -> String {
    let select = |pointer: &str, has_context| {
        let choices = routine.choices().filter(|(function, _)| function.has_context == has_context);
        let arms =
            choices.map(|(function, element)| format!(", \\\n        {}: {}", element.c, function.name()));
        format!("_Generic(*{pointer}(__VA_ARGS__, 0){})", arms.collect::<String>())
    };
    let function = if routine.takes_context() {
        let [with, without] = [true, false].map(|has_context| select("UNISONO_AFTER_CTX", has_context));
        format!(
            "_Generic(UNISONO_FIRST(__VA_ARGS__, 0), \\\n    shmem_ctx_t: {with}, \\\n    default: {without})"
        )
    } else {
        select(
            if routine.parameters[0].of.contains("TYPE") { "UNISONO_FIRST" } else { "UNISONO_SECOND" },
            false,
        )
    };
    format!("#define {}(...) {function}(__VA_ARGS__)\n\n", routine.generic_name())
}

/// The same for C++, but for a variant that is a C function of that name already.
fn overloads(table: &Table, routine: &Routine) -> String {
    let name = routine.generic_name();
    let namesakes = table.routines.iter().filter(|other| other.item.name == name);
    let taken: Vec<_> =
        namesakes.flat_map(|it| it.item.functions()).map(|it| prototype(&it, &name)).collect();
    let overloads = routine.choices().filter_map(|(function, _)| {
        let (head, callee, arguments) = (prototype(&function, &name), function.name(), function.arguments());
        (!taken.contains(&head)).then(|| format!("inline {head} {{ return {callee}({arguments}); }}\n"))
    });
    overloads.collect()
}
