//! The live view of a campaign. It reads only the campaign folder, so it is the same in `run` and in `watch`.
//!
//! [`Monitor`] follows the folder, `view` holds what the keys change, and each of the `panels` is a function of those two.

mod event_loop;
mod monitor;
mod panels;
mod screen;
#[cfg(test)]
mod tests;
mod view;

#[cfg(any(test, fuzzing))]
pub use event_loop::draw_offscreen;
pub use event_loop::show;
pub use monitor::Monitor;
pub use screen::has_terminal;
pub use view::Role;
