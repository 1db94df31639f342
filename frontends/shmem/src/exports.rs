//! The exported functions, made from the table. The calls there may use the names that are imported here.

#![allow(warnings, reason = "generated")]

use std::ffi::*;

use unisono::{Complex, LongDouble, Op};

use crate::abi::*;
use crate::boundary::{Name, serve};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
