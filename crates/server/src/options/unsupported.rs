//! Fields of other servers that would change a reply, and are refused rather than ignored.

use serde_json::Value;

use crate::failure::Failure;
use crate::fields::Fields;

/// A field, with a test for the values that ask for nothing. Clients send those as a matter of course.
type Unsupported = (&'static str, fn(&Value) -> bool);

/// A sampler's own settings, such as `mirostat_tau`, do nothing while the field listed here is neutral.
const EVERYWHERE: &[Unsupported] = &[
    // llama.cpp's
    ("adaptive_target", is_negative),
    ("dry_multiplier", is_zero),
    ("dynatemp_range", is_at_most::<0>),
    ("grammar", is_empty),
    ("image_data", is_empty),
    ("lora", is_empty),
    ("min_keep", is_at_most::<1>),
    ("mirostat", is_zero),
    ("post_sampling_probs", is_false),
    ("preserved_tokens", is_empty),
    ("tfs_z", is_one),
    ("top_n_sigma", is_at_most::<0>),
    ("typical_p", is_one),
    ("xtc_probability", is_zero),
    // vLLM's
    ("allowed_token_ids", never),
    ("bad_words", is_empty),
    ("guided_choice", never),
    ("guided_grammar", never),
    ("guided_json", never),
    ("guided_regex", never),
    ("include_stop_str_in_output", is_false),
    ("min_tokens", is_zero),
    ("prompt_embeds", never),
    ("prompt_logprobs", never),
    ("return_tokens_as_token_ids", is_false),
    ("skip_special_tokens", is_true),
    ("stop_token_ids", is_empty),
    ("structured_outputs", never),
    ("truncate_prompt_tokens", never),
    ("use_beam_search", is_false),
];

const IN_CHAT: &[Unsupported] = &[
    ("add_generation_prompt", is_true),
    ("audio", never),
    ("chat_template", never),
    ("continue_final_message", is_false),
    ("documents", is_empty),
    ("function_call", |value| value == "none"),
    ("functions", is_empty),
    ("modalities", |value| value.as_array().is_some_and(|kinds| kinds.iter().all(|kind| kind == "text"))),
    ("moderation", never),
    ("reasoning_budget_tokens", is_negative),
    ("reasoning_format", |value| value == "auto" || value == "deepseek"),
    ("thinking_budget_tokens", is_negative),
    ("verbosity", |value| value == "medium"),
    ("web_search_options", never),
];

/// The server stores no responses, and gives no log probabilities on this route.
const IN_RESPONSES: &[Unsupported] = &[
    ("background", is_false),
    ("conversation", never),
    ("include", |value| {
        value.as_array().is_some_and(|all| all.iter().all(|one| one != "message.output_text.logprobs"))
    }),
    ("moderation", never),
    ("previous_response_id", never),
    ("prompt", never),
];

/// Fields that only some routes take. Elsewhere they are a mistake that would go unnoticed: a `suffix` sent to
/// `/completion` would get a suggestion that knows nothing of it.
const PARTICULAR: [(&[Route], &[Unsupported]); 5] = [
    (&[Route::Completion, Route::Infill], &[("n_probs", is_at_most::<0>)]),
    (
        &[Route::Infill],
        &[
            ("input_extra", is_empty),
            ("input_prefix", is_empty),
            ("input_suffix", is_empty),
            ("n_indent", is_at_most::<0>),
            ("t_max_predict_ms", is_at_most::<0>),
        ],
    ),
    (&[Route::TextCompletion], &[("echo", is_false), ("suffix", is_empty)]),
    (&[Route::Chat, Route::Messages, Route::Responses], &[("tools", is_empty)]),
    (&[Route::Chat], &[("top_logprobs", is_zero)]),
];

/// A route that generates.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Completion,
    Infill,
    TextCompletion,
    Chat,
    Messages,
    Responses,
}

impl Route {
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Chat | Self::Messages | Self::Responses)
    }
}

pub(super) fn refuse(fields: &Fields, route: Route) -> Result<(), Failure> {
    let own = match route {
        Route::Chat => IN_CHAT,
        Route::Responses => IN_RESPONSES,
        _ => &[],
    };
    let foreign = PARTICULAR.iter().filter(|(takers, _)| !takers.contains(&route)).flat_map(|&(_, names)| names);
    for &(name, is_neutral) in EVERYWHERE.iter().chain(own).chain(foreign) {
        if fields.structure(name)?.is_some_and(|value| !is_neutral(&value)) {
            return Err(Failure::field(name, "is not supported on this route: leave it out"));
        }
    }
    Ok(())
}

fn never(_: &Value) -> bool {
    false
}

fn is_true(value: &Value) -> bool {
    value == true
}

fn is_false(value: &Value) -> bool {
    value == false
}

fn is_zero(value: &Value) -> bool {
    value == 0.0
}

fn is_one(value: &Value) -> bool {
    value == 1.0
}

fn is_negative(value: &Value) -> bool {
    value.as_f64().is_some_and(|value| value < 0.0)
}

fn is_at_most<const LIMIT: u8>(value: &Value) -> bool {
    value.as_f64().is_some_and(|value| value <= LIMIT.into())
}

fn is_empty(value: &Value) -> bool {
    value == "" || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty())
}
