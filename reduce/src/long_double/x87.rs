//! 80-bit extended precision, on the x87 unit.

pub const SIGN: u128 = 1 << 79;
pub const INFINITY: u128 = 0x7fff_8000_0000_0000_0000;
pub const QUIET: u128 = 1 << 62;

/// Runs instructions that load each operand from memory, and pop their result into `{result}`.
macro_rules! x87 {
    ($($instruction:literal),*; $($operand:ident),*) => {{
        let mut result = Default::default();
        // SAFETY: the pointers are to locals at least as wide as the accesses. The register stack is
        // declared as clobbered, so it is empty before, and is left empty.
        unsafe {
            std::arch::asm!(
                $($instruction,)*
                $($operand = in(reg) &raw const $operand,)*
                result = in(reg) &raw mut result,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        result
    }};
}

pub fn add(a: u128, b: u128) -> u128 {
    x87!("fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", "faddp", "fstp tbyte ptr [{result}]"; a, b)
}

pub fn multiply(a: u128, b: u128) -> u128 {
    x87!("fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", "fmulp", "fstp tbyte ptr [{result}]"; a, b)
}

pub fn divide(a: u128, b: u128) -> u128 {
    x87!("fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", "fdivp", "fstp tbyte ptr [{result}]"; a, b)
}

pub fn from_f64(value: f64) -> u128 {
    x87!("fld qword ptr [{value}]", "fstp tbyte ptr [{result}]"; value)
}

pub fn to_f64(value: u128) -> f64 {
    x87!("fld tbyte ptr [{value}]", "fstp qword ptr [{result}]"; value)
}
