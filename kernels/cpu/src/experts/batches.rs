//! Groups a step's rows by the experts that they chose.
//!
//! A *batch* is some rows of one expert. Its *slots* are the rows that it gets in the operand between the expert's two
//! halves, and start on a tile.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use skipfill_backend::{ExpertSpec, Result, Route};

use crate::{
    matmul::TILE_MULTIPLE,
    memory::{Arena, Buffer},
};

/// The most rows in a batch. Their input stays in a thread's L2 cache while the expert's weights pass by.
pub const BATCH_ROWS: usize = 5 * TILE_MULTIPLE;

/// A row of the step, in one of its experts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    pub row: u32,
    /// The shared expert comes after the last routed one.
    expert: u32,
    pub weight: f32,
}

pub struct Batch {
    /// 0 for a routed expert, and 1 for the shared one.
    pub network: usize,
    /// Its index among those of its network.
    pub expert: usize,
    pub members: Range<usize>,
    pub first_slot: usize,
}

pub struct Batches {
    spec: ExpertSpec,
    by_row: Buffer<Member>,
    by_expert: Vec<Member>,
    /// Where each expert's members end.
    ends: Vec<usize>,
    /// By network, then expert.
    batches: Vec<Batch>,
}

fn experts_per_row(spec: &ExpertSpec) -> usize {
    spec.used + usize::from(spec.shared_width.is_some())
}

impl Batches {
    pub fn new(spec: &ExpertSpec, rows: usize, arena: &mut Arena) -> Result<Self> {
        let members = rows * experts_per_row(spec);
        Ok(Self {
            spec: *spec,
            by_row: arena.buffer(members, "activations")?,
            by_expert: Vec::with_capacity(members),
            ends: vec![0; spec.count + 1],
            batches: Vec::with_capacity(spec.count + 1 + members / BATCH_ROWS),
        })
    }

    /// The most slots that a step of `rows` can take in each network. Only an expert's last batch ends inside a tile.
    pub fn most_slots(spec: &ExpertSpec, rows: usize) -> [usize; 2] {
        [rows * spec.used + spec.count.min(rows * spec.used) * TILE_MULTIPLE, rows]
    }

    /// Chooses a row's experts by the router's `scores`, and by the shared expert's if there is one.
    ///
    /// # Safety
    /// No other task may route that row.
    pub unsafe fn route(&self, row: usize, scores: &[f32], shared_score: Option<f32>) {
        let routes = &mut [Route::default(); ExpertSpec::MAX_USED][..self.spec.used];
        ExpertSpec::route(scores, routes);
        let shared =
            shared_score.map(|score| Route { expert: self.spec.count, weight: ExpertSpec::shared_weight(score) });
        // SAFETY: the caller's promise.
        let members = unsafe { self.by_row.share(row * experts_per_row(&self.spec), experts_per_row(&self.spec)) };
        for (member, &Route { expert, weight }) in members.iter_mut().zip(routes.iter().chain(&shared)) {
            *member = Member { row: row as u32, expert: expert as u32, weight };
        }
    }

    /// Makes the batches, once each of the `rows` is routed. `tile_rows` gives the height of a network's tiles.
    pub fn group(&mut self, rows: usize, tile_rows: impl Fn(usize) -> usize) {
        self.sort_by_expert(rows);
        self.batches.clear();
        let (mut start, mut slots) = (0, [0; 2]);
        for (index, &end) in self.ends.iter().enumerate() {
            while start < end {
                let (network, expert) = (index / self.spec.count, index % self.spec.count);
                // Batches of about equal size, since a short one reads the weights for few rows.
                let even = (end - start).div_ceil((end - start).div_ceil(BATCH_ROWS));
                let size = even.next_multiple_of(tile_rows(network));
                let members = start..end.min(start + size);
                start = members.end;
                self.batches.push(Batch { network, expert, members, first_slot: slots[network] });
                slots[network] += size;
            }
        }
    }

    /// A counting sort, which leaves each expert's rows in order.
    fn sort_by_expert(&mut self, rows: usize) {
        let members = self.by_row.get(0, rows * experts_per_row(&self.spec));
        self.ends.fill(0);
        members.iter().for_each(|member| self.ends[member.expert as usize] += 1);
        let mut start = 0;
        self.ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        self.by_expert.resize(members.len(), Member::zeroed());
        for &member in members {
            self.by_expert[self.ends[member.expert as usize]] = member;
            self.ends[member.expert as usize] += 1;
        }
    }

    pub fn all(&self) -> &[Batch] {
        &self.batches
    }

    pub fn of_network(&self, network: usize) -> &[Batch] {
        let start = |network| self.batches.partition_point(|batch| batch.network < network);
        &self.batches[start(network)..start(network + 1)]
    }

    pub fn members(&self, batch: &Batch) -> &[Member] {
        &self.by_expert[batch.members.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expert_may_get_no_row_one_row_or_all() {
        let (spec, rows) = (ExpertSpec { count: 4, used: 2, width: 32, shared_width: Some(32) }, 130);
        let mut batches = Batches::new(&spec, rows, &mut Arena::default()).unwrap();
        for row in 0..rows {
            // SAFETY: there is no other task.
            unsafe { batches.route(row, &[0.0, f32::from(row == 7), 0.0, 9.0], Some(0.0)) };
        }
        batches.group(rows, |network| [6, 8][network]);
        let found = |network| {
            let all = batches.of_network(network).iter();
            Vec::from_iter(all.map(|batch| (batch.expert, batch.first_slot, batch.members.len())))
        };
        assert_eq!(found(0), [(0, 0, 66), (0, 66, 63), (1, 132, 1), (3, 138, 66), (3, 204, 64)]);
        assert_eq!(found(1), [(0, 0, 72), (0, 72, 58)]);
        assert_eq!(batches.members(&batches.all()[2])[0].row, 7);
    }
}
