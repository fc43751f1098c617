//! Counts numbered units of memory of one size, blocks or state slots, and what they take of a budget.

#[derive(Default)]
pub(crate) struct UnitPool {
    pub capacity: usize,
    pub unit_bytes: usize,
    /// This many units that are not cached take nothing from the budget.
    pub uncharged: usize,
    pub free: Vec<u32>,
    pub cached: usize,
    pub in_use: usize,
    /// Units that went back to the budget, whose memory the device has yet to release.
    to_release: Vec<u32>,
    released: Vec<u32>,
}

impl UnitPool {
    pub fn new(capacity: usize, unit_bytes: usize, uncharged: usize) -> Self {
        Self { capacity, unit_bytes, uncharged, ..Self::default() }
    }

    /// The units that have memory.
    pub fn committed(&self) -> usize {
        self.free.len() + self.cached + self.in_use
    }

    pub fn committed_bytes(&self) -> usize {
        (self.cached + (self.free.len() + self.in_use).saturating_sub(self.uncharged)) * self.unit_bytes
    }

    pub fn leased_bytes(&self) -> usize {
        self.in_use.saturating_sub(self.uncharged) * self.unit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.cached * self.unit_bytes + self.leased_bytes()
    }

    /// What one more free unit would take from the budget.
    pub fn growth_bytes(&self) -> usize {
        if self.free.len() + self.in_use < self.uncharged { 0 } else { self.unit_bytes }
    }

    /// Takes one more free unit. New ones are numbered in order, so those never needed cost no memory.
    pub fn grow(&mut self) {
        let unit = self.to_release.pop().or_else(|| self.released.pop()).unwrap_or(self.committed() as u32);
        self.free.push(unit);
    }

    /// Whether [`shrink`](Self::shrink) would give the budget something back.
    pub fn can_shrink(&self) -> bool {
        !self.free.is_empty() && self.free.len() + self.in_use > self.uncharged
    }

    pub fn shrink(&mut self) {
        self.to_release.extend(self.free.pop());
    }

    pub fn take_releases(&mut self) -> Vec<u32> {
        self.released.extend(&self.to_release);
        std::mem::take(&mut self.to_release)
    }

    /// The units that were handed out once, and hold nothing now.
    pub fn unused(&self) -> impl Iterator<Item = u32> {
        self.free.iter().chain(&self.to_release).chain(&self.released).copied()
    }
}
