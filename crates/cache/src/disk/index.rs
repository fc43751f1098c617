//! The index: a row for each file, and the queries on them. It touches no file but its own.

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::{Deserialize, Serialize};

use super::Time;
use super::address::{Address, Kind};
use super::entry::{COLUMNS, Entry, seal, seal_entry, to_blob, uses_at};
use super::error::{Fault, Result};
use super::file::{Header, PAGE};
use super::history::ReuseInterval;
use crate::Key;

/// The `user_version` that the schema sets.
const VERSION: u32 = 1;
/// The most that SQLite keeps of a writer's pages. Once they overflow, readers are shut out until the commit.
const CACHE_KIB: usize = 64 << 10;

pub struct Index {
    connection: Connection,
    pub state: State,
    /// Rows added, removed, soft-deleted or restored.
    pub changed: usize,
}

/// What is known of the folder as a whole.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// What blocks, answers and metrics count toward the cap, soft-deleted ones included.
    bytes: [u64; 3],
    /// The same for snapshots. A release that knows none shares the index but drops this field, which tells us to
    /// count again.
    snapshot_bytes: Option<u64>,
    /// When the rows were last compared with the files.
    pub reconciled: Time,
    /// The cap that was last enforced.
    pub cap: Option<u64>,
    #[serde(rename = "rhythm")]
    reuse: ReuseInterval,
}

impl State {
    /// What each kind counts toward the cap.
    pub fn bytes(&self) -> [u64; Kind::ALL.len()] {
        let [blocks, answers, metrics] = self.bytes;
        [blocks, answers, metrics, self.snapshot_bytes.unwrap_or(0)]
    }

    pub fn bytes_mut(&mut self, kind: Kind) -> &mut u64 {
        if kind == Kind::Snapshot { self.snapshot_bytes.get_or_insert(0) } else { &mut self.bytes[kind as usize] }
    }

    /// Whether every kind of file has been counted.
    pub fn is_complete(&self) -> bool {
        self.reconciled != 0 && self.snapshot_bytes.is_some()
    }
}

/// A file that is to get a row.
pub struct NewRow {
    pub address: Address,
    pub header: Header,
    pub bytes: u64,
    pub used: Time,
}

/// Why a block went.
#[derive(Clone, Copy)]
pub enum Cause {
    Evicted,
    Expired,
    Damaged,
}

impl Index {
    /// Starts a transaction that reads. `None` while the index is yet to be built.
    pub fn read(connection: Connection) -> Result<Option<Self>> {
        connection.execute_batch("BEGIN")?;
        if version(&connection)? == 0 { Ok(None) } else { Self::load(connection).map(Some) }
    }

    /// Starts a transaction that writes. What follows its last commit is undone.
    pub fn write(connection: Connection) -> Result<Self> {
        // Nothing is synced, since an index is cheap to lose. Token ids stay out of free pages and temporary files.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")?;
        connection.execute_batch(&format!("PRAGMA cache_size = -{CACHE_KIB}"))?;
        if version(&connection)? != 0 {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            return Self::load(connection);
        }
        connection.execute_batch(&format!("PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE"))?;
        connection.execute_batch(include_str!("schema.sql"))?;
        Ok(Self { connection, state: State::default(), changed: 0 })
    }

    fn load(connection: Connection) -> Result<Self> {
        let (json, sealed): (String, i64) =
            connection.query_row("SELECT json, seal FROM state WHERE id = 1", [], |row| row.try_into())?;
        let is_sound = version(&connection)? == VERSION && seal(&[json.as_bytes()]) == sealed;
        let state = serde_json::from_str(&json).ok().filter(|_| is_sound).ok_or(Fault::DamagedIndex)?;
        Ok(Self { connection, state, changed: 0 })
    }

    /// If nothing has changed it writes nothing, and so needs no room and keeps no reader waiting.
    pub fn commit(&self) -> Result<()> {
        let json = serde_json::to_string(&self.state).expect("the state is plain data");
        let save = "REPLACE INTO state SELECT 1, ?1, ?2 WHERE ?1 IS NOT (SELECT json FROM state WHERE id = 1)";
        self.connection.execute(save, (&json, seal(&[json.as_bytes()])))?;
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    /// Commits, and starts the next transaction.
    pub fn checkpoint(&self) -> Result<()> {
        self.commit()?;
        Ok(self.connection.execute_batch("BEGIN IMMEDIATE")?)
    }

    /// Visits the entries that the end of a query selects.
    pub fn each(&self, clause: &str, values: impl Params, mut visit: impl FnMut(Entry)) -> Result<()> {
        let mut statement = self.connection.prepare(&format!("SELECT {COLUMNS} FROM entries {clause}"))?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            visit(Entry::from_row(row)?);
        }
        Ok(())
    }

    pub fn first(&self, clause: &str, values: impl Params) -> Result<Option<Entry>> {
        let mut first = None;
        self.each(&format!("{clause} LIMIT 1"), values, |entry| first = Some(entry))?;
        Ok(first)
    }

    pub fn by_id(&self, id: i64) -> Result<Entry> {
        self.first("WHERE id = ?", [id])?.ok_or(Fault::DamagedIndex)
    }

    pub fn get(&self, key: Key, deleted: Time) -> Result<Option<Entry>> {
        self.first("WHERE key = ? AND deleted = ?", (key.as_bytes(), deleted))
    }

    /// The child blocks of `parent` on either side of `tokens`. One of them shares the longest start with it.
    pub fn neighbours(&self, parent: Key, tokens: &[u32]) -> Result<Vec<Entry>> {
        let side = |order| {
            let clause =
                format!("INDEXED BY by_parent WHERE deleted = 0 AND kind = 0 AND parent = ? AND tokens {order}");
            self.first(&clause, (parent.as_bytes(), to_blob(tokens))).transpose()
        };
        ["< ? ORDER BY tokens DESC", ">= ? ORDER BY tokens"].into_iter().filter_map(side).collect()
    }

    /// Whether these tokens follow the same text under another root.
    pub fn has_twin(&self, lineage: Key, parent: Key, tokens: &[u32]) -> Result<bool> {
        let clause = "INDEXED BY by_lineage WHERE deleted = 0 AND kind = 0 AND lineage = ? AND tokens >= ? AND tokens < ? AND parent != ?";
        let after = to_blob(&[tokens, &[u32::MAX]].concat());
        Ok(self.first(clause, (lineage.short(), to_blob(tokens), after, parent.as_bytes()))?.is_some())
    }

    /// Why the block with this key went, or else one whose first token alone has the key `start`.
    pub fn cause(&self, key: Key, start: Option<Key>) -> Result<Option<Cause>> {
        let query = "SELECT coalesce((SELECT cause FROM gone WHERE key = ?), \
                     (SELECT cause FROM gone WHERE start = ? ORDER BY id DESC LIMIT 1))";
        let values = (key.short(), start.as_ref().map(Key::short));
        let cause: Option<usize> = self.connection.query_row(query, values, |row| row.get(0))?;
        Ok(cause.and_then(|cause| [Cause::Evicted, Cause::Expired, Cause::Damaged].get(cause).copied()))
    }

    /// Adds an entry whose key has no row, and returns its id.
    pub fn insert(&mut self, row: NewRow) -> Result<i64> {
        let (key, parent) = (row.address.key, row.header.block.as_ref().map(|block| block.parent));
        let id = self.insert_all([row])?.ok_or(Fault::DamagedIndex)?;
        self.update_leaves(key, parent)?;
        Ok(id)
    }

    /// Adds entries, and returns the id of the last. No block among them is a leaf until [`mend`](Self::mend).
    pub fn insert_all(&mut self, rows: impl IntoIterator<Item = NewRow>) -> Result<Option<i64>> {
        let Self { connection, state, changed } = self;
        let mut recall =
            connection.prepare("SELECT used, used_second, used_third FROM gone WHERE key = ? AND ? = 0")?;
        // The same key in another place is a copy that we did not make.
        let mut insert = connection.prepare(
            "INSERT OR IGNORE INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        let mut last = None;
        for NewRow { address, header, bytes, used } in rows {
            let earlier = recall.query_row((address.key.short(), address.deleted), |row| uses_at(row, 0)).optional()?;
            if earlier.is_some() {
                connection.execute("DELETE FROM gone WHERE key = ?", [address.key.short()])?;
            }
            let uses = state.reuse.add(earlier.unwrap_or_default(), used);
            let block = header.block.as_ref();
            let parent = block.map(|block| block.parent);
            #[rustfmt::skip]
            let inserted = insert.execute(params![
                address.space, address.kind as u8, address.key.as_bytes(), address.deleted, bytes,
                seal_entry(&address, bytes, parent), header.namespace, header.model, header.build,
                parent.as_ref().map(Key::as_bytes), block.map(|block| block.lineage.short()),
                block.map_or(0, |block| block.position), to_blob(block.map_or(&[], |block| &block.tokens)),
                uses[0], uses[1], uses[2], state.reuse.rank(uses), block.is_none(),
            ])?;
            if inserted == 1 {
                *state.bytes_mut(address.kind) += bytes;
                *changed += 1;
                last = Some(connection.last_insert_rowid());
            }
        }
        Ok(last)
    }

    /// Repairs the columns that eviction reads and no checksum covers: which rows are leaves, and uses that a wrong
    /// clock put after `now`. It reads each B-tree in its own order, which is far quicker than a query for each row.
    pub fn mend(&self, now: Time) -> Result<()> {
        let childless = "SELECT id FROM entries AS own INDEXED BY by_key WHERE deleted = 0 AND NOT EXISTS \
                         (SELECT 1 FROM entries WHERE deleted = 0 AND parent = own.key)";
        let is_leaf = format!("(id IN ({childless}))");
        // "OR FAIL", or SQLite would hold the old pages in memory in case it has to undo the statement.
        let leaves = format!(
            "UPDATE OR FAIL entries NOT INDEXED SET leaf = {is_leaf} WHERE deleted = 0 AND leaf IS NOT {is_leaf}"
        );
        self.connection.execute(&leaves, [])?;
        let times = "UPDATE OR FAIL entries SET (used, used_second, used_third, rank) = (?1, 0, 0, ?1) \
                     WHERE used > ?1 OR rank > ?1";
        self.connection.execute(times, [now])?;
        Ok(())
    }

    /// Counts a use by a program of this build.
    pub fn touch(&mut self, entry: &Entry, build: u32, now: Time) -> Result<()> {
        let uses = self.state.reuse.add(entry.uses, now);
        let update = "UPDATE entries SET (used, used_second, used_third, rank, build) = (?, ?, ?, ?, max(build, ?)) \
                      WHERE id = ?";
        self.update_one(update, (uses[0], uses[1], uses[2], self.state.reuse.rank(uses), build, entry.id))
    }

    /// Soft-deletes an entry, or restores it if `deleted` is 0.
    pub fn set_deleted(&mut self, entry: &Entry, deleted: Time) -> Result<()> {
        let sealed = seal_entry(&Address { deleted, ..entry.address.clone() }, entry.bytes, entry.parent);
        self.update_one("UPDATE entries SET deleted = ?, seal = ? WHERE id = ?", (deleted, sealed, entry.id))?;
        self.changed += 1;
        self.update_leaves(entry.address.key, entry.parent)
    }

    pub fn delete(&mut self, entry: &Entry) -> Result<()> {
        self.update_one("DELETE FROM entries WHERE id = ?", [entry.id])?;
        let total = self.state.bytes_mut(entry.address.kind);
        *total = total.checked_sub(entry.bytes).ok_or(Fault::DamagedIndex)?;
        self.changed += 1;
        self.update_leaves(entry.address.key, entry.parent)
    }

    /// Remembers why a live block goes.
    pub fn record_removal(&self, entry: &Entry, cause: Cause) -> Result<()> {
        if let (Kind::Block, 0) = (entry.address.kind, entry.address.deleted)
            && let (Some(parent), Some(&first)) = (entry.parent, entry.tokens.first())
        {
            let (key, start, uses) = (entry.address.key.short(), parent.child(&[first]).short(), entry.uses);
            let values = (key, start, cause as u8, uses[0], uses[1], uses[2]);
            self.connection.execute("REPLACE INTO gone VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)?;
        }
        Ok(())
    }

    /// Forgets all but the latest of the blocks that went, which then take about 1% of `cap`.
    pub fn forget(&self, cap: u64) -> Result<()> {
        let kept = (cap / 10_000).clamp(64, 200_000);
        self.connection.execute("DELETE FROM gone WHERE id <= (SELECT max(id) FROM gone) - ?", [kept])?;
        Ok(())
    }

    /// What goes next, other than `spared`: what is soft-deleted, then leaves by build and rank, then metrics.
    pub fn victim(&self, spared: Option<i64>) -> Result<Option<Entry>> {
        let clauses = [
            "WHERE deleted > 0 AND id IS NOT ? ORDER BY deleted, position DESC",
            // Snapshots are leaves too. They are few, so `by_rank` can leave them out.
            "WHERE id IN (SELECT * FROM (SELECT id FROM entries INDEXED BY by_rank \
             WHERE deleted = 0 AND leaf AND kind < 2 AND id IS NOT ?1 ORDER BY build, rank LIMIT 1) \
             UNION ALL SELECT id FROM entries WHERE deleted = 0 AND kind = 3 AND id IS NOT ?1) ORDER BY build, rank",
            "WHERE deleted = 0 AND kind = 2 AND id IS NOT ? ORDER BY used",
        ];
        clauses.iter().find_map(|clause| self.first(clause, [spared]).transpose()).transpose()
    }

    /// The live entry of a kind that has been unused for longest, other than `spared`.
    pub fn oldest(&self, kind: Kind, spared: Option<i64>) -> Result<Option<Entry>> {
        self.first("WHERE deleted = 0 AND kind = ? AND id IS NOT ? ORDER BY used", (kind as u8, spared))
    }

    /// The size of the index's file after a commit.
    pub fn size(&self) -> Result<u64> {
        let pages = |pragma| self.connection.pragma_query_value(None, pragma, |row| row.get::<_, u64>(0));
        Ok(pages("page_count")?.saturating_sub(pages("freelist_count")?) * PAGE)
    }

    /// Has SQLite check every page.
    pub fn check(&self) -> Result<()> {
        let verdict: String = self.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" { Ok(()) } else { Err(Fault::DamagedIndex) }
    }

    fn update_leaves(&self, key: Key, parent: Option<Key>) -> Result<()> {
        let Some(parent) = parent else { return Ok(()) };
        let update = "UPDATE entries SET leaf = NOT leaf WHERE key IN (?, ?) AND deleted = 0 AND leaf = \
                      EXISTS (SELECT 1 FROM entries AS child WHERE child.deleted = 0 AND child.parent = entries.key)";
        self.connection.execute(update, [key.as_bytes(), parent.as_bytes()])?;
        Ok(())
    }

    /// A row that was found and then is not there would make its caller loop for ever.
    fn update_one(&self, statement: &str, values: impl Params) -> Result<()> {
        if self.connection.execute(statement, values)? == 1 { Ok(()) } else { Err(Fault::DamagedIndex) }
    }
}

fn version(connection: &Connection) -> Result<u32> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}
