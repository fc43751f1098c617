//! What keeps a coding agent's cache whole, on a dense model and on a hybrid. A token is a byte, or a marker.

use std::fs;

use serde_json::json;
use skipfill_engine::{Engine, EngineBuilder, Finish, Reply, Request, Sampling};
use skipfill_models::synthetic::Spec;
use skipfill_tasks::{AssistantTurn, ChatRequest, PreparedChat, Tool};
use skipfill_text::{Boundary, Message, Role};
use tempfile::TempDir;

const DROPS_REASONING: &str = include_str!("../../../text/tests/templates/drops_reasoning.jinja");
const XML_CALLS: &str = include_str!("../../../text/tests/templates/xml_calls.jinja");
const NO_TOOLS: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n";
const JSON_CALL: &str = "<think>\nI should look at the file before I change anything in it.\n</think>\n\n\
    <tool_call>\n{\"name\":\"read\",\"arguments\":{\"path\":\"calc.py\"}}\n</tool_call>";
const XML_CALL: &str = " I should look.\n\n</think>\n<function=read><parameter=path>calc.py</parameter></function>";
const ANSWER: &str = "<think>\nNow I have seen enough of it to say what is wrong.\n</think>\n\nIt subtracts.";

struct Model {
    folder: TempDir,
    engine: Engine,
}

fn both_kinds(template: &str) -> [Model; 2] {
    [Spec::tiny(), Spec::tiny_hybrid()].map(|spec| Model::new(&spec, template))
}

impl Model {
    fn new(spec: &Spec, template: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Spec { context_length: 8192, ..spec.clone() }.write(&folder.path().join("tiny")).unwrap();
        fs::write(folder.path().join("tiny/chat_template.jinja"), template).unwrap();
        Self { engine: builder(&folder).build().unwrap(), folder }
    }

    fn restart(&mut self) {
        self.engine.close();
        self.engine = builder(&self.folder).build().unwrap();
    }

    fn ask(&self, chat: &ChatRequest, adjust: impl Fn(Request) -> Request) -> (PreparedChat, Request, Reply) {
        let prepared = chat.prepare(&self.engine).unwrap();
        let request = prepared.request(|request| adjust(request.max_tokens(4).sampling(Sampling::greedy())));
        let reply = self.engine.generate(request.clone()).unwrap().finish().unwrap();
        (prepared, request, reply)
    }

    /// The end of the prompt, as far as it has to be computed.
    fn computed(&self, chat: &ChatRequest) -> String {
        let (prepared, _, reply) = self.ask(chat, |request| request);
        self.engine.tokenizer().decode(&prepared.prompt().tokens[reply.cache.reused..])
    }

    /// Has `text` pass for the model's reply, and waits for the warm-up.
    fn say(&self, chat: &ChatRequest, text: &str) -> AssistantTurn {
        let (prepared, request, mut reply) = self.ask(chat, |request| request);
        (reply.text, reply.finish) = (text.to_owned(), Finish::End);
        prepared.warm_next_turn(&request, &reply).unwrap().unwrap().finish().unwrap();
        let mut parser = prepared.parser();
        parser.push(text).into_iter().chain(parser.finish(&Finish::End).0).collect()
    }
}

fn builder(folder: &TempDir) -> EngineBuilder {
    Engine::builder(folder.path().join("tiny")).threads(1).answer_cache(false).cache_dir(folder.path().join("cache"))
}

fn opening(folder: &str) -> ChatRequest {
    let schema = json!({ "properties": { "path": { "type": "string" }, "limit": { "type": "integer" } } });
    let system = format!("{folder} is where you work. {}", "Change little. ".repeat(20));
    let tools = vec![Tool::new("read", &"Reads a file. ".repeat(20), schema)];
    ChatRequest { tools, ..ChatRequest::new([Message::system(system), Message::user("Fix add.")]) }
}

fn then(chat: &ChatRequest, turn: AssistantTurn, role: Role, text: &str) -> ChatRequest {
    let mut chat = chat.clone();
    chat.messages.extend([turn.into(), Message::new(role, text)]);
    chat
}

#[test]
fn after_a_warm_up_a_step_computes_only_its_new_message_even_after_a_restart() {
    for (template, call, start) in [(DROPS_REASONING, JSON_CALL, ""), (XML_CALLS, XML_CALL, "<think>\n")] {
        for mut model in both_kinds(template) {
            let new = |role, text| format!("\n<|im_start|>{role}\n{text}<|im_end|>\n<|im_start|>assistant\n{start}");
            let chat = opening("/shop");
            let chat = then(&chat, model.say(&chat, call), Role::Tool, "a - b");
            assert_eq!(model.computed(&chat), new("tool", "a - b"));
            let chat = then(&chat, model.say(&chat, ANSWER), Role::User, "Why?");
            assert_eq!(model.computed(&chat), new("user", "Why?"));
            let chat = then(&chat, model.say(&chat, &ANSWER.repeat(2)), Role::User, "Thanks.");
            model.restart();
            assert_eq!(model.computed(&chat), new("user", "Thanks."));
        }
    }
}

#[test]
fn a_warm_up_changes_no_reply() {
    for model in both_kinds(DROPS_REASONING) {
        let chat = opening("/shop");
        let chat = then(&chat, model.say(&chat, ANSWER), Role::User, "Why?");
        let [warm, cold] =
            [true, false].map(|is_on| model.ask(&chat, |request| request.use_cache(is_on).logprobs(3)).2);
        assert!(warm.cache.reused > 0 && !warm.logprobs.is_empty());
        assert_eq!(warm.logprobs, cold.logprobs);
    }
}

#[test]
fn a_warm_up_stays_with_its_namespace_and_salt_and_never_follows_a_bypass() {
    let [model, _] = both_kinds(DROPS_REASONING);
    let (chat, scoped) = (opening("/shop"), |request: Request| request.namespace("ours").cache_salt("salt"));
    let warm_up = |adjust: &dyn Fn(Request) -> Request, finish| {
        let (prepared, request, mut reply) = model.ask(&chat, adjust);
        (reply.text, reply.finish) = (ANSWER.to_owned(), finish);
        prepared.warm_next_turn(&request, &reply).unwrap().map(|warm_up| warm_up.finish().unwrap().cache.prompt)
    };
    assert_eq!(warm_up(&|request| request.use_cache(false), Finish::End), None);
    assert_eq!(warm_up(&scoped, Finish::Interrupted), None);
    let warmed = warm_up(&scoped, Finish::End).unwrap();

    let turn = AssistantTurn { content: "It subtracts.".to_owned(), ..AssistantTurn::default() };
    let next = then(&chat, turn, Role::User, "Why?");
    let reused = |adjust: &dyn Fn(Request) -> Request| model.ask(&next, adjust).2.cache.reused;
    assert_eq!(reused(&|request| request.namespace("ours")), 0);
    assert_eq!(reused(&|request| request.cache_salt("salt")), 0);
    assert_eq!(reused(&scoped), warmed);
}

#[test]
fn a_secret_in_dropped_reasoning_keeps_the_warmed_answer_off_the_disk() {
    for has_secret in [false, true] {
        let [mut model, _] = both_kinds(DROPS_REASONING);
        let (mut chat, answer) = (opening("/shop"), "Log in with x7Kq9ZpL2mVw and then try it once more, please.");
        let value = if has_secret { "\"x7Kq9ZpL2mVw\"" } else { "ask()" };
        let reasoning = format!("The file has\npassword = {value}\nin it.");
        chat = then(&chat, AssistantTurn { reasoning, ..AssistantTurn::default() }, Role::Tool, "Done.");
        chat = then(&chat, model.say(&chat, answer), Role::User, "Why?");
        model.restart();
        assert_eq!(model.computed(&chat).contains(answer), has_secret);
    }
}

#[test]
fn a_long_history_that_was_clean_hides_no_secret_in_a_new_or_a_changed_message() {
    let model = Model::new(&Spec { layers: 1, ..Spec::tiny() }, NO_TOOLS);
    let clean = ChatRequest::new(vec![Message::user("Nothing to see. ".repeat(30)); 12]);
    let found = |chat: &ChatRequest| {
        let (prepared, _, reply) = model.ask(chat, |request| request.max_tokens(0));
        reply.cache.secret.map(|secret| model.engine.tokenizer().decode(&prepared.prompt().tokens[secret.position..]))
    };
    let secret = Message::user(format!("{}_{}", "ghp", "x7Kq9ZpL2mVw4Rt8Yb3Nc6Hd1Fg5Js0Ae2Uz"));
    for index in [12, 6, 0] {
        assert_eq!(found(&clean), None);
        let mut chat = clean.clone();
        chat.messages.insert(index, secret.clone());
        // The second time, the text before the secret is known to be clean.
        for _ in 0..2 {
            assert!(found(&chat).unwrap().starts_with(&secret.content));
        }
    }
}

#[test]
fn tools_that_skipfill_writes_or_a_template_puts_first_are_reused_in_another_folder() {
    for template in [NO_TOOLS, XML_CALLS] {
        for mut model in both_kinds(template) {
            model.computed(&opening("/shop"));
            model.restart();
            assert!(model.computed(&opening("~/garden")).starts_with("~/garden is where"));
        }
    }
    // A template that puts them last is not reordered.
    let [model, _] = both_kinds(DROPS_REASONING);
    let prepared = opening("/shop").prepare(&model.engine).unwrap();
    let kinds = prepared.prompt().boundaries().iter().map(|&(_, kind)| kind);
    assert!(kinds.take(2).eq([Boundary::SystemEnd, Boundary::ToolsEnd]));
}

#[test]
fn conversations_that_part_inside_a_message_reuse_all_that_they_share_from_the_third_on() {
    for mut model in both_kinds(XML_CALLS) {
        let computed = ["Fix add.", "Run the tests.", "Explain it."].map(|task| {
            let mut chat = opening("/shop");
            chat.messages[1].content = format!("{}\n{task}", "Keep functions short. ".repeat(5).trim_end());
            model.restart();
            model.computed(&chat)
        });
        assert!(computed[2].starts_with("Explain it."), "{computed:?}");
    }
}

#[test]
fn a_later_system_message_leaves_the_history_cached() {
    for (template, call) in [(DROPS_REASONING, JSON_CALL), (XML_CALLS, XML_CALL), (NO_TOOLS, JSON_CALL)] {
        for model in both_kinds(template) {
            let chat = opening("/shop");
            let mut chat = then(&chat, model.say(&chat, call), Role::Tool, "a - b");
            chat.messages.push(Message::system("Hurry."));
            let computed = model.computed(&chat);
            assert!(computed.starts_with("\n<|im_start|>") && computed.contains("Hurry."), "{computed}");
            assert!(!computed.contains("calc.py"), "{computed}");
        }
    }
}

#[test]
fn reasoning_renders_alike_however_a_client_trims_it() {
    for model in both_kinds(XML_CALLS) {
        let chat = opening("/shop");
        let turn = model.say(&chat, XML_CALL);
        assert_eq!(turn.reasoning, "I should look.");
        for (number, reasoning) in ["I should look.", "\nI should look.\n", " I should look.\n\n"].iter().enumerate() {
            let turn = AssistantTurn { reasoning: (*reasoning).to_owned(), ..turn.clone() };
            assert!(!model.computed(&then(&chat, turn, Role::Tool, &number.to_string())).contains("look"));
        }
    }
}

#[test]
fn a_call_may_come_back_serialized_anew_and_an_added_argument_costs_no_more_than_its_turn() {
    for (template, call) in [(DROPS_REASONING, JSON_CALL), (XML_CALLS, XML_CALL)] {
        for model in both_kinds(template) {
            let chat = opening("/shop");
            let turn = model.say(&chat, call);
            let computed_with = |arguments: &str| {
                let mut turn = turn.clone();
                (turn.calls[0].arguments, turn.calls[0].id) = (arguments.to_owned(), "call_7".to_owned());
                model.computed(&then(&chat, turn, Role::Tool, "a - b"))
            };
            assert!(computed_with("{\n  \"path\": \"calc\\u002epy\"\n}").starts_with("\n<|im_start|>tool"));
            let computed = computed_with(r#"{"path":"calc.py","limit":100}"#);
            assert!(computed.contains("100") && !computed.contains("Fix add."), "{computed}");
        }
    }
}

#[test]
fn a_title_and_a_request_that_branches_off_leave_the_next_step_cached() {
    for model in both_kinds(DROPS_REASONING) {
        let chat = opening("/shop");
        let turn = model.say(&chat, ANSWER);
        model.say(&then(&chat, turn.clone(), Role::User, &"Note what to remember. ".repeat(20)), "Nothing.");
        model.say(&ChatRequest::new([Message::system("Write a title."), Message::user("Fix add.")]), "A bug in add");
        let computed = model.computed(&then(&chat, turn, Role::User, "Why?"));
        assert!(!computed.contains("subtracts") && computed.contains("Why?"), "{computed}");
    }
}
