//! One call of a whole team, and the strategies that make them up.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use unisono_algorithms::Algorithm;
use unisono_core::{Kind, Link, Offload, Op, Placement as Nodes, Query, Scalar};
use unisono_cuda::{Question, offers};

/// What the items are, and how a reduction combines them.
#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    Predefined {
        op: Op,
        from: Scalar,
        into: Scalar,
    },
    /// Items of `size` bytes, which are scalars or not.
    User {
        size: usize,
        scalar: Option<Scalar>,
        commutes: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Apart,
    InPlace,
    /// In place without the flag.
    SamePointer,
    /// Both buffers start at one address, wherever the rank's own block lies.
    Shifted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Contiguous,
    Strided,
    Iov,
    Opaque,
}

/// Where the blocks of a v-collective lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacements {
    Absent,
    Shuffled,
    /// Shuffled, from a null base.
    Absolute,
}

/// How one rank keeps one buffer.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    pub form: Form,
    pub displacements: Displacements,
    pub misalignment: usize,
}

/// What a rank may choose for itself. A choice that the call rules out falls back to a plainer one.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub placement: Placement,
    pub source: Storage,
    pub destination: Storage,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub root: usize,
    pub arithmetic: Arithmetic,
    /// Items in an element of a type that is not contiguous. Every count is a multiple of it.
    pub group: usize,
    /// Items in a block, by sender and receiver. Most collectives use only part of it.
    counts: Vec<Vec<usize>>,
    pub styles: Vec<Style>,
    pub seed: u64,
}

impl Arithmetic {
    /// The scalar and the size of an item, in the source and in the destination.
    pub fn items(self) -> [(Option<Scalar>, usize); 2] {
        match self {
            Self::Predefined { from, into, .. } => [from, into].map(|scalar| (Some(scalar), scalar.size())),
            Self::User { size, scalar, .. } => [(scalar, size); 2],
        }
    }

    pub fn converts(self) -> bool {
        matches!(self, Self::Predefined { from, into, .. } if from != into)
    }

    /// Every predefined operation on every scalar that has it.
    pub fn predefined() -> Vec<Self> {
        let pairs = Scalar::ALL.iter().flat_map(|&scalar| Op::ALL.iter().map(move |&op| (scalar, op)));
        let defined = pairs.filter(|&(scalar, op)| op.applies_to(scalar));
        defined.map(|(scalar, op)| Self::Predefined { op, from: scalar, into: scalar }).collect()
    }

    pub fn converting() -> Vec<Self> {
        use Scalar::*;
        let pairs = [(Bf16, F32), (F16, F32), (F32, F64), (I8, I32), (U16, U64)];
        let both_ways = pairs.into_iter().flat_map(|(narrow, wide)| [(narrow, wide), (wide, narrow)]);
        let with_ops = both_ways.flat_map(|pair| [Op::Sum, Op::Max, Op::Avg].map(|op| (op, pair)));
        let defined = with_ops.filter(|&(op, (from, _))| op.applies_to(from));
        defined.map(|(op, (from, into))| Self::Predefined { op, from, into }).collect()
    }

    pub fn user(sizes: &[usize]) -> Vec<Self> {
        let items = sizes.iter().map(|&size| (size, None)).chain([(4, Some(Scalar::U32))]);
        items
            .flat_map(|(size, scalar)| [true, false].map(|commutes| Self::User { size, scalar, commutes }))
            .collect()
    }
}

impl Case {
    pub fn ranks(&self) -> usize {
        self.styles.len()
    }

    /// Items that go from one rank to another.
    pub fn count(&self, sender: usize, receiver: usize) -> usize {
        let is_all_apart = self.styles.iter().all(|style| style.placement == Placement::Apart);
        match self.kind {
            Kind::Gatherv | Kind::Allgatherv => self.counts[sender][0],
            Kind::Scatterv | Kind::ReduceScatterv => self.counts[0][receiver],
            Kind::Alltoallv if is_all_apart => self.counts[sender][receiver],
            // In place, each block is replaced by one as long.
            Kind::Alltoallv => self.counts[sender.min(receiver)][sender.max(receiver)],
            _ => self.counts[0][0],
        }
    }

    /// The same case, but without gaps if it has very many items. Each run may cost a GPU a copy of its own.
    pub fn with_few_runs(mut self) -> Self {
        const MOST_ITEMS: usize = 2500;
        if (0..self.ranks()).any(|from| (0..self.ranks()).any(|to| self.count(from, to) > MOST_ITEMS)) {
            let storages =
                self.styles.iter_mut().flat_map(|style| [&mut style.source, &mut style.destination]);
            storages
                .filter(|storage| storage.form != Form::Opaque)
                .for_each(|storage| storage.form = Form::Contiguous);
        }
        self
    }

    /// The nearest case whose buffers suit a GPU's kernels.
    pub fn made_plain(mut self) -> Self {
        // Kernels move vectors only if all operands are aligned, which ranks would seldom be by chance.
        let [(_, item), _] = self.arithmetic.items();
        let unit = [0, item, 1][(self.seed >> 8) as usize % 3];
        for style in &mut self.styles {
            if style.placement == Placement::Shifted {
                style.placement = Placement::SamePointer;
            }
            for storage in [&mut style.source, &mut style.destination] {
                (storage.form, storage.misalignment) = (Form::Contiguous, storage.misalignment * unit % 64);
            }
        }
        self
    }

    pub fn is_served_by(&self, route: Algorithm, placement: &Nodes) -> bool {
        let (ordered, single_pass) = match self.arithmetic {
            Arithmetic::Predefined { from, into, .. } => {
                (false, into.is_half() && placement.nodes() == 1 || from.size() > into.size())
            }
            Arithmetic::User { commutes, .. } => (!commutes, false),
        };
        route.serves(&Query { ordered, single_pass, ..plain_query(self.kind, placement) }).is_ok()
    }
}

fn plain_query(kind: Kind, placement: &Nodes) -> Query {
    let link = Link { latency_ns: 1.0, overhead_ns: 1.0, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 };
    Query {
        kind,
        ranks: placement.size(),
        bytes: 8,
        ordered: false,
        single_pass: false,
        link,
        spread: placement.spread(link),
    }
}

/// Every collective with each route that serves it on one node.
pub fn routes() -> impl Iterator<Item = (Kind, Option<Algorithm>)> {
    routes_on(Nodes::together(2))
}

/// Every collective with each route that serves it on those nodes. `None` leaves the choice to the selector.
pub fn routes_on(placement: Nodes) -> impl Iterator<Item = (Kind, Option<Algorithm>)> {
    Kind::ALL.iter().flat_map(move |&kind| {
        let query = plain_query(kind, &placement);
        let odd = [Algorithm::Knomial(3), Algorithm::Recursive(3), Algorithm::Dissemination(3)];
        let serving =
            Algorithm::candidates(&query).chain(odd).filter(move |route| route.serves(&query).is_ok());
        serving.map(Some).chain([None]).map(move |route| (kind, route))
    })
}

/// Every collective with each of the offload's routes that serves it on those nodes.
pub fn offloaded_routes(placement: Nodes, offload: Offload) -> impl Iterator<Item = (Kind, Algorithm)> {
    Kind::ALL.iter().flat_map(move |&kind| {
        let query = plain_query(kind, &placement);
        let serves =
            move |route: &Algorithm| route.offload() == Some(offload) && route.serves(&query).is_ok();
        Algorithm::offloaded(&query).filter(serves).map(move |route| (kind, route))
    })
}

pub fn arithmetics(kind: Kind) -> BoxedStrategy<Arithmetic> {
    let unconverted = prop_oneof![
        3 => select(Arithmetic::predefined()),
        1 => select(Arithmetic::user(&[1, 3, 7, 24, 100])),
    ];
    match kind.reduces() {
        true => prop_oneof![4 => unconverted, 1 => select(Arithmetic::converting())].boxed(),
        false => unconverted.boxed(),
    }
}

/// The predefined operations with which a route for GPU memory offers that collective to this job.
pub fn arithmetics_on_gpu(kind: Kind, route: &str) -> Vec<Arithmetic> {
    let query = plain_query(kind, &crate::job::placement());
    let is_offered = |arithmetic: &Arithmetic| {
        let &Arithmetic::Predefined { op, from, .. } = arithmetic else { return false };
        let question = Question::new(query, kind.reduces().then_some((from, op)), false);
        offers(&question).iter().any(|offer| offer.route == route && offer.cost.is_ok())
    };
    Arithmetic::predefined().into_iter().filter(is_offered).collect()
}

/// Calls whose blocks have about as many bytes as `bytes` gives, or none.
pub fn cases(
    kind: Kind,
    ranks: usize,
    arithmetic: impl Strategy<Value = Arithmetic>,
    bytes: impl Strategy<Value = usize>,
) -> impl Strategy<Value = Case> {
    // Where no rank does anything unusual, calls take the hot path.
    let styles = prop_oneof![vec(style(true), ranks), vec(style(false), ranks)];
    let sizes = vec(vec(prop_oneof![1 => Just(0), 11 => bytes], ranks), ranks);
    (0..ranks, arithmetic, select(vec![1, 1, 2, 3]), sizes, styles, any::<u64>()).prop_map(
        move |(root, arithmetic, group, sizes, styles, seed)| {
            let [(_, from), (_, into)] = arithmetic.items();
            let items = |&bytes: &usize| bytes.div_ceil(from.max(into) * group) * group;
            let counts = sizes.iter().map(|row| row.iter().map(items).collect()).collect();
            Case { kind, root, arithmetic, group, counts, styles, seed }
        },
    )
}

fn style(is_contiguous: bool) -> impl Strategy<Value = Style> {
    use {Displacements::*, Form::*, Placement::*};
    let forms = if is_contiguous { vec![Contiguous] } else { vec![Contiguous, Strided, Iov, Opaque] };
    let storage = || {
        (select(forms.clone()), select(vec![Absent, Shuffled, Absolute]), select(vec![0, 0, 1, 7]))
            .prop_map(|(form, displacements, misalignment)| Storage { form, displacements, misalignment })
    };
    let placement = select(vec![Apart, Apart, Apart, InPlace, SamePointer, Shifted]);
    (placement, storage(), storage()).prop_map(|(placement, source, destination)| Style {
        placement,
        source,
        destination,
    })
}
