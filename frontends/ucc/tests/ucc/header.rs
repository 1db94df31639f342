//! Compares the library with the installed `ucc.h`, by having the C compiler check what Rust believes.

#[allow(dead_code, reason = "only the layouts are used")]
#[path = "../../src/abi.rs"]
mod abi;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use testkit::output_of;

use crate::toolchain::{FOLDER, LIBRARY, c_compiler};

/// What `abi.rs` declares is read from its text, so that nothing can be added to it unchecked.
const SOURCE: &str = include_str!("../../src/abi.rs");
const INCLUDE: &str = "#include <ucc/api/ucc.h>\n";

fn assert_in_c(name: &str, conditions: impl IntoIterator<Item = String>) {
    let assertions: String =
        conditions.into_iter().map(|condition| format!("_Static_assert({condition}, \"\");\n")).collect();
    assert!(!assertions.is_empty());
    let file = FOLDER.join(name);
    fs::write(&file, format!("{INCLUDE}{assertions}")).unwrap();
    output_of(c_compiler().arg("-fsyntax-only").arg(file));
}

/// The names that follow a prefix at the start of a line.
fn declared(prefix: &str) -> impl Iterator<Item = &'static str> {
    SOURCE.lines().filter_map(move |line| line.strip_prefix(prefix)?.split([' ', ':']).next())
}

#[test]
#[ignore = "needs ucc.h"]
fn every_constant_is_the_headers() {
    // Their values are written alike in both languages.
    let constants = SOURCE.lines().filter_map(|line| line.strip_prefix("pub const ")?.strip_suffix(';'));
    let conditions: Vec<_> = constants
        .filter_map(|constant| {
            Some(format!("UCC_{} == ({})", constant.split_once(':')?.0, constant.split_once(" = ")?.1))
        })
        .collect();
    assert_eq!(conditions.len(), declared("pub const ").count());
    assert_in_c("constants.c", conditions);
}

fn size_of_field<T, F>(_: fn(&T) -> *const F) -> usize {
    size_of::<F>()
}

/// Gives the Rust name, the number of fields and the conditions for each type. `field = name` has another
/// name in C.
macro_rules! layouts {
    ($($rust:ident = $c:literal { $($field:ident $(= $alias:ident)?)* })*) => {
        [$((stringify!($rust), [$(stringify!($field)),*].len(), vec![
            format!("sizeof({}) == {}", $c, size_of::<abi::$rust>()),
            format!("_Alignof({}) == {}", $c, align_of::<abi::$rust>()),
            $({
                let name = [$(stringify!($alias),)? stringify!($field)][0].trim_start_matches("r#");
                #[allow(unused_unsafe, reason = "only the fields of unions need it")]
                // SAFETY: it is never called.
                let size = size_of_field(|value: &abi::$rust| unsafe { &raw const value.$field });
                let offset = offset_of!(abi::$rust, $field);
                format!("offsetof({0}, {name}) == {offset} && sizeof((({0} *)0)->{name}) == {size}", $c)
            }),*
        ])),*]
    };
}

#[test]
#[ignore = "needs ucc.h"]
fn every_size_and_offset_is_the_headers() {
    let layouts = layouts! {
        LibParams = "ucc_lib_params_t" { mask thread_mode coll_types reduction_types sync_type }
        LibParams = "ucc_lib_attr_t" { mask thread_mode coll_types reduction_types sync_type }
        OobColl = "ucc_oob_coll_t" { allgather req_test req_free coll_info n_oob_eps oob_ep }
        MemMap = "ucc_mem_map_t" { address len }
        MemMapParams = "ucc_mem_map_params_t" { segments n_segments }
        ContextParams = "ucc_context_params_t" { mask r#type sync_type oob ctx_id mem_params }
        ContextAttr = "ucc_context_attr_t" { mask r#type sync_type ctx_addr ctx_addr_len global_work_buffer_size }
        EpMap = "ucc_ep_map_t" { r#type ep_num how = strided }
        EpMapStrided = "struct ucc_ep_map_strided" { start stride }
        EpMapArray = "struct ucc_ep_map_array" { map elem_size }
        EpMapCb = "struct ucc_ep_map_cb" { cb cb_ctx }
        TeamParams = "ucc_team_params_t" {
            mask flags ordering outstanding_colls ep ep_list ep_range team_size sync_type oob p2p_conn
            mem_params ep_map id
        }
        TeamAttr = "ucc_team_attr_t" { mask ordering outstanding_colls ep ep_range sync_type mem_params size eps }
        BufferInfo = "ucc_coll_buffer_info_t" { buffer count datatype mem_type }
        BufferInfoV = "ucc_coll_buffer_info_v_t" { buffer counts displacements datatype mem_type }
        Buffer = "typeof(((ucc_coll_args_t *)0)->src)" { info info_v }
        CollCallback = "ucc_coll_callback_t" { cb data }
        ActiveSet = "typeof(((ucc_coll_args_t *)0)->active_set)" { start stride size }
        CollArgs = "ucc_coll_args_t" {
            mask coll_type src dst op flags root error_type tag global_work_buffer cb timeout active_set
            src_memh dst_memh
        }
        ReduceCbParams = "ucc_reduce_cb_params_t" { mask src1 src2 dst n_vectors count stride dt cb_ctx }
        GenericDtOps = "ucc_generic_dt_ops_t" {
            mask flags contig_size start_pack start_unpack packed_size pack unpack finish reduce
        }
        GenericReduce = "typeof(((ucc_generic_dt_ops_t *)0)->reduce)" { cb cb_ctx }
        Event = "ucc_ev_t" { ev_type ev_context ev_context_size req }
        EeParams = "ucc_ee_params_t" { ee_type ee_context ee_context_size }
    };
    let checked: BTreeMap<_, _> = layouts.iter().map(|(name, fields, _)| (*name, *fields)).collect();
    assert!(declared("pub struct ").all(|name| checked.contains_key(name)));
    // These are the members of a union that has no name in C. Each has the type of a checked structure.
    let members_of_maps = declared("pub struct EpMap").filter(|suffix| !suffix.is_empty()).count();
    let fields = checked.values().sum::<usize>() + members_of_maps;
    assert_eq!(fields, declared("    pub ").count(), "a field is not listed");
    assert_in_c("layouts.c", layouts.into_iter().flat_map(|(.., conditions)| conditions));
}

#[test]
#[ignore = "needs ucc.h"]
fn the_exported_functions_are_the_headers() {
    let (file, prototypes) = (FOLDER.join("functions.c"), FOLDER.join("functions.txt"));
    fs::write(&file, INCLUDE).unwrap();
    output_of(c_compiler().args(["-fsyntax-only", "-aux-info"]).arg(&prototypes).arg(file));
    let prototypes = fs::read_to_string(prototypes).unwrap();
    let externals = prototypes.lines().filter_map(|line| line.split_once(" extern ")?.1.split_once(" ("));
    let names = externals.filter_map(|(head, _)| head.rsplit([' ', '*']).next());
    let wanted: BTreeSet<_> = names.filter(|name| name.starts_with("ucc_")).collect();
    assert!(wanted.contains("ucc_collective_init"));

    let symbols = output_of(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(&*LIBRARY));
    assert_eq!(symbols.lines().filter_map(|line| line.rsplit(' ').next()).collect::<BTreeSet<_>>(), wanted);
}
