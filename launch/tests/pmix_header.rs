//! Compares our declarations with the installed `pmix.h`, through a C program that prints what differs.

#[allow(dead_code, reason = "only the layouts and constants are used")]
#[path = "../src/pmix/abi.rs"]
mod abi;

use std::fs;
use std::mem::offset_of;
use std::process::Command;

const SOURCE: &str = include_str!("../src/pmix/abi.rs");

macro_rules! numbers {
    ($($name:ident)*) => { [$(format!("(PMIX_{}) == {}LL", stringify!($name), abi::$name)),*] };
}

macro_rules! strings {
    ($($name:ident)*) => { [$(format!("!strcmp(PMIX_{}, {:?})", stringify!($name), abi::$name)),*] };
}

macro_rules! layouts {
    ($($rust:ident = $c:literal { $($field:ident: $type:ty),* })*) => {
        [$(
            format!("sizeof({0}) == {1} && _Alignof({0}) == {2}", $c, size_of::<abi::$rust>(), align_of::<abi::$rust>()),
            $({
                #[allow(unused_unsafe, reason = "only the fields of unions need it")]
                // SAFETY: it is never called, and only shows that the field has this type.
                let _: fn(&abi::$rust) -> *const $type = |value| unsafe { &raw const value.$field };
                let (name, offset) = (stringify!($field).replace("r#", ""), offset_of!(abi::$rust, $field));
                format!("offsetof({0}, {name}) == {offset} && sizeof(({0}){{0}}.{name}) == {1}", $c, size_of::<$type>())
            },)*
        )*]
    };
}

/// The C spelling of the function types in `abi.rs`.
const FUNCTIONS: [(&str, &str); 8] = [
    ("&PMIx_Init", "int (*)(pmix_proc_t *, pmix_info_t *, size_t)"),
    ("&PMIx_Finalize", "int (*)(const pmix_info_t *, size_t)"),
    ("&PMIx_Put", "int (*)(uint8_t, const char *, pmix_value_t *)"),
    ("&PMIx_Commit", "int (*)(void)"),
    ("pmix_op_cbfunc_t", "void (*)(int, void *)"),
    (
        "&PMIx_Fence_nb",
        "int (*)(const pmix_proc_t *, size_t, const pmix_info_t *, size_t, pmix_op_cbfunc_t, void *)",
    ),
    ("&PMIx_Get", "int (*)(const pmix_proc_t *, const char *, const pmix_info_t *, size_t, pmix_value_t **)"),
    ("&PMIx_Error_string", "const char *(*)(int)"),
];

#[test]
#[ignore = "needs pmix.h"]
fn every_declaration_is_the_headers() {
    let numbers = numbers!(SUCCESS OPERATION_SUCCEEDED MAX_NSLEN MAX_KEYLEN RANK_WILDCARD GLOBAL BOOL UINT32 BYTE_OBJECT);
    let strings = strings!(JOB_SIZE COLLECT_DATA);
    let layouts = layouts! {
        Proc = "pmix_proc_t" { nspace: [u8; abi::MAX_NSLEN + 1], rank: u32 }
        ByteObject = "pmix_byte_object_t" { bytes: *mut u8, size: usize }
        Data = "typeof((pmix_value_t){0}.data)" { flag: bool, uint32: u32, bo: abi::ByteObject, envar: [usize; 3] }
        Value = "pmix_value_t" { r#type: u16, data: abi::Data }
        Info = "pmix_info_t" { key: [u8; abi::MAX_KEYLEN + 1], flags: u32, value: abi::Value }
    };
    let functions =
        FUNCTIONS.map(|(name, ours)| format!("__builtin_types_compatible_p(typeof({name}), {ours})"));
    let conditions = [&numbers[..], &strings, &layouts, &functions].concat();
    let declared = SOURCE.lines().filter(|line| line.trim_start().starts_with("pub ")).count();
    assert_eq!(conditions.len(), declared, "a declaration is not listed");

    let checks: String =
        conditions.iter().map(|check| format!("if (!({check})) puts({check:?});\n")).collect();
    let folder = env!("CARGO_TARGET_TMPDIR");
    let program = format!(
        "#include <pmix.h>\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{checks}}}\n"
    );
    fs::write(format!("{folder}/pmix_header.c"), program).unwrap();
    let script = "cc $(pkg-config --cflags pmix) pmix_header.c -o pmix_header && ./pmix_header";
    let output = Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
}
