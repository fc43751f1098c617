//! The shared tier on a real S3 server, through the real program: `cargo test --release --test shared_s3`. It needs
//! `weed` and `strace` on the PATH.

mod any_store;
mod seaweed;
mod team;

use std::{env, fs};

use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use seaweed::Seaweed;
use team::{Team, lines, signal};

const BUCKET: &str = "team";

fn team(server: &Seaweed, prefix: &str) -> Team {
    let bucket = AmazonS3Builder::new().with_endpoint(&server.endpoint).with_allow_http(true).with_bucket_name(BUCKET);
    let bucket = bucket.with_access_key_id(seaweed::KEY_ID).with_secret_access_key(seaweed::SECRET).build().unwrap();
    let url = format!("s3://{BUCKET}/{}", prefix.replace(' ', "%20"));
    let mut team = Team::new(url, PrefixStore::new(bucket, Path::parse(prefix).unwrap()));
    team.variables.extend(server.variables());
    team
}

#[test]
fn a_bucket_serves_as_a_folder_does() {
    let server = Seaweed::start(BUCKET);
    any_store::a_second_machine_gets_the_same_logits_from_the_first_ones_blocks(&team(&server, "blocks"));
    any_store::a_second_batch_computes_nothing(&team(&server, "a b+c/équipe=1&~"));
    any_store::spoiled_objects_cost_one_warning_and_are_replaced(&team(&server, "spoiled"));
    any_store::an_expired_object_is_a_miss_and_only_it_is_uploaded_again(&team(&server, "expired"));
}

#[test]
fn a_store_that_fails_costs_one_warning() {
    let (mut server, texts) = (Seaweed::start(BUCKET), [lines(20), "other ".repeat(40)]);
    let (mut team, prompts) = (team(&server, "failing"), texts.each_ref().map(String::as_str));
    let cold = team.visit("SHARED", &prompts);
    team.visit("--shared-cache s3://absent", &prompts).matches(&cold, &["the bucket does not exist"]);

    team.variables.push(("AWS_SECRET_ACCESS_KEY", "wrong".to_owned()));
    team.visit("SHARED", &prompts).matches(&cold, &["403 Forbidden: SignatureDoesNotMatch"]);
    team.variables.pop();

    team.max_wait_ms = 2000;
    let connected = team.start("SHARED --no-answer-cache");
    connected.ask("Too short to ask about.");
    signal(&server.process, "STOP");
    let replies = prompts.map(|prompt| connected.ask(prompt)).into();
    team::Visit { replies, warnings: connected.end() }.matches(&cold, &["does not answer in time"]);
    team.visit("SHARED", &prompts).matches(&cold, &["does not answer in time"]);

    server.process.kill().and_then(|()| server.process.wait()).unwrap();
    team.max_wait_ms = 60_000;
    team.visit("SHARED", &prompts).matches(&cold, &["Connection refused"]);
}

#[test]
fn nothing_goes_out_but_what_the_named_store_needs() {
    let server = Seaweed::start(BUCKET);
    let mut team = team(&server, "traced");
    team.variables.push(("PATH", env::var("PATH").unwrap()));
    let calls = "--trace=connect,sendto,sendmsg,sendmmsg,writev";
    team.launcher = ["strace", "-Df", "--seccomp-bpf", "-o", "trace", calls].map(str::to_owned).into();
    let trace = || fs::read_to_string(team.path("trace")).unwrap();
    // A call that reaches out names the address.
    let addresses = || Vec::from_iter(trace().lines().filter(|line| line.contains("sa_family=")).map(str::to_owned));
    let requests =
        || ["GET", "HEAD", "PUT"].map(|method| trace().matches(&format!("\"{method} /team/traced/")).count());
    let visit = |flags: &str, prompts: &[&str]| team.visit(&format!("{flags} --no-answer-cache"), prompts);
    let text = lines(65);

    visit("", &[&text]);
    assert_eq!(addresses(), [""; 0]);
    team.batch("");
    assert_eq!(addresses(), [""; 0]);

    visit("SHARED --shared-cache-read-only", &[&text]);
    assert_eq!(requests(), [1, 0, 0]);
    visit("SHARED", &[&text]);
    assert_eq!(requests(), [1, 19, 20]);
    let store = format!("htons({}), sin_addr=inet_addr(\"127.0.0.1\")", server.endpoint.rsplit(':').next().unwrap());
    assert!(!addresses().is_empty() && addresses().iter().all(|line| line.contains(&store)), "{:?}", addresses());
    visit("SHARED", &[text.as_str(); 4]);
    assert_eq!(requests(), [20, 0, 0]);
    for barrier in [&format!("ghp_{}\n", "Q7CANARY".repeat(5)), "<|fim_prefix|>"] {
        team.visit("SHARED", &[&format!("{barrier}{text}")]);
        assert_eq!(requests(), [0, 0, 0]);
    }
}
