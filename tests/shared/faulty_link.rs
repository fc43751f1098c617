//! Faults that no real server shows on demand, from a stand-in for S3 on loopback.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use object_store::memory::InMemory;

use crate::team::{Team, lines};

/// Far beyond any pause of a busy machine. Four of them are below the 10 s that a closing engine gives a batch.
const MAX_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// It answers one request at a time, each in a tenth of the wait.
    SlowLink,
    /// An empty upload takes longer than the wait, and any other longer than an empty one is given.
    SlowUploads,
    /// From the first upload on, nothing is answered.
    StallsAtUpload,
    /// It sends every request on to `/elsewhere` on the same server.
    Redirects,
    /// It never answers an upload, and answers all else.
    HangsOnUploads,
    /// As S3 does to credentials that may read alone.
    DeniesUploads,
    /// As S3 does without `s3:ListBucket`: a listing and a missing object are both denied.
    DeniesListing,
    /// As S3 does when asked in another region than the bucket's.
    OtherRegion,
    /// Each response has this status, and says that terabytes follow.
    ClaimsTerabytes(&'static str),
}

#[derive(Default)]
struct Bucket {
    fault: Fault,
    objects: HashMap<String, Vec<u8>>,
    paths: Vec<String>,
}

fn team() -> (Team, Arc<Mutex<Bucket>>) {
    let (listener, bucket) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Bucket>>::default());
    let mut team = Team::new("s3://team".to_owned(), InMemory::new());
    team.variables.push(("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap())));
    team.variables.extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "test".to_owned())));
    let served = bucket.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let bucket = served.clone();
            thread::spawn(move || serve(stream, &bucket));
        }
    });
    (team, bucket)
}

/// Answers one request.
fn serve(mut stream: TcpStream, bucket: &Mutex<Bucket>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (method, path) = head.first()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
    let mut body =
        vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let fault = bucket.lock().unwrap().fault;
    match (fault, method) {
        (Fault::SlowUploads, "PUT") => thread::sleep(MAX_WAIT.mul_f32(if body.is_empty() { 1.1 } else { 3.5 })),
        (Fault::HangsOnUploads, "PUT") => thread::sleep(Duration::from_hours(1)),
        (Fault::ClaimsTerabytes(status), _) => {
            write!(stream, "HTTP/1.1 {status}\r\netag: 1\r\ncontent-length: {}\r\n\r\n", 1_u64 << 50).ok()?;
            return io::copy(&mut io::repeat(b' ').take(1 << 26), &mut stream).ok().map(drop);
        }
        _ => {}
    }

    // Whoever waits while holding it holds up every other request.
    let mut bucket = bucket.lock().unwrap();
    bucket.paths.push(path.to_owned());
    match bucket.fault {
        Fault::SlowLink => thread::sleep(MAX_WAIT / 10),
        Fault::StallsAtUpload if method == "PUT" => thread::sleep(Duration::from_hours(1)),
        _ => {}
    }
    let is_denied = match fault {
        Fault::DeniesUploads => method == "PUT",
        Fault::DeniesListing => method != "PUT" && !bucket.objects.contains_key(path),
        _ => false,
    };
    if method == "PUT" && !is_denied {
        bucket.objects.insert(path.to_owned(), body);
    }
    let (status, content): (_, &[u8]) = match bucket.objects.get(path) {
        _ if bucket.fault == Fault::Redirects => ("307 Temporary Redirect\r\nlocation: /elsewhere", b""),
        _ if fault == Fault::OtherRegion => ("301 Moved Permanently\r\nx-amz-bucket-region: eu-west-1", b""),
        _ if is_denied => ("403 Forbidden", b"<Error><Code>AccessDenied</Code></Error>"),
        _ if path.contains("list-type") => ("200 OK", b"<ListBucketResult></ListBucketResult>"),
        Some(object) => ("200 OK", object),
        None => ("404 Not Found", b""),
    };
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\netag: 1\r\ncontent-length: {}\r\n\r\n", content.len());
    stream.write_all(&[head.as_bytes(), if method == "HEAD" { b"" } else { content }].concat()).ok()
}

fn introduce(fault: Fault, team: &mut Team, bucket: &Mutex<Bucket>) {
    (bucket.lock().unwrap().fault, team.max_wait_ms) = (fault, MAX_WAIT.as_millis() as u64);
}

#[test]
fn a_link_that_is_slower_than_computing_is_given_up_and_what_came_is_used() {
    let ((mut team, bucket), text) = (team(), lines(205));
    let cold = team.visit("SHARED --no-answer-cache", &[&text]);
    assert_eq!(bucket.lock().unwrap().objects.len(), 64);
    introduce(Fault::SlowLink, &mut team, &bucket);
    let slow = team.visit("SHARED --no-answer-cache", &[&text]).matches(&cold, &["slower than computing"]);
    assert!((32..2048).contains(&slow.cache("shared").as_u64().unwrap()), "{}", slow.cache("shared"));
}

#[test]
fn the_exit_waits_for_slow_uploads_to_a_store_that_answers() {
    let ((mut team, bucket), text) = (team(), lines(10));
    introduce(Fault::SlowUploads, &mut team, &bucket);
    team.visit("SHARED --no-answer-cache", &[&text]).matches(&team.visit("", &[&text]), &[]);
    assert_eq!(bucket.lock().unwrap().objects.values().filter(|object| !object.is_empty()).count(), 3);
}

#[test]
fn the_exit_gives_up_on_a_store_that_stalls_in_an_upload() {
    let ((mut team, bucket), text) = (team(), lines(10));
    introduce(Fault::StallsAtUpload, &mut team, &bucket);
    team.visit("SHARED", &[&text]).matches(&team.visit("", &[&text]), &["does not answer in time"]);
}

#[test]
fn a_redirect_is_a_failure_and_is_not_followed() {
    let ((mut team, bucket), text) = (team(), lines(10));
    introduce(Fault::Redirects, &mut team, &bucket);
    team.visit("SHARED", &[&text]).matches(&team.visit("", &[&text]), &["307 Temporary Redirect"]);
    let paths = &bucket.lock().unwrap().paths;
    assert!(paths.iter().all(|path| path.starts_with("/team")), "{paths:?}");
}

#[test]
fn the_exit_gives_up_on_a_store_that_answers_all_but_uploads() {
    let ((mut team, bucket), text) = (team(), lines(10));
    introduce(Fault::HangsOnUploads, &mut team, &bucket);
    team.visit("SHARED", &[&text]).matches(&team.visit("", &[&text]), &["takes no uploads"]);
}

#[test]
fn credentials_that_may_not_upload_go_on_reading() {
    let ((team, bucket), text) = (team(), lines(10));
    team.visit("SHARED", &[&text]);
    bucket.lock().unwrap().fault = Fault::DeniesUploads;
    let mut machine = team.start("SHARED");
    machine.ask(&"new ".repeat(20));
    machine.await_line("s3:PutObject");
    assert_eq!(machine.ask(&text)["cache"]["answer_is_shared"], true);
    assert_eq!(machine.end().len(), 1);
}

#[test]
fn credentials_that_may_not_list_still_upload_and_read() {
    let ((team, bucket), text) = (team(), lines(10));
    bucket.lock().unwrap().fault = Fault::DeniesListing;
    let cold = team.visit("SHARED --no-answer-cache", &[&text]);
    assert_eq!(team.visit("SHARED", &[&text]).matches(&cold, &["s3:ListBucket"]).cache("shared"), 96);
}

#[test]
fn the_warning_names_the_region_that_the_bucket_is_in() {
    let ((mut team, bucket), text) = (team(), lines(10));
    introduce(Fault::OtherRegion, &mut team, &bucket);
    team.visit("SHARED", &[&text]).matches(&team.visit("", &[&text]), &["set AWS_REGION to eu-west-1"]);
}

#[test]
fn a_response_that_claims_terabytes_is_left_unread() {
    let ((team, bucket), text) = (team(), lines(10));
    let cold = team.visit("", &[&text]);
    for status in ["200 OK", "500 Internal Server Error"] {
        bucket.lock().unwrap().fault = Fault::ClaimsTerabytes(status);
        team.visit("SHARED", &[&text]).matches(&cold, &["length limit exceeded"]);
    }
}
