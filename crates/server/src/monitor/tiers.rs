//! How full the cache's tiers are for all models together.

use serde::Serialize;
use skipfill_engine::{Engine, Tier};

/// A model's snapshots of recurrent state in one tier. They are part of what that tier holds.
#[derive(Serialize)]
pub(super) struct Snapshots {
    pub tier: &'static str,
    pub count: usize,
    pub bytes: usize,
}

/// Those in memory. A model without recurrent layers has none.
pub(super) fn snapshots(engine: &Engine) -> Vec<Snapshots> {
    let stats = engine.stats();
    let resident = |tier| Snapshots { tier, count: stats.snapshots, bytes: stats.snapshot_bytes };
    let spilled = Snapshots { tier: "ram", count: stats.spilled_snapshots, bytes: stats.spilled_snapshot_bytes };
    if engine.gpu().is_some() { vec![resident("gpu"), spilled] } else { vec![resident("ram")] }
}

/// The models share the disk and the stored answers, so every engine reports all of those.
pub(super) fn is_counted_by_model(tier: &Tier) -> bool {
    !["disk", "answer"].contains(&tier.name)
}

/// Adds up the tiers of several models. They share the capacity of RAM and of the disk.
pub(super) fn total(tiers: impl IntoIterator<Item = Tier>) -> Vec<Tier> {
    let mut totals: Vec<Tier> = Vec::new();
    for tier in tiers {
        match totals.iter_mut().find(|total| total.name == tier.name) {
            Some(total) if is_counted_by_model(&tier) => {
                total.used_bytes += tier.used_bytes;
                total.capacity_bytes += if tier.name == "ram" { 0 } else { tier.capacity_bytes };
            }
            Some(_) => {}
            None => totals.push(tier),
        }
    }
    totals
}
