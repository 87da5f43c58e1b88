//! The origins that the proxy knows. Each one's state is private, and changes only through its [`OriginHandle`].

mod admission;
mod former_groups;
mod handle;
mod history;
mod outlook;
mod permit;
mod regroup;
mod servers;
mod stalls;
mod state;
mod table;

pub use admission::{Deadline, NotAdmitted, admit, check_outlook, is_held, take_turn, until_unheld};
pub use handle::{OriginHandle, OriginView};
pub use history::{BlockPage, History, Obstacle};
pub use outlook::waits_unless_down;
pub use permit::Permit;
pub use regroup::Regrouper;
pub use servers::{ServerView, Servers};
pub use stalls::{Delay, Stall};
pub use table::OriginTable;
