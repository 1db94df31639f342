//! The predefined operations, on one pair of values.

use std::{cmp::Ordering, marker::PhantomData};

use unisono_core::Located;

use crate::number::{Float, Integer, Ordered, Ring};

pub trait Operation<V> {
    /// Whether [`Operation::finish`] changes nothing, so that a lone input can be copied.
    const COPIES_LONE_INPUT: bool = true;

    fn combine(left: V, right: V) -> V;

    /// Turns the fold of all inputs into the result.
    #[inline(always)]
    fn finish(folded: V, _divisor: u32) -> V {
        folded
    }
}

macro_rules! operations {
    ($($name:ident for $bound:ident: |$left:ident, $right:ident| $result:expr;)*) => {$(
        pub struct $name;

        impl<V: $bound> Operation<V> for $name {
            #[inline(always)]
            fn combine($left: V, $right: V) -> V {
                $result
            }
        }
    )*};
}

operations! {
    Sum for Ring: |left, right| left.plus(right);
    Prod for Ring: |left, right| left.times(right);
    Min for Ordered: |left, right| left.least(right);
    Max for Ordered: |left, right| left.greatest(right);
    And for Integer: |left, right| left & right;
    Or for Integer: |left, right| left | right;
    Xor for Integer: |left, right| left ^ right;
}

/// A bitwise operation on whether each operand is non-zero.
pub struct Logical<Bitwise>(PhantomData<Bitwise>);

impl<V: Integer, Bitwise: Operation<V>> Operation<V> for Logical<Bitwise> {
    #[inline(always)]
    fn combine(left: V, right: V) -> V {
        let zero = V::from(false);
        Bitwise::combine(V::from(left != zero), V::from(right != zero))
    }
}

pub struct Avg;

impl<V: Float> Operation<V> for Avg {
    const COPIES_LONE_INPUT: bool = false;

    #[inline(always)]
    fn combine(left: V, right: V) -> V {
        left.plus(right)
    }

    #[inline(always)]
    fn finish(sum: V, divisor: u32) -> V {
        sum.over(divisor)
    }
}

pub struct Locate<const GREATEST: bool>;
pub type MinLoc = Locate<false>;
pub type MaxLoc = Locate<true>;

impl<V: Ordered, const GREATEST: bool> Operation<Located<V>> for Locate<GREATEST> {
    #[inline(always)]
    fn combine(left: Located<V>, right: Located<V>) -> Located<V> {
        let (a, b) = (left.value, right.value);
        let (value, order) =
            if GREATEST { (a.greatest(b), b.partial_cmp(&a)) } else { (a.least(b), a.partial_cmp(&b)) };
        let index = match order.unwrap_or_else(|| b.is_nan().cmp(&a.is_nan())) {
            Ordering::Less => left.index,
            Ordering::Equal => left.index.min(right.index),
            Ordering::Greater => right.index,
        };
        Located { value, index }
    }
}
