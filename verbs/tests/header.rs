//! Compares `sys` with the installed `verbs.h` and `rdma_cma.h`.
//!
//! The text of `sys.rs` is translated into C, which lays out structures as `repr(C)` does, and the compiler
//! compares the two. So nothing can be added to it unchecked.

use std::fmt::Write;
use std::process::Command;

const SOURCE: &str = include_str!("../src/sys.rs");
const LIBRARY: &str = include_str!("../src/library.rs");

/// Our type, in C.
fn translate(rust: &str) -> String {
    if let Some((element, count)) = rust.strip_prefix('[').and_then(|array| array.split_once("; ")) {
        return format!("typeof({}[{count})", translate(element));
    }
    match rust {
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &rust[1..]),
        "c_int" | "c_char" => rust[2..].into(),
        "usize" => "size_t".into(),
        _ if ["*mut ", "unsafe extern ", "Post<", "PollCq"].iter().any(|start| rust.starts_with(start)) => {
            "void *".into()
        }
        _ => rust.into(),
    }
}

/// The header's type for one of our structures.
fn original(name: &str) -> String {
    let member = |path: &str| format!("typeof(((struct ibv_send_wr *)0)->{path})");
    match name {
        "Target" => member("wr"),
        "Rdma" | "Atomic" | "Ud" => member(&format!("wr.{}", name.to_lowercase())),
        _ => name
            .chars()
            .fold("struct ibv".into(), |text, letter| match letter.is_uppercase() {
                true => format!("{text}_{}", letter.to_lowercase()),
                false => format!("{text}{letter}"),
            })
            .replace("ibv_rdma_", "rdma_"),
    }
}

/// The C program for a text like that of `sys.rs`.
fn program(source: &str) -> Result<String, std::fmt::Error> {
    let (mut types, mut conditions) = (String::new(), Vec::new());
    let (mut open, mut is_head, mut attribute) = (None, false, "");
    for line in source.lines().map(str::trim) {
        let words: Vec<_> = line.split([' ', ':']).collect();
        match (open, &words[..]) {
            (None, ["///", "A", "head.", ..]) => is_head = true,
            (None, ["#[repr(align(8))]"]) => attribute = "__attribute__((aligned(8)))",
            (None, ["pub", "const", name, ..]) => {
                let value = line.split_once(" = ").unwrap().1.trim_end_matches(';');
                conditions.push(format!("IBV_{name} == ({value})").replace("IBV_RDMA_", "RDMA_"));
            }
            (None, ["pub", kind @ ("struct" | "union"), name, "{"]) => {
                writeln!(types, "typedef {kind} {attribute} {{")?;
                open = Some(*name);
            }
            (Some(name), ["}"]) => {
                writeln!(types, "}} {name};")?;
                let (relation, theirs) = (if is_head { "<=" } else { "==" }, original(name));
                conditions.push(format!("sizeof({name}) {relation} sizeof({theirs})"));
                conditions.push(format!("_Alignof({name}) == _Alignof({theirs})"));
                (open, is_head, attribute) = (None, false, "");
            }
            (Some(name), _) => {
                let (field, rust) =
                    line.trim_start_matches("pub ").trim_end_matches(',').split_once(": ").unwrap();
                writeln!(types, "{} {field};", translate(rust))?;
                if line.starts_with("pub ") {
                    conditions.push(format!("SAME({name}, {}, {field})", original(name)));
                }
            }
            (None, _) => {}
        }
    }
    assert!(conditions.len() > source.matches("pub ").count(), "part of the text was not understood");
    let mut program = format!(
        "#include <stddef.h>\n#include <rdma/rdma_cma.h>\n#define SAME(a, b, field) \
         offsetof(a, field) == offsetof(b, field) && sizeof(((a *)0)->field) == sizeof(((b *)0)->field)\n{types}"
    );
    conditions
        .iter()
        .try_for_each(|condition| writeln!(program, "_Static_assert({condition}, {condition:?});"))?;
    Ok(program)
}

/// The C program that compares our type of `ibv_reg_dmabuf_mr` with the header's.
fn dma_buf_program() -> String {
    let declaration = LIBRARY.lines().find(|line| line.starts_with("type RegDmabufMr")).unwrap();
    let (parameters, result) = declaration.split_once('(').unwrap().1.split_once(") -> ").unwrap();
    let in_c =
        |rust: &str| rust.strip_prefix("*mut ").map_or_else(|| translate(rust), |name| original(name) + " *");
    let parameters: Vec<_> = parameters.split(", ").map(in_c).collect();
    let ours = format!("{} ({})", in_c(result.trim_end_matches(';')), parameters.join(", "));
    format!(
        "#include <infiniband/verbs.h>\n\
         _Static_assert(__builtin_types_compatible_p(typeof(ibv_reg_dmabuf_mr), {ours}), {ours:?});"
    )
}

/// What the compiler has against it.
fn complaints(name: &str, program: &str) -> Option<String> {
    let file = format!("{}/verbs-{name}.c", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&file, program).unwrap();
    let output = Command::new("cc").args(["-fsyntax-only", &file]).output().expect("cc is installed");
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
#[ignore = "needs infiniband/verbs.h, rdma/rdma_cma.h and cc"]
fn every_size_offset_and_constant_is_the_headers() {
    if let Some(complaints) = complaints("header", &program(SOURCE).unwrap()) {
        panic!("{complaints}");
    }
    let spoilt = SOURCE.replace("[usize; 7]", "[usize; 6]").replace("QPT_UD: u32 = 4", "QPT_UD: u32 = 3");
    let complaints = complaints("spoilt", &program(&spoilt).unwrap()).unwrap();
    assert!(complaints.contains("post_srq_recv") && complaints.contains("IBV_QPT_UD"), "{complaints}");
}

#[test]
#[ignore = "needs infiniband/verbs.h and cc"]
fn a_dma_buf_is_registered_with_the_headers_signature() {
    assert_eq!(complaints("dma-buf", &dma_buf_program()), None);
}
