//! The panels of the dashboard. Each draws one part of the screen, and `layout` arranges them.

mod charts;
mod findings;
mod footer;
mod header;
mod health;
mod layout;
mod page;
mod style;
mod workers;

pub use layout::draw;
