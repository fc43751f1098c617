//! What runs next. It decides from counts and from the times that it is given, and has no model, device or clock.
//!
//! [`Queues`] admits and preempts requests. [`TimeSlices`] picks the model that computes next, and that model's
//! [`StepPlanner`] shares out the rows of its step, going by a [`CostModel`].

mod abort_bucket;
mod cost_model;
mod drafts;
mod expert_costs;
mod planner;
mod queues;
mod step_rows;
#[cfg(test)]
mod tests;
mod time_slices;

pub(crate) use cost_model::CostModel;
pub(crate) use drafts::{DraftBudget, MAX_DRAFT_ROWS};
pub(crate) use expert_costs::ExpertCosts;
pub(crate) use planner::{MAX_SCORED_ROWS, SequenceCounts, StepPlan, StepPlanner};
pub(crate) use queues::{Demand, MAX_RUNNING, Queues, Schedulable};
#[cfg(test)]
pub(crate) use step_rows::MAX_CPU_STEP_ROWS;
pub(crate) use step_rows::MAX_GPU_STEP_ROWS;
pub(crate) use time_slices::TimeSlices;

/// Rows of logits in a step. A step with drafts has fewer rows than this altogether.
pub(crate) const MAX_WANTED_ROWS: usize = MAX_RUNNING + MAX_SCORED_ROWS;
