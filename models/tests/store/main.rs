//! Finding, downloading, listing and removing models, against a mock hub.

mod foreign;
mod gguf;
mod headers;
mod mock_hub;
mod resuming;

use std::{
    cell::RefCell,
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    thread,
};

use gguf::Gguf;
use mock_hub::{Fault, ID, MockHub, TOKEN};
use serde_json::json;
use skipfill_models::{Checkpoint, Error, store};
use temp_env::with_var;

fn pull(name: &str) -> Result<PathBuf, Error> {
    store::pull(name, None, &|_, _| {})
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause) && !message.contains('\n'), "{message:?} does not mention {cause:?}");
}

fn assert_loads(path: &Path) {
    assert!(Checkpoint::open(path, None).unwrap().load_text().unwrap().chat_template.is_some());
}

fn assert_not_downloaded(name: &str) {
    assert!(matches!(store::locate(name), Err(Error::NotDownloaded { .. })));
}

#[test]
fn a_pulled_model_is_found_listed_and_removed_without_the_network() {
    MockHub::run(|hub| {
        let size = hub.state().files.values().map(|bytes| bytes.len() as u64).sum();
        hub.add("onnx/model.onnx", b"not needed");
        assert_not_downloaded(ID);
        assert_eq!(store::list().unwrap(), []);

        let reports = RefCell::new(Vec::new());
        let path = store::pull(ID, None, &|done, total| reports.borrow_mut().push((done, total))).unwrap();
        assert_loads(&path);
        assert!(reports.borrow().is_sorted() && reports.borrow().last() == Some(&(size, size)));
        assert_eq!(hub.downloads(), ["config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"]);
        assert!(path.ends_with(fs::read_to_string(hub.cached().join("refs/main")).unwrap()));

        assert_eq!(store::display_name(path.as_ref()), ID);

        hub.state().requests.clear();
        assert_eq!([store::locate(ID).unwrap(), pull(ID).unwrap()], [path.clone(), path.clone()]);
        assert_eq!(store::list().unwrap(), [store::Stored { name: ID.to_owned(), path, bytes: size }]);
        assert!(store::remove(ID).unwrap() >= size && !hub.cached().exists());
        assert_fails(store::remove(ID), "no such model is downloaded");
        assert_eq!(hub.state().requests, [""; 0]);
    });
}

#[test]
fn a_catalog_name_for_a_gguf_means_that_one_file_of_its_repository() {
    MockHub::run(|hub| {
        let (name, repository) = ("qwen3.6-35b-a3b", "ggml-org/Qwen3.6-35B-A3B-GGUF");
        let snapshot = hub.cached().with_file_name("models--ggml-org--Qwen3.6-35B-A3B-GGUF").join("snapshots/main");
        let files = ["Qwen3.6-35B-A3B-Q4_K_M.gguf", "Qwen3.6-35B-A3B-Q8_0.gguf"].map(|file| snapshot.join(file));
        fs::create_dir_all(&snapshot).unwrap();
        files.iter().for_each(|file| fs::write(file, Gguf::TINY.bytes()).unwrap());

        assert_eq!([name, &format!("{name}:Q8_0")].map(|name| store::locate(name).unwrap()), files);
        let listed = Vec::from_iter(store::list().unwrap().into_iter().map(|model| model.name));
        assert_eq!(listed, [&format!("{repository}:Qwen3.6-35B-A3B-Q8_0.gguf"), name]);
        store::remove(name).unwrap();
        assert_not_downloaded(name);
        assert!(files[1].exists());
    });
}

#[test]
fn a_failed_download_is_never_taken_for_a_whole_one() {
    for (fault, cause) in [
        (Fault::HangUpAt(999), "failed"),
        (Fault::FlippedBit, "the hash"),
        (Fault::ErrorPage, "20 bytes"),
        (Fault::Silence, "nothing for 2 s"),
    ] {
        MockHub::run(|hub| {
            hub.state().fault = Some(fault);
            with_var("HF_HUB_DOWNLOAD_TIMEOUT", (fault == Fault::Silence).then_some("2"), || {
                assert_fails(pull(ID), cause)
            });
            assert_not_downloaded(ID);
            assert_eq!(store::list().unwrap(), []);
            if fault == Fault::Silence {
                assert!(store::remove(ID).unwrap() > 0 && !hub.cached().exists());
            } else {
                hub.state().fault = None;
                assert_loads(&pull(ID).unwrap());
            }
        });
    }
}

#[test]
fn a_sharded_model_needs_every_shard() {
    MockHub::run(|hub| {
        let weights = hub.state().files.remove("model.safetensors").unwrap();
        let index = json!({ "weight_map": { "x": "a.safetensors", "y": "b.safetensors" } });
        hub.add("model.safetensors.index.json", index.to_string().as_bytes());
        hub.add("a.safetensors", &weights);
        assert_fails(pull(ID), "has no b.safetensors");
        hub.add("b.safetensors", b"\x02\0\0\0\0\0\0\0{}");
        let path = pull(ID).unwrap();
        assert_loads(&path);
        fs::remove_file(path.join("b.safetensors").canonicalize().unwrap()).unwrap();
        assert_not_downloaded(ID);
        assert_loads(&pull(ID).unwrap());
    });
}

#[test]
fn a_snapshot_that_another_tool_left_without_the_chat_template_is_completed() {
    MockHub::run(|_| {
        fs::remove_file(pull(ID).unwrap().join("tokenizer_config.json")).unwrap();
        assert_not_downloaded(ID);
        assert_loads(&pull(ID).unwrap());
    });
}

#[test]
fn pulls_at_the_same_time_download_once() {
    MockHub::run(|hub| {
        thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| assert_loads(&pull(ID).unwrap()))).map(|pull| pull.join().unwrap())
        });
        assert_eq!(hub.downloads().len(), 4);
    });
}

#[test]
fn each_refusal_names_its_cause() {
    MockHub::run(|hub| {
        with_var("HF_HUB_OFFLINE", Some("True"), || assert_fails(pull(ID), "HF_HUB_OFFLINE"));
        with_var("TRANSFORMERS_OFFLINE", Some("1"), || assert_fails(pull(ID), "TRANSFORMERS_OFFLINE"));
        assert_eq!(hub.state().requests, [""; 0]);
        let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        with_var("HF_ENDPOINT", Some(closed), || assert_fails(pull(ID), "check the network"));
        with_var("HF_ENDPOINT", Some("no url"), || assert_fails(pull(ID), "HF_ENDPOINT"));
        assert_fails(pull("maker/absent"), "no such repository");
        assert_fails(pull("maker/tiny:Q8_0"), "no GGUF");
        hub.state().gated = true;
        assert_fails(pull(ID), "gated");
        with_var("HF_TOKEN", Some(TOKEN), || assert_loads(&pull(ID).unwrap()));
    });
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_come() {
    MockHub::run(|hub| {
        hub.add("config.json", br#"{ "model_type": "bert" }"#);
        assert_fails(pull(ID), "\"bert\" is not supported");
        assert_eq!(hub.downloads(), ["config.json"]);
    });
}

#[test]
fn a_name_that_is_no_hub_id_stays_on_this_machine() {
    MockHub::run(|hub| {
        for path in ["./absent", "../absent", "/absent/model", "models/absent.gguf", "absent.gguf", "a/b/c", "a b/c"] {
            assert!(matches!(store::locate(path), Err(Error::File { .. })), "{path}");
        }
        for name in ["", "..", "a/..", "../a", "a--b/c", "a/b/c", "a/b:", "a/b?c"] {
            assert!(matches!(pull(name), Err(Error::UnknownName { .. })), "{name}");
        }
        assert_fails(store::locate("smolm2-135m"), "did you mean smollm2-135m?");
        assert_eq!(store::locate(hub.home.path()).unwrap(), hub.home.path());
        assert_eq!(hub.state().requests, [""; 0]);
    });
}

#[test]
fn the_cache_variables_are_honoured() {
    MockHub::run(|hub| {
        let elsewhere = hub.home.path().join("elsewhere");
        with_var("HF_HUB_CACHE", Some(&elsewhere), || assert!(pull(ID).unwrap().starts_with(&elsewhere)));
        assert_not_downloaded(ID);
        with_var("HF_HUB_CACHE", Some(""), || assert!(pull(ID).unwrap().starts_with(hub.cached())));
    });
}

#[test]
fn ggufs_of_one_repository_come_and_go_separately() {
    MockHub::run(|hub| {
        hub.state().files.clear();
        let [whole, first, second] = [(0, 1), (0, 2), (1, 2)].map(|part| Gguf { part, ..Gguf::TINY }.bytes());
        hub.add("m-q4_0.gguf", &whole);
        hub.add("m-f16.gguf", b"not asked for");
        hub.add("m-q8_0-00001-of-00002.gguf", &first);
        hub.add("m-q8_0-00002-of-00002.gguf", &second);
        assert_fails(pull("maker/tiny:Q6_K"), "among m-f16.gguf, m-q4_0.gguf, m-q8_0-00001-of-00002.gguf");
        let split = pull(ID).unwrap();
        assert_loads(&split);
        assert_eq!(hub.state().sent, first.len() + second.len());
        assert_not_downloaded("maker/tiny:Q4_0");

        hub.state().commit += 1;
        let small = pull("maker/tiny:Q4_0").unwrap();
        assert_eq!(store::locate("maker/tiny:Q8_0").unwrap(), split);
        assert_fails(store::remove("maker/tiny:F16"), "no such model");
        assert!(store::remove("maker/tiny:Q8_0").unwrap() == (first.len() + second.len()) as u64 && !split.exists());
        assert_eq!(fs::read(&small).unwrap(), whole);
        for name in ["hf.co/maker/tiny:Q4_0", "https://huggingface.co/maker/tiny:q4_0", "hf.co/maker/tiny:latest"] {
            assert_eq!([store::locate(name).unwrap(), pull(name).unwrap()], [small.clone(), small.clone()]);
        }
        assert_not_downloaded("hf.co/maker/tiny:F16");
        assert_eq!(
            store::display_name(small.canonicalize().unwrap().as_ref()),
            if cfg!(unix) { "maker/tiny:m-q4_0.gguf" } else { "m-q4_0.gguf" }
        );
    });
}

#[test]
fn pulling_to_a_folder_gives_real_files_and_overwrites_none() {
    MockHub::run(|hub| {
        let folder = hub.home.path().join("usb stick/tiny");
        let pull_to = || store::pull(ID, Some(&folder), &|_, _| {});
        assert_eq!([pull_to().unwrap(), pull_to().unwrap()], [folder.clone(), folder.clone()]);
        store::remove(ID).unwrap();
        assert_loads(&folder);
        fs::write(folder.join("config.json"), "mine").unwrap();
        assert_fails(pull_to(), "a different file is already there");
        assert_eq!(fs::read(folder.join("config.json")).unwrap(), b"mine");
    });
}

#[cfg(unix)]
#[test]
fn removing_spares_what_is_not_a_downloaded_model() {
    use std::os::unix::fs::symlink;
    MockHub::run(|hub| {
        let own = hub.home.path().join("original");
        assert_fails(store::remove(own.to_str().unwrap()), "it is a path");

        let snapshot = pull(ID).unwrap();
        fs::write(snapshot.join("notes.txt"), "mine").unwrap();
        symlink(fs::read_link(snapshot.join("tokenizer.json")).unwrap(), snapshot.join("same content.json")).unwrap();
        fs::remove_file(snapshot.join("config.json")).unwrap();
        symlink(own.join("config.json"), snapshot.join("config.json")).unwrap();
        symlink(&own, hub.cached().join("snapshots/linked")).unwrap();
        let weights = snapshot.join("model.safetensors").canonicalize().unwrap();
        store::remove(ID).unwrap();
        assert!(
            !weights.exists() && snapshot.join("notes.txt").exists() && snapshot.join("same content.json").exists()
        );
        assert_loads(&own);

        let other = hub.home.path().join("hub/models--maker--bert/snapshots/0");
        fs::create_dir_all(&other).unwrap();
        fs::write(other.join("config.json"), r#"{ "model_type": "bert" }"#).unwrap();
        fs::write(other.join("model.safetensors"), "weights").unwrap();
        assert_fails(store::remove("maker/bert"), "no such model");
        assert!(other.join("model.safetensors").exists());
    });
}

#[cfg(unix)]
#[test]
fn the_saved_token_is_found_where_the_cache_is() {
    MockHub::run(|hub| {
        hub.state().gated = true;
        fs::write(hub.home.path().join("token"), format!("{TOKEN}\n")).unwrap();
        temp_env::with_vars([("HOME", hub.home.path().to_str()), ("HF_HOME", Some("~"))], || {
            with_var("HF_HUB_DISABLE_IMPLICIT_TOKEN", Some("1"), || assert_fails(pull(ID), "gated"));
            assert!(pull(ID).unwrap().starts_with(hub.cached()));
        });
    });
}

#[cfg(unix)]
#[test]
fn a_blob_that_repositories_share_goes_with_the_last_of_them() {
    use std::os::unix::fs::symlink;
    MockHub::run(|hub| {
        let cache = hub.home.path().join("hub");
        let (shared, other) = (cache.join("blobs/ab/abcd"), cache.join("models--maker--copy/blobs/1"));
        let blob = pull(ID).unwrap().join("model.safetensors").canonicalize().unwrap();
        let size = blob.metadata().unwrap().len();
        [&shared, &other].iter().for_each(|file| fs::create_dir_all(file.parent().unwrap()).unwrap());
        fs::rename(&blob, &shared).unwrap();
        [&blob, &other].iter().for_each(|link| symlink(&shared, link).unwrap());
        let links = format!("models--maker--tiny/blobs/{}\n", blob.file_name().unwrap().display());
        fs::write(shared.with_extension("refs"), links + "models--maker--copy/blobs/1\n").unwrap();

        assert_loads(&store::locate(ID).unwrap());
        assert!(store::remove(ID).unwrap() < size && other.exists());
        assert!(store::remove("maker/copy").unwrap() == size && !shared.exists());
    });
}
