//! The live view of a campaign. It reads only the campaign folder, so it works the same in `run` and in `watch`.
//!
//! [`Monitor`] follows the folder, and `view` holds the state that keys change. Each of the `panels` draws itself from
//! those two.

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
