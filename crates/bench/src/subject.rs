//! The skipfill that is measured, and its server in this process.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use serde::Serialize;
use skipfill_cpu::CpuOptions;
use skipfill_engine::{Device, Engine, EngineBuilder, WeightFormat};
use skipfill_server::{Access, Served, Server};
use skipfill_tasks::Completer;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::Client;

/// What reports call the subject.
pub(crate) const NAME: &str = "skipfill";

/// A model that is on disk or synthetic, and how to run it.
#[derive(Clone, Debug)]
pub struct Subject {
    /// Its name or path.
    pub model: OsString,
    /// The format to convert its weights to.
    pub weights: Option<WeightFormat>,
    /// What computes.
    pub device: Device,
    /// Threads and kernels, if that is the CPU.
    pub cpu: CpuOptions,
}

impl Subject {
    /// Speculation and stored answers are off, since with them the time would depend on the text.
    pub(crate) fn builder(&self) -> EngineBuilder {
        let builder = Engine::builder(&self.model).device(self.device).speculation(false).answer_cache(false);
        let builder = self.weights.into_iter().fold(builder, EngineBuilder::weights);
        let builder = self.cpu.threads.into_iter().map(usize::from).fold(builder, EngineBuilder::threads);
        self.cpu.kernels.into_iter().fold(builder, EngineBuilder::kernels)
    }

    pub(crate) fn setup(&self, engine: &Engine, peers: &[Client]) -> Setup {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let brand = system.ok().and_then(|system| Some(system.cpus().first()?.brand().trim().to_owned()));
        let peer = |(index, peer): (usize, &Client)| {
            let is_taken = peer.name == NAME || peers[..index].iter().any(|earlier| earlier.name == peer.name);
            let name = if is_taken { peer.url.trim_start_matches("http://") } else { &peer.name };
            Peer { name: name.to_owned(), url: peer.url.clone(), model: peer.model.clone() }
        };
        Setup {
            version: env!("CARGO_PKG_VERSION"),
            model: engine.model_name().to_owned(),
            weights: self.weights.map(|format| format.to_string()),
            processor: brand.unwrap_or_else(System::cpu_arch),
            device: engine.description().to_owned(),
            against: peers.iter().enumerate().map(peer).collect(),
        }
    }
}

/// What was measured, and on what.
#[derive(Debug, Serialize)]
pub(crate) struct Setup {
    version: &'static str,
    model: String,
    weights: Option<String>,
    processor: String,
    device: String,
    pub against: Vec<Peer>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Peer {
    /// Unique among the servers in the report.
    pub name: String,
    url: String,
    model: String,
}

impl Setup {
    pub fn summary(&self) -> String {
        let weights = self.weights.as_ref().map(|format| format!(" as {format}")).unwrap_or_default();
        format!("{}{weights} on {}: {}", self.model, self.processor, self.device)
    }

    pub fn peer_notes(&self) -> impl Iterator<Item = String> {
        self.against.iter().map(|Peer { name, url, model }| format!("{name} is {url}, serving {model}."))
    }
}

/// An engine behind a server on a free loopback port. Dropping it stops both.
pub(crate) struct Hosted {
    pub client: Client,
    running: Running,
}

struct Running {
    engine: Engine,
    stop: flume::Sender<()>,
    server: Option<JoinHandle<Result<(), skipfill_server::Error>>>,
}

impl Hosted {
    pub fn start(builder: EngineBuilder) -> Result<Self> {
        let (engine, server) = (builder.build()?, Server::bind((Ipv4Addr::LOCALHOST, 0).into(), Access::default())?);
        let url = format!("http://{}", server.address());
        let served = Served::new(Completer::new(engine.clone()), engine.model_name());
        let (stop, stopped) = flume::bounded(1);
        let server = thread::Builder::new().spawn(|| server.run(served, async move { _ = stopped.recv_async().await }));
        let running = Running { engine, stop, server: Some(server?) };
        Ok(Self { client: Client::connect(&url, None)?, running })
    }

    pub fn engine(&self) -> &Engine {
        &self.running.engine
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A server that failed has already failed its client's requests.
        _ = self.stop.send(());
        _ = self.server.take().map(JoinHandle::join);
        self.engine.close();
    }
}
