//! One budget of bytes for the caches of several models.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::index::Index;

type Member = Rc<RefCell<Index>>;

/// The memory that some caches share. When it is full, the least recently used block of any of them makes room, so
/// the busier model ends up with more of it. Clones are the same budget.
#[derive(Clone)]
pub struct Budget(Rc<Shared>);

struct Shared {
    bytes: Cell<usize>,
    members: RefCell<Vec<Weak<RefCell<Index>>>>,
    /// Counts uses in all members, so that their blocks' ages compare.
    clock: Rc<Cell<u64>>,
}

impl Budget {
    /// A budget that no cache uses yet.
    pub fn new(bytes: usize) -> Self {
        Self(Rc::new(Shared { bytes: bytes.into(), members: RefCell::default(), clock: Rc::default() }))
    }

    /// The bytes that hold something to reuse, or are held by a lease.
    pub fn used(&self) -> usize {
        self.sum(|index| index.cached_bytes() + index.leased_bytes())
    }

    /// The bytes that leases could still get, if all else were evicted.
    pub fn available(&self) -> usize {
        self.0.bytes.get().saturating_sub(self.sum(Index::leased_bytes))
    }

    /// Tells it apart from every other budget that exists.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes.get()
    }

    /// Changes the size, and evicts what no longer fits.
    pub fn resize(&self, bytes: usize) {
        self.0.bytes.set(bytes);
        while self.sum(Index::committed_bytes) > bytes
            && let Some(victim) = self.least_recently_used()
        {
            victim.borrow_mut().shrink();
        }
    }

    /// The bytes that no member has taken.
    pub fn uncommitted(&self) -> usize {
        self.0.bytes.get().saturating_sub(self.sum(Index::committed_bytes))
    }

    pub(crate) fn join(&self, blocks: usize, block_bytes: usize) -> Member {
        let index = Rc::new(RefCell::new(Index::new(blocks, block_bytes, self.0.clock.clone())));
        let mut members = self.0.members.borrow_mut();
        members.retain(|member| member.strong_count() > 0);
        members.push(Rc::downgrade(&index));
        index
    }

    /// A block for one user to write, unless leases hold the whole budget. Its bytes are those that its last user left.
    pub(crate) fn allocate(&self, member: &Member) -> Option<u32> {
        loop {
            if let Some(block) = member.borrow_mut().take_free() {
                return Some(block);
            }
            let (can_grow, block_bytes) = (member.borrow().can_grow(), member.borrow().block_bytes);
            if can_grow && self.uncommitted() >= block_bytes {
                member.borrow_mut().grow();
                continue;
            }
            let victim = if can_grow { self.least_recently_used()? } else { member.clone() };
            if Rc::ptr_eq(&victim, member) {
                victim.borrow_mut().evict_oldest()?;
            } else {
                victim.borrow_mut().shrink();
            }
        }
    }

    fn least_recently_used(&self) -> Option<Member> {
        let members = self.0.members.borrow();
        let with_time = |member: Member| Some((member.clone().borrow().oldest_use()?, member));
        members.iter().filter_map(Weak::upgrade).filter_map(with_time).min_by_key(|(time, _)| *time).map(|pair| pair.1)
    }

    fn sum(&self, bytes: impl Fn(&Index) -> usize) -> usize {
        self.0.members.borrow().iter().filter_map(Weak::upgrade).map(|member| bytes(&member.borrow())).sum()
    }
}
