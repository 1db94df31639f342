//! The exported functions, made from the table. The calls there may use the names that are imported here.

#![allow(warnings, reason = "generated")]

use std::ffi::*;

use unisono::raw::Completion::*;
use unisono::raw::Update::*;
use unisono::{Complex, Kind, LongDouble, Op};

use crate::abi::*;
use crate::atomics::bits;
use crate::boundary::{Name, serve};
use crate::collectives::Arrays;
use crate::strided::Strides;
use crate::teams::{active_set, for_barriers, for_collectives};
use crate::waiting::Operand::*;
use crate::waiting::Patience::*;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
