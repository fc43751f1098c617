//! A model that watches the steps given to it, fills unwritten slots with NaN, and goes wrong on request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use skipfill_backend::{Capacity, Device, Error, Result, Run, StateWrite, Step};
use skipfill_models::Model;

pub type Digest = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A whole block gets the K and V that its tokens had when first seen, as if keys left out their parent.
    KeyWithoutParent,
    /// A run that resumes a sequence sees one slot more than was written.
    MaskOneTooWide,
    /// A run that holds this token reads NaN in place of its first block.
    NanFor(u32),
    /// A snapshot within a run gets the state of the token before.
    SnapshotOneTokenEarly,
    /// A run starts from the state that the first run to resume a sequence started from.
    WrongState,
    DeviceError,
    Panic,
}

/// What a test shares with its probe.
#[derive(Default)]
pub struct Record {
    pub fault: Option<Fault>,
    /// For each step, the rows of each run.
    pub rows: Vec<Vec<usize>>,
    /// The logits computed so far.
    pub logits: Vec<Digest>,
    /// Asked between layers, with the rows of the step and the layers that are done. It plays the other threads.
    pub between_layers: Option<Box<dyn FnMut(usize, usize) + Send>>,
    /// For each step that paused and was not resumed, its rows and the layers that were done.
    pub aborted: Vec<(usize, usize)>,
}

pub struct Probe {
    model: Box<dyn Model>,
    capacity: Capacity,
    record: Arc<Mutex<Record>>,
    first_seen: HashMap<Vec<u32>, Vec<u8>>,
    first_state: Option<Vec<u8>>,
}

pub fn digest(logits: &[f32]) -> Digest {
    blake3::hash(&logits.iter().flat_map(|logit| logit.to_le_bytes()).collect::<Vec<u8>>()).into()
}

impl Probe {
    pub fn new(model: Box<dyn Model>, capacity: Capacity) -> (Self, Arc<Mutex<Record>>) {
        let record = Arc::<Mutex<Record>>::default();
        (Self { model, capacity, record: record.clone(), first_seen: HashMap::new(), first_state: None }, record)
    }

    /// What to reserve for [`Fault::NanFor`], which needs a block that the cache does not know.
    pub fn with_spare_block(capacity: Capacity) -> Capacity {
        Capacity { blocks: capacity.blocks + 1, ..capacity }
    }

    fn export(&mut self, block: u32, tokens: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.model.device().block_bytes(self.capacity.block_size)];
        self.device().export_block(block, tokens, &mut bytes).map(|()| bytes)
    }

    /// Makes every slot NaN but the first `kept`.
    fn poison(&mut self, block: u32, kept: usize) -> Result<()> {
        let before = (kept > 0).then(|| self.export(block, kept)).transpose()?;
        let nan = vec![0xFF; self.model.device().block_bytes(self.capacity.block_size)];
        self.device().import_block(block, &nan)?;
        let Some(before) = before else { return Ok(()) };
        // An export zeroes the other slots, so this one shows which bytes are kept, whatever the layout.
        let kept_bytes = self.export(block, kept)?;
        let bytes: Vec<u8> = before.iter().zip(kept_bytes).map(|(byte, kept)| byte | !kept).collect();
        self.device().import_block(block, &bytes)
    }

    fn distort(&mut self, step: &Step, fault: Option<Fault>) -> Result<Step> {
        let mut distorted = Step::default();
        for Run { rows, mut position, table, read, writes } in step.runs().iter().cloned() {
            let wanted = step.wanted().iter().filter(|row| rows.contains(row)).count();
            let (tokens, mut blocks) = (&step.tokens()[rows], step.tables()[table].to_vec());
            let has_room = position + tokens.len() < blocks.len() * self.capacity.block_size;
            match fault {
                Some(Fault::MaskOneTooWide) if position > 0 && has_room => position += 1,
                Some(Fault::NanFor(token)) if tokens.contains(&token) => {
                    blocks[0] = self.capacity.blocks as u32;
                    self.poison(blocks[0], 0)?;
                }
                _ => {}
            }
            distorted.push(tokens, position, &blocks, wanted);
            let early = |write: &StateWrite| {
                fault == Some(Fault::SnapshotOneTokenEarly) && (2..tokens.len()).contains(&write.tokens)
            };
            let writes = step.state_writes()[writes]
                .iter()
                .map(|write| StateWrite { tokens: write.tokens - usize::from(early(write)), ..*write });
            distorted.set_states(read, &writes.collect::<Vec<_>>());
            if let Some(slot) = read.filter(|_| fault == Some(Fault::WrongState)) {
                let mut state = vec![0; self.device().state_bytes()];
                self.device().export_state(slot, 0, &mut state)?;
                self.model.device().import_state(slot, 0, self.first_state.get_or_insert(state))?;
            }
        }
        Ok(distorted)
    }

    fn confuse_equal_blocks(&mut self, step: &Step, run: &Run) -> Result<()> {
        let size = self.capacity.block_size;
        let first = run.position.next_multiple_of(size);
        let aligned = step.tokens()[run.rows.clone()].get(first - run.position..).unwrap_or_default();
        for (tokens, &block) in aligned.chunks_exact(size).zip(&step.tables()[run.table.clone()][first / size..]) {
            let bytes = self.export(block, size)?;
            self.model.device().import_block(block, self.first_seen.entry(tokens.to_vec()).or_insert(bytes))?;
        }
        Ok(())
    }
}

impl Model for Probe {
    fn forward_from(&mut self, step: &Step, layers_done: usize, should_pause: &dyn Fn(usize) -> bool) -> Result<usize> {
        let size = self.capacity.block_size;
        for run in step.runs().iter().filter(|_| layers_done == 0) {
            for (index, &block) in step.tables()[run.table.clone()].iter().enumerate().skip(run.position / size) {
                self.poison(block, run.position.saturating_sub(index * size))?;
            }
        }
        let nan = vec![0xFF; self.device().state_bytes()];
        for write in step.state_writes().iter().filter(|_| layers_done == 0) {
            self.device().import_state(write.slot, 0, &nan)?;
        }
        let fault = self.record.lock().unwrap().fault;
        match fault {
            Some(Fault::DeviceError) => return Err(Error::Device("the device is gone".to_owned())),
            Some(Fault::Panic) => panic!("a fault that the test asked for"),
            _ => {}
        }
        let step = self.distort(step, fault)?;
        if layers_done > 0 {
            self.record.lock().unwrap().aborted.pop();
        }
        let layers_done = self.model.forward_from(&step, layers_done, &|layers_done| {
            let (mut record, rows) = (self.record.lock().unwrap(), step.tokens().len());
            record.between_layers.iter_mut().for_each(|play| play(rows, layers_done));
            let pauses = should_pause(layers_done);
            record.aborted.extend(pauses.then_some((rows, layers_done)));
            pauses
        })?;
        if layers_done < self.layers() {
            return Ok(layers_done);
        }
        if fault == Some(Fault::KeyWithoutParent) {
            step.runs().iter().try_for_each(|run| self.confuse_equal_blocks(&step, run))?;
        }
        let mut record = self.record.lock().unwrap();
        record.rows.push(step.runs().iter().map(|run| run.rows.len()).collect());
        for index in 0..step.wanted().len() {
            record.logits.push(digest(self.model.device().logits(index)?));
        }
        Ok(layers_done)
    }

    fn layers(&self) -> usize {
        self.model.layers()
    }

    fn device(&mut self) -> &mut dyn Device {
        self.model.device()
    }

    fn fingerprint(&self) -> [u8; 32] {
        self.model.fingerprint()
    }
}
