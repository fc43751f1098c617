use serde_json::json;
use skipfill_engine::Sampling;
use skipfill_tasks::{AssistantTurn, ChatRequest, Error, FinishReason, Tool, ToolChoice, Usage};
use skipfill_text::Message;

use crate::Project;

#[test]
fn a_turn_is_the_sum_of_its_events_and_is_cached_when_it_is_sent_back() {
    let engine = Project::new().engine();
    let schema = json!({ "properties": { "n": { "const": 1 } }, "required": ["n"], "additionalProperties": false });
    let mut request = ChatRequest {
        tools: vec![Tool::new("count", "Counts", schema)],
        tool_choice: ToolChoice { is_required: true, is_single: true, only: None },
        ..ChatRequest::new([Message::user("Go.")])
    };
    let start = |chat: &ChatRequest| chat.prepare(&engine)?.start(|request| request.sampling(Sampling::greedy()));
    let mut stream = start(&request).unwrap();
    let streamed: AssistantTurn = stream.by_ref().map(Result::unwrap).collect();
    let first = stream.finish().unwrap();
    assert_eq!((&first.turn, first.finish_reason), (&streamed, FinishReason::ToolCalls));
    assert_eq!((&*streamed.calls[0].name, &*streamed.calls[0].arguments), ("count", r#"{"n": 1}"#));

    request.messages.extend([streamed.into(), Message::user("Again.")]);
    let second = start(&request).unwrap().finish().unwrap();
    let [first, second] = [&first.reply, &second.reply].map(|reply| Usage::of(&[reply], 1));
    assert_eq!(second.cached, first.prompt + first.generated - 1);

    request.tool_choice.only = Some(vec!["other".into()]);
    assert!(matches!(start(&request), Err(Error::InvalidChat { field: "tool_choice", .. })));
}
