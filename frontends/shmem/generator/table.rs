//! What the table says, and how one of its lines becomes many C functions.

/// The whole interface.
#[derive(Default)]
pub struct Table {
    pub handles: Vec<Noted<String>>,
    pub constants: Vec<Noted<Constant>>,
    pub structures: Vec<Noted<Structure>>,
    pub routines: Vec<Noted<Routine>>,
}

/// Something with the comment, perhaps empty, that precedes it in its header.
pub struct Noted<T> {
    pub comment: String,
    pub item: T,
}

/// A C declaration such as `const TYPE *source`. Its type is the text before the name.
#[derive(Clone)]
pub struct Declaration {
    pub of: String,
    pub name: String,
}

pub struct Constant {
    pub declaration: Declaration,
    pub value: String,
}

pub struct Structure {
    pub name: String,
    pub fields: Vec<Declaration>,
}

/// What a typed or sized variant of a routine works on.
#[derive(Clone)]
pub struct Element {
    /// Its part in the variant's name: `ulong`, `64` or `mem`.
    pub name: String,
    /// `void` for a sized variant.
    pub c: String,
    /// The type that `c` is another name of, or `c` itself.
    pub underlying: String,
    pub rust: String,
    pub bits: u32,
}

/// One line of the table.
pub struct Routine {
    pub result: String,
    pub name: String,
    pub parameters: Vec<Declaration>,
    pub is_variadic: bool,
    /// The Rust expression that carries it out.
    pub call: String,
    /// Empty if it has no typed or sized variants.
    pub elements: Vec<Element>,
    pub is_generic: bool,
}

/// One C function.
pub struct Function<'a> {
    pub routine: &'a Routine,
    pub element: Option<&'a Element>,
    pub has_context: bool,
}

pub const CONTEXT_MARK: &str = "[ctx_]";

pub fn is_extension(name: &str) -> bool {
    name.to_lowercase().starts_with("shmemx_")
}

impl Routine {
    pub fn takes_context(&self) -> bool {
        self.name.contains(CONTEXT_MARK)
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        let elements = self.elements.iter().map(Some).chain(self.elements.is_empty().then_some(None));
        elements.flat_map(move |element| {
            let forms = [false].into_iter().chain(self.takes_context().then_some(true));
            forms.map(move |has_context| Function { routine: self, element, has_context })
        })
    }

    /// The name with no type, size or context in it.
    pub fn generic_name(&self) -> String {
        Function { routine: self, element: None, has_context: false }.name()
    }

    /// The functions that its generic name chooses among: one for each type that C can tell apart.
    pub fn choices(&self) -> impl Iterator<Item = (Function<'_>, &Element)> {
        self.functions().filter_map(|function| {
            let element = function.element.filter(|element| element.c != "void")?;
            let first = self.elements.iter().find(|other| other.underlying == element.underlying)?;
            (first.name == element.name).then_some((function, element))
        })
    }
}

impl Function<'_> {
    pub fn name(&self) -> String {
        let (typename, size) = match self.element {
            Some(sized) if sized.c == "void" => (String::new(), sized.name.as_str()),
            Some(typed) => (format!("{}_", typed.name), ""),
            None => (String::new(), ""),
        };
        let name = self.routine.name.replace(CONTEXT_MARK, if self.has_context { "ctx_" } else { "" });
        name.replace("TYPENAME_", &typename).replace("SIZE", size)
    }

    /// Their types may hold `TYPE`.
    pub fn parameters(&self) -> impl Iterator<Item = Declaration> {
        let context = self.has_context.then(|| Declaration { of: "shmem_ctx_t ".into(), name: "ctx".into() });
        context.into_iter().chain(self.routine.parameters.iter().cloned())
    }

    /// Its parameters' names, with commas.
    pub fn arguments(&self) -> String {
        self.parameters().map(|parameter| parameter.name).collect::<Vec<_>>().join(", ")
    }
}
