//! The constants and types of the headers, made from the table.

#![allow(dead_code, non_camel_case_types, reason = "C's names, of which some only C uses")]

use std::ffi::*;

use crate::handles::Handle;

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
