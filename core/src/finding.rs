use crate::Result;

/// Whether one mechanism of a back end works here.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Its name, as the statistics show it.
    pub mechanism: &'static str,
    /// What it is used for, or why it cannot be used.
    pub outcome: Result<String>,
}
