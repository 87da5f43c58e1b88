//! Finds out by experiment whether a reply that says nothing of a limit is a refusal.
//!
//! Real replies differ from URL to URL, and a refusal is the same for all of them. So each reply has a [`Kind`], and a
//! kind that two URLs share and that is not the site's usual one is in doubt. It is tested with *controls*: requests
//! that the site has answered well, sent again. A refusal hits those too, and a real reply does not.

mod acquittal;
mod controls;
mod frequency;
mod kind;
mod kinds;
mod recent;
mod record;
mod steps;
mod stored;
mod transfer;
mod words;

pub use controls::ControlSlot;
pub(crate) use controls::Controls;
pub(crate) use kind::{Kind, Observation};
pub(crate) use kinds::Kinds;
pub(crate) use recent::Recent;
pub(crate) use record::{Class, Finding};
pub use steps::{Doubt, Experiment, Step};
pub use transfer::ImportedVerdict;
