//! What the selector knows of the offloads.

use std::ops::{Index, IndexMut};

use unisono_algorithms::Algorithm;
use unisono_core::{Offload, Op, Query, Scalar, Tender, text};

use crate::profile::Rule;

/// What each offload can do, or why it cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenders([Result<Tender, String>; Offload::ALL.len()]);

impl Tenders {
    /// From the answer for each.
    pub fn new(mut answer: impl FnMut(Offload) -> Result<Tender, String>) -> Self {
        Self(std::array::from_fn(|index| answer(Offload::ALL[index])))
    }

    /// None can be used, for that reason.
    pub fn none(reason: &str) -> Self {
        Self::new(|_| Err(reason.to_owned()))
    }
}

impl Index<Offload> for Tenders {
    type Output = Result<Tender, String>;

    fn index(&self, offload: Offload) -> &Self::Output {
        &self.0[offload as usize]
    }
}

impl IndexMut<Offload> for Tenders {
    fn index_mut(&mut self, offload: Offload) -> &mut Self::Output {
        &mut self.0[offload as usize]
    }
}

/// What bears on a call's route, beside a [`Query`].
pub struct Prospects {
    /// The type and operation of a predefined reduction.
    pub reduction: Option<(Scalar, Op)>,
    pub tenders: Tenders,
    /// The routes that the team has tested, with what it found. This overrides their offloads' tenders.
    pub tested: Vec<(Algorithm, Tender)>,
    /// What the profile says of the call.
    pub rule: Option<Rule>,
}

impl Prospects {
    pub fn new(reduction: Option<(Scalar, Op)>, tenders: Tenders) -> Self {
        Self { reduction, tenders, tested: Vec::new(), rule: None }
    }

    /// The modelled time of a route, or why it cannot serve.
    pub fn cost(&self, algorithm: Algorithm, query: &Query) -> Result<f64, String> {
        algorithm.serves(query)?;
        let Some(offload) = algorithm.offload() else { return Ok(algorithm.cost(query)) };
        let hoped = self.tenders[offload].as_ref()?;
        let tender =
            self.tested.iter().find(|(route, _)| *route == algorithm).map_or(hoped, |(_, found)| found);
        // The longest block of the size class.
        let longest = query.bytes.saturating_mul(2).saturating_sub(1);
        match self.reduction {
            _ if query.kind.moves_data() && longest > tender.most_bytes => {
                let limit = 1 << (tender.most_bytes + 1).ilog2();
                Err(format!("it takes only blocks shorter than {}", text::show_bytes(limit)))
            }
            _ if offload == Offload::Multicast || !query.kind.reduces() => Ok(()),
            None => Err("a user's operation runs on the host".to_owned()),
            Some((scalar, op)) if tender.combines(scalar, op) => Ok(()),
            Some((scalar, op)) => Err(format!("it has no {op} of {scalar}")),
        }
        .map(|()| algorithm.cost_with(query, Some(tender)))
    }
}
