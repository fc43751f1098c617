//! Loading and unloading while the server runs. It runs in this process, with a loader whose memory is made up.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use serde_json::json;
use skipfill::server::{Access, Loader, PinnedModel, Served, Server};
use skipfill::{Completer, Engine, Error};
use skipfill_models::synthetic::Spec;

use crate::harness::Home;
use crate::http::Client;
use crate::monitor::metric;
use crate::several_models::{answerer, ask, listed};

const PATH: &str = "/completion";
/// Each weighs 100, and two of them fit.
const SMALL: [&str; 3] = ["smollm2-135m", "smollm2-360m", "qwen3-0.6b"];
const MEDIUM: &str = "qwen3-1.7b";
const HUGE: &str = "qwen3-4b";
const MEMORY: u64 = 250;

struct Machine {
    home: Home,
    engines: Mutex<HashMap<String, Engine>>,
    loads: Mutex<Vec<String>>,
    /// A load tells of its start here, then waits for the answer: whether it succeeds.
    gate: Mutex<Option<mpsc::Sender<mpsc::Sender<bool>>>>,
}

struct Fake(Arc<Machine>);

fn weight(name: &str) -> u64 {
    match name {
        "pinned" => 0,
        MEDIUM => 200,
        HUGE => 300,
        _ => 100,
    }
}

impl Loader for Fake {
    fn weight_bytes(&self, source: &OsStr) -> Result<u64, Error> {
        Ok(weight(source.to_str().unwrap()))
    }

    fn spare_bytes(&self) -> u64 {
        let engines = self.0.engines.lock().unwrap();
        MEMORY - engines.iter().filter(|(_, engine)| !engine.has_stopped()).map(|(name, _)| weight(name)).sum::<u64>()
    }

    fn load(&self, source: &OsStr) -> Result<Completer, Error> {
        let name = source.to_str().unwrap();
        assert!(weight(name) <= self.spare_bytes(), "{name} is loaded before there is room");
        if let Some(gate) = self.0.gate.lock().unwrap().take() {
            let (answer, answered) = mpsc::channel();
            gate.send(answer).unwrap();
            answered.recv().unwrap().then_some(()).ok_or(Error::InvalidSetting("the disk is gone".to_owned()))?;
        }
        let engine = self.0.home.engine();
        self.0.loads.lock().unwrap().push(name.to_owned());
        self.0.engines.lock().unwrap().insert(name.to_owned(), engine.clone());
        Ok(Completer::new(engine))
    }
}

impl Machine {
    /// Holds up the next load.
    fn close_gate(&self) -> mpsc::Receiver<mpsc::Sender<bool>> {
        let (gate, started) = mpsc::channel();
        *self.gate.lock().unwrap() = Some(gate);
        started
    }

    fn fail(&self, name: &str) {
        self.engines.lock().unwrap()[name].close();
    }
}

fn serve() -> (Arc<Machine>, Client) {
    let (home, (engines, loads, gate)) =
        (Home::with(&Spec { context_length: 1 << 17, ..Spec::tiny() }), Default::default());
    let machine = Arc::new(Machine { home, engines, loads, gate });
    let loader = Fake(machine.clone());
    let completer = loader.load("pinned".as_ref()).unwrap();
    let pinned = PinnedModel { name: "pinned".to_owned(), source: "pinned".into(), completer };
    let server = Server::bind(([127, 0, 0, 1], 0).into(), Access::default()).unwrap();
    let (client, served) = (Client::new(server.address()), Served::several(vec![pinned], Some(Box::new(loader))));
    thread::spawn(|| server.run(served, std::future::pending()));
    (machine, client)
}

#[test]
fn the_least_recently_used_model_makes_room_and_one_that_cannot_fit_unloads_nothing() {
    let ((machine, client), [first, second, third]) = (serve(), SMALL);
    for name in [first, second, first, third] {
        assert_eq!(answerer(client, PATH, name), name);
    }
    assert_eq!(listed(client), ["pinned", first, third]);
    client.post(&ask(PATH, HUGE)).refuses(404, &[HUGE, "345 B of RAM", "250 B", "smaller"]);
    assert_eq!(listed(client), ["pinned", first, third]);
    assert_eq!(answerer(client, PATH, MEDIUM), MEDIUM);
    assert_eq!(listed(client), ["pinned", MEDIUM]);
    assert_eq!(*machine.loads.lock().unwrap(), ["pinned", first, second, third, MEDIUM]);
}

#[test]
fn a_model_that_is_answering_is_not_unloaded() {
    let ((_machine, client), [busy, idle, third]) = (serve(), SMALL);
    // A reply that nobody reads cannot end.
    let endless = json!({ "model": busy, "prompt": "a", "n_predict": -1, "ignore_eos": true, "stream": true, "n": 16 });
    let mut socket = client.open(&endless);
    socket.read_exact(&mut [0]).unwrap();
    answerer(client, PATH, idle);
    client.post(&ask(PATH, MEDIUM)).refuses(503, &[MEDIUM, "in use"]);
    assert_eq!(listed(client), ["pinned", busy, idle]);
    answerer(client, PATH, third);
    assert_eq!(listed(client), ["pinned", busy, third]);
}

#[test]
fn requests_share_one_load_and_it_holds_up_no_other_model() {
    let (machine, client) = serve();
    let started = machine.close_gate();
    thread::scope(|scope| {
        let waiting = [(); 8].map(|()| scope.spawn(|| answerer(client, PATH, SMALL[0])));
        let finish = started.recv().unwrap();
        assert_eq!(answerer(client, PATH, "pinned"), "pinned");
        client.send("GET", "/health", &[], "").json();
        finish.send(true).unwrap();
        assert_eq!(waiting.map(|request| request.join().unwrap()), [SMALL[0]; 8]);
    });
    assert_eq!(*machine.loads.lock().unwrap(), ["pinned", SMALL[0]]);
}

#[test]
fn a_failed_model_shows_in_health_and_its_next_request_loads_it_again() {
    let (machine, client) = serve();
    let health = || client.send("GET", "/health", &[], "");
    let before = client.complete(&ask(PATH, SMALL[0]))["content"].take();
    for (failed, other) in [("pinned", SMALL[0]), (SMALL[0], "pinned")] {
        machine.fail(failed);
        assert_eq!(answerer(client, PATH, other), other);
        health().refuses(503, &[&format!("{failed} has failed")]);
        assert!(health().body.contains(&json!({ "id": other, "status": "ok" }).to_string()));
        assert_eq!([failed, other].map(|name| metric(client, &format!("model_up{{model=\"{name}\""))), [0.0, 1.0]);
        assert_eq!(client.complete(&ask(PATH, failed))["content"], before);
        assert_eq!(health().json()["status"], "ok");
    }

    machine.fail("pinned");
    let started = machine.close_gate();
    thread::spawn(move || started.recv().unwrap().send(false));
    client.post(&ask(PATH, "pinned")).refuses(503, &["cannot be loaded again", "the disk is gone"]);
    assert_eq!(health().status, 503);
    assert_eq!((answerer(client, PATH, "pinned").as_str(), health().status), ("pinned", 200));
    assert_eq!(listed(client), ["pinned", SMALL[0]]);
}
