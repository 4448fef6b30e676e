//! Schedules: what one rank sends, receives and reduces in a collective.
//!
//! A planner describes its rank's part to a [`PlanBuilder`] in terms of [`Blocks`]. The builder
//! decides where each block lives, derives the order between steps, and yields a [`Plan`].

mod blocks;
mod builder;
mod group;
mod hazards;
mod hosts;
mod plan;
mod role;
mod step;
mod steps;

pub use blocks::Blocks;
pub use builder::PlanBuilder;
pub use group::Group;
pub use hosts::Hosts;
pub use plan::Plan;
pub use role::{Conversion, Form, Role};
pub use step::{Effect, Side, Space, Span, Step};
pub use steps::{Direction, Steps};
