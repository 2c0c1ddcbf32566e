//! An oracle turns what was observed of a case into failures of one kind.
//!
//! To add an oracle, write a module that implements [`Oracle`], and give it a line in [`all`].

mod crash;
mod data_loss;
mod deadline;
mod double_close;
mod exit;
mod hang;
pub mod leak;
pub mod mismatch;
mod oracle;
mod power_loss;
mod undefined;

pub use oracle::{Context, Failure, Goal, Judgement, Oracle};

/// The oracles are asked in this order, until one has found a failure that explains whatever the others would find.
pub fn all() -> Vec<Box<dyn Oracle>> {
    vec![
        Box::new(crash::Crash),
        Box::new(hang::Hang),
        Box::new(undefined::UndefinedBehaviour),
        Box::new(leak::Leak::default()),
        Box::new(double_close::DoubleClose),
        Box::new(data_loss::DataLoss),
        Box::new(power_loss::PowerLoss),
        Box::new(deadline::Deadline),
        Box::new(exit::Exit),
        Box::new(mismatch::Mismatch),
    ]
}
