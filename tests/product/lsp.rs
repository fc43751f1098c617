//! `skipfill lsp`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use crate::complete::{MAIN, SHAPES, project};
use crate::harness::{Home, lines, wait_until};
use crate::lsp_client::{Editing, neovim};

const CANCELLED: i32 = -32800;

/// Stands in for a server. It passes on each request's body, with the connection on which the client waits.
fn listen(listener: TcpListener) -> Receiver<(String, TcpStream)> {
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let head = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
            let mut body = String::new();
            _ = socket.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body);
            _ = sender.send((body, socket.into_inner()));
        }
    });
    requests
}

/// A language server whose requests the test answers.
fn intercepted(home: &Home) -> (Editing, Receiver<(String, TcpStream)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (home.edit(&format!("--server http://{}", listener.local_addr().unwrap())), listen(listener))
}

/// The next request that is no warm-up.
fn keystroke(requests: &Receiver<(String, TcpStream)>) -> (Value, TcpStream) {
    let mut parsed =
        requests.iter().filter_map(|(body, socket)| Some((serde_json::from_str::<Value>(&body).ok()?, socket)));
    parsed.find(|(body, _)| body["n_predict"] != 0).unwrap()
}

#[test]
fn an_inline_completion_goes_at_the_cursor_with_the_line_ends_that_neovim_takes() {
    let home = Home::reciting("first,\nsecond");
    let mut editor = home.edit("-m tiny");
    assert_eq!(editor.capabilities["inlineCompletionProvider"], true);
    assert!(editor.capabilities["completionProvider"].is_null());
    editor.open("new.py", "a = 1\r\n\"😀é\" +\r\n");
    let id = editor.ask("new.py", 1, 10);
    let at = json!({ "line": 1, "character": 10 });
    let item = json!({ "insertText": "first,\nsecond", "range": { "start": at, "end": at } });
    assert_eq!(editor.response(id)["result"]["items"], json!([item]));
    assert!(editor.shut_down().success());
}

#[test]
fn the_null_capability_of_lsp_mode_counts_as_inline_completion() {
    let (home, capabilities) = (Home::new(), json!({ "textDocument": { "inlineCompletion": null } }));
    let editor = Editing::start(&home, &mut home.command("lsp -t 1 -m tiny", &[]), capabilities);
    assert!(editor.capabilities["completionProvider"].is_null(), "{}", editor.capabilities);
}

#[test]
fn a_client_without_inline_completion_gets_a_menu_item_that_repeats_the_word_in_utf16() {
    let home = Home::reciting("first,\nsecond");
    let mut editor = Editing::start(&home, &mut home.command("lsp -t 1 -m tiny --stdio", &[]), json!({}));
    assert_eq!(editor.capabilities["positionEncoding"], "utf-16");
    assert!(editor.capabilities["completionProvider"].is_object());
    editor.open("new.py", "a = 1\r\n\"😀\" + \r\n");
    editor.insert("new.py", 1, 7, "é_");
    let mut items = Value::Null;
    wait_until(|| {
        items = editor.call("textDocument/completion", editor.cursor("new.py", 1, 9))["result"]["items"].take();
        items != json!([])
    });
    let range = json!({ "start": { "line": 1, "character": 7 }, "end": { "line": 1, "character": 9 } });
    assert_eq!(items[0]["textEdit"], json!({ "range": range, "newText": "é_first,\r\nsecond" }));
    assert_eq!([&items[0]["label"], &items[0]["filterText"]], ["é_first, …", "é_first,"]);
    assert!(editor.heard.iter().all(|message| message["method"] != "$/progress"));
}

#[test]
fn a_keystroke_computes_a_few_tokens_and_suggests_the_same_cold_or_through_a_server() {
    let home = project();
    let text = format!("{MAIN}{}\n{}", lines(150), lines(40));
    let type_a_line = |flags: &str| {
        let mut editor = home.edit(&format!("--suggestion-tokens 8 {flags}"));
        editor.open("main.py", &text);
        let keys = "total = area(3) + 1".char_indices().map(|(column, key)| {
            editor.insert("main.py", 153, column, &key.to_string());
            (editor.suggest("main.py", 153, column + 1), editor.token_counts().1)
        });
        keys.unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let (suggestions, mut computed) = type_a_line("-m tiny");
    assert!(suggestions.iter().filter(|text| !text.is_empty()).count() > 9, "{suggestions:?}");
    computed.sort_unstable();
    assert!(computed[computed.len() / 2] <= 3, "{computed:?}");

    let server = home.serve("--api-key secret --no-disk-cache");
    assert_eq!(type_a_line(&format!("--server http://{} --server-key secret", server.client.address)).0, suggestions);

    // This passes each request on, and turns the cache off for it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, client) = (listener.local_addr().unwrap(), server.client.with_key("secret"));
    thread::spawn(move || {
        for (body, mut socket) in listen(listener) {
            let Ok(body) = serde_json::from_str(&body) else { continue };
            let body = crate::http::with(&body, json!({ "cache_prompt": false, "cache_salt": "cold" }));
            _ = write!(socket, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", client.call("/infill", &body));
        }
    });
    let (cold, computed) = type_a_line(&format!("--server http://{address}"));
    assert!(computed.iter().all(|&tokens| tokens > 768), "{computed:?}");
    assert_eq!(cold, suggestions);
}

#[test]
fn opening_a_file_caches_its_other_files() {
    let home = project();
    home.write("repo/shapes.py", format!("{SHAPES}{}", lines(30).replace("line", "#ine")));
    let server = home.serve("");
    let mut editor = home.edit(&format!("--server http://{}", server.client.address));
    editor.open("main.py", MAIN);
    wait_until(|| home.cache_holds("0027"));
    editor.suggest("main.py", 2, 6);
    let (reused, computed) = editor.token_counts();
    assert!(reused > 300 && computed < MAIN.len() + 4, "{reused} reused, {computed} computed");
}

#[test]
fn unsaved_buffers_count_until_they_are_closed() {
    let home = project();
    let (mut editor, requests) = intercepted(&home);
    let files = |editor: &mut Editing| {
        editor.ask("main.py", 2, 6);
        let (mut body, _) = keystroke(&requests);
        assert_eq!([&body["path"], &body["workspace"]["name"]], ["main.py", "repo"]);
        assert_eq!(body["temperature"], 0);
        body["workspace"]["files"].take()
    };
    let file = |path, text: &str, unsaved| json!({ "path": path, "text": text, "unsaved": unsaved });
    editor.open("main.py", MAIN);
    editor.open("shapes.py", &SHAPES.replace('\n', "\r\n"));
    assert_eq!(files(&mut editor), json!([file("shapes.py", SHAPES, false)]));
    editor.insert("shapes.py", 0, 0, "SIDES = 4\r\n");
    assert_eq!(files(&mut editor), json!([file("shapes.py", &format!("SIDES = 4\n{SHAPES}"), true)]));
    editor.close("shapes.py");
    editor.open("notes.txt", "Nothing imports this.\n");
    assert_eq!(
        files(&mut editor),
        json!([file("shapes.py", SHAPES, false), file("notes.txt", "Nothing imports this.\n", false)])
    );
}

#[test]
fn an_unsaved_import_far_above_the_cursor_counts() {
    let (home, text) = (project(), lines(5000));
    home.write("repo/main.py", &text);
    let (mut editor, requests) = intercepted(&home);
    editor.open("main.py", &text);
    let mut chosen_after_inserting = |line, text| {
        editor.insert("main.py", line, 0, text);
        editor.ask("main.py", 4999, 0);
        keystroke(&requests).0["workspace"]["files"][0]["path"].clone()
    };
    assert_eq!(chosen_after_inserting(4999, "a"), Value::Null);
    assert_eq!(chosen_after_inserting(0, "import shapes\n"), "shapes.py");
    assert_eq!(chosen_after_inserting(4999, "b"), "shapes.py");
}

#[test]
fn unsaved_text_never_reaches_the_disk() {
    for is_served in [false, true] {
        let home = project();
        let comment = |word: &str| format!("# {}\n", format!("{word} ").repeat(24));
        home.write("repo/notes.txt", comment("SAVED"));
        let server = is_served.then(|| home.serve(""));
        let mut editor = home.edit("-m tiny --suggestion-tokens 1");
        editor.open("notes.txt", &comment("SAVED"));
        editor.open("shapes.py", &format!("{}{SHAPES}", comment("OTHER")));
        editor.open("main.py", &format!("{}{MAIN}", comment("TYPED")));
        editor.suggest("main.py", 3, 6);
        let (reused, computed) = editor.token_counts();
        assert!(reused + computed > 3 * comment("SAVED").len(), "all three are in the prompt");
        assert!(editor.shut_down().success());
        wait_until(|| home.cache_holds("SAVED"));
        drop(server);
        assert!(!home.cache_holds("OTHER") && !home.cache_holds("TYPED"));
    }
}

#[test]
fn ignored_and_private_files_are_neither_completed_nor_shown() {
    let home = project();
    let key = format!("-----BEGIN {}-----\n{}\nhidden\n", "RSA PRIVATE KEY", "Ab0+".repeat(16));
    let files =
        [(".env", "TOKEN=hidden\n"), ("out.py", "hidden = 1\n"), ("notes.txt", &key), ("../id_rsa", "hidden\n")];
    home.write("repo/.gitignore", "out.py\n");
    home.write("repo/out.py", "hidden = 1\n");
    let (mut editor, requests) = intercepted(&home);
    for (name, text) in files {
        editor.open(name, text);
        editor.insert(name, 0, 0, " ");
        assert_eq!(editor.suggest(name, 0, 1), "");
    }
    editor.open("main.py", &format!("import out\n{MAIN}"));
    editor.ask("main.py", 3, 6);
    for (body, _) in requests.iter().filter(|(body, _)| !body.is_empty()) {
        assert!(body.contains("side * side") && !body.contains("hidden"), "{body}");
        if body.contains("print(") {
            break;
        }
    }
}

#[test]
fn a_new_request_an_edit_or_the_editor_cancels_the_last_and_ends_its_work() {
    let home = project();
    let (mut editor, requests) = intercepted(&home);
    editor.open("main.py", MAIN);
    let cancellations: [fn(&mut Editing, i32); 4] = [
        |editor, id| editor.notify("$/cancelRequest", json!({ "id": id })),
        |editor, _| editor.insert("main.py", 2, 6, "x"),
        |editor, _| editor.open("main.py", MAIN),
        |editor, _| _ = editor.ask("main.py", 2, 0),
    ];
    for cancel in cancellations {
        let id = editor.ask("main.py", 2, 6);
        let (_, mut socket) = keystroke(&requests);
        cancel(&mut editor, id);
        assert_eq!(editor.response(id)["error"]["code"], CANCELLED);
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0, "the server sees a hang-up");
    }
    assert!(editor.shut_down().success());
}

#[test]
fn the_users_own_server_is_used_and_a_stranger_who_takes_its_port_gets_no_text() {
    let home = Home::reciting("recited");
    let server = home.serve("");
    let is_loading = |message: &Value| message["params"]["value"]["message"] == "loading";
    let mut editor = home.edit("-m tiny");
    editor.open("new.py", "confidential =\n");
    assert_eq!(editor.suggest("new.py", 0, 14), "recited");
    assert!(!editor.heard.iter().any(is_loading));

    let address = server.client.address;
    drop(server);
    let (requests, (sender, bodies)) = (listen(TcpListener::bind(address).unwrap()), mpsc::channel());
    thread::spawn(move || {
        for (body, mut socket) in requests {
            _ = sender.send(body);
            _ = socket.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok");
        }
    });
    wait_until(|| editor.suggest("new.py", 0, 14) == "recited");
    assert!(editor.heard.iter().any(is_loading));
    let bodies = Vec::from_iter(bodies.try_iter());
    assert!(!bodies.is_empty() && bodies.iter().all(String::is_empty), "{bodies:?}");
}

#[test]
fn a_download_that_stalls_is_a_progress_report_and_holds_up_nothing() {
    let (home, silent_hub) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = home.command("lsp", &[]);
    command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    let mut editor = Editing::start(&home, &mut command, neovim());
    editor.wait_for(|message| {
        message["params"]["value"]["message"].as_str().is_some_and(|text| text.starts_with("downloading"))
    });
    editor.open("main.py", MAIN);
    assert_eq!(editor.suggest("main.py", 2, 6), "");
    assert!(editor.shut_down().success());
}

#[test]
fn a_failure_is_shown_once_and_the_editor_is_still_answered() {
    let home = project();
    let server = home.serve("--api-key secret");
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (flags, cause) in [
        ("-m ./absent.gguf".to_owned(), "absent.gguf"),
        ("--server localhost:1".to_owned(), "is not a server's address"),
        (format!("--server http://{closed_port}"), "does not answer"),
        (format!("--server http://{}", server.client.address), "401"),
    ] {
        let mut editor = home.edit(&flags);
        editor.open("main.py", MAIN);
        assert_eq!([5, 6].map(|column| editor.suggest("main.py", 2, column)), ["", ""]);
        let shown = editor.messages("window/showMessage");
        assert!(shown.len() == 1 && shown[0].contains(cause), "{shown:?}");
    }
}

#[test]
fn bad_messages_get_errors_and_the_session_goes_on() {
    let home = Home::reciting("recited");
    let mut editor = home.edit("-m tiny");
    assert_eq!(editor.call("textDocument/hover", json!({}))["error"]["code"], -32601);
    for params in [json!({}), editor.cursor("unopened.py", 0, 0)] {
        assert_eq!(editor.call("textDocument/inlineCompletion", params)["error"]["code"], -32602);
    }
    editor.notify("textDocument/didChange", json!([1]));
    editor.insert("unopened.py", 0, 0, "a");
    let unnamed = json!({ "uri": "untitled:1", "text": "a =" });
    editor.notify("textDocument/didOpen", json!({ "textDocument": unnamed }));
    let past_the_end = json!({ "textDocument": unnamed, "position": { "line": 99, "character": 99 } });
    let response = editor.call("textDocument/inlineCompletion", past_the_end);
    assert_eq!(response["result"]["items"][0]["insertText"], "recited");

    home.pipe("Content-Length: 8\r\n\r\nunsaved!", "lsp -m tiny", &[]).fails(&["Language Server Protocol"]);
}
