//! The origins that the proxy knows. Each one's state is private, and changes only through its [`OriginHandle`].

mod admission;
mod blocker;
mod blocker_words;
mod expiry;
mod former_groups;
mod handle;
mod history;
mod permit;
mod regroup;
mod servers;
mod stalls;
mod state;
mod table;
mod waiters;
mod waiting;

pub use admission::{Deadline, NotAdmitted, admit, check_outlook, is_held, take_turn, until_unheld};
pub use blocker::{Blocker, Budgets, is_down, waiting_by_cause};
pub use blocker_words::{Description, awaited};
pub use handle::{OriginHandle, OriginView};
pub use history::{BlockPage, History, Obstacle};
pub use permit::Permit;
pub use regroup::Regrouper;
pub use servers::{ServerView, Servers};
pub use stalls::{Delay, Stall};
pub use table::OriginTable;
pub use waiting::Waiting;
