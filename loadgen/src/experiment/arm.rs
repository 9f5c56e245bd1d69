//! One of the servers that an experiment measures.

use std::fmt;
use std::rc::Rc;

use reports::compare::SideId;

use crate::server::Deployment;

#[derive(Clone)]
pub struct Arm {
    /// What the result calls it.
    pub name: String,
    /// The label that its runs are stored under. With none, that is the spec's.
    pub label: Option<String>,
    pub deployment: Rc<dyn Deployment>,
}

/// The context of an error on one side of a comparison.
#[derive(Debug)]
pub struct OnSide {
    pub side: SideId,
    name: String,
}

impl Arm {
    pub fn new(name: impl Into<String>, label: impl Into<String>, deployment: Rc<dyn Deployment>) -> Self {
        Self { name: name.into(), label: Some(label.into()), deployment }
    }

    /// The one arm of an experiment that compares nothing.
    pub fn only(deployment: Rc<dyn Deployment>) -> Self {
        Self { name: "the server".into(), label: None, deployment }
    }
}

impl OnSide {
    pub(super) fn new(arms: &[Arm; 2], side: SideId) -> Self {
        Self { side, name: arms[side].name.clone() }
    }
}

impl fmt::Display for OnSide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot measure {}", self.name)
    }
}
