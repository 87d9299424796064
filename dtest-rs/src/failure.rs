//! The one error type: which step failed, what happened, and the likely cause.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Failure>;

/// What callers need to tell apart.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Error,
    /// A DAT call refused one of its parameters.
    InvalidParameter,
    TimedOut,
    /// The connection did not come up, or went down.
    Connection,
    /// Nothing listens at the server's address, as far as this end can tell.
    NoListener,
    /// The peer told of a failure of its own.
    Peer,
    Interrupted,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Failure {
    pub kind: Kind,
    pub step: Option<String>,
    pub error: String,
    pub cause: Option<String>,
}

impl Failure {
    pub fn new(error: impl Into<String>) -> Self {
        Self::of(Kind::Error, error)
    }

    pub fn of(kind: Kind, error: impl Into<String>) -> Self {
        Self { kind, error: error.into(), ..Self::default() }
    }

    pub fn because(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Names the step, unless a narrower one is named already.
    pub fn during(mut self, step: &str) -> Self {
        self.step.get_or_insert_with(|| step.to_owned());
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(step) = &self.step {
            write!(f, "{step}: ")?;
        }
        f.write_str(&self.error)?;
        match &self.cause {
            Some(cause) => write!(f, "\n  Likely cause: {cause}"),
            None => Ok(()),
        }
    }
}

/// Says what was being done when an error of the system came.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T> Context<T> for std::io::Result<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Failure::new(format!("cannot {doing}: {error}")))
    }
}
