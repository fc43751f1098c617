//! The dialect that hub templates are written in.

use skipfill_text::{ChatTemplate, Error, Message};

use crate::fixtures::{spell, tokenizer};

fn render(source: &str) -> Result<String, Error> {
    let tokenizer = tokenizer("smollm");
    let template = ChatTemplate::new(source.to_owned(), Some("<|begin|>".to_owned()), None)?;
    Ok(spell(&tokenizer, &template.render(&tokenizer, &[Message::user(" a < b ")])?.tokens))
}

#[test]
fn templates_render_as_in_transformers() {
    let cases = [
        ("  {% if true %}\nx\n  {% endif %}\ny\n", "x\ny"),
        ("\u{FEFF}{% if true %}\r\nx\r\n{% endif %}\r\n", "x\n"),
        ("{% if true %}\rx\r{% endif %}\r", "x\n"),
        ("{{ bos_token }}{{ eos_token }}{{ add_generation_prompt }} {{ tools }}", "<|begin|>True None"),
        ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
        ("{{ messages[0].content.strip().split(' ')[1] }}", "<"),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
        ("a {%- generation %}\ngeneration {%endgeneration-%} b", "ageneration b"),
        ("a {%- set x = '%} {% set y = 1 %}' -%} {{ x }}", "a%} {% set y = 1 %}"),
        ("{# it's #}{% raw %}{% set x = 1 %}{% endraw %}{{ '{% generation %}' }}", "{% set x = 1 %}{% generation %}"),
        ("{% set x | indent(width=1) %}\na{% endset %}\n{% set y = 1 %}\n{{ x }}", "a"),
        ("{% macro f(a, b=', not, ', c=[1, 2]) %}\n{{ a ~ b }}{% endmacro %}{{ f(1) }}", "1, not, "),
        ("{% for a in 'xy' %}{% set outer = loop %}{{ a ~ outer.index }}{% endfor %}", "x1y2"),
        ("{% set a = [1, 2] | select | reverse %}{% set b = {'k': 1}.items() %}{{ a | join }}{{ b | length }}", "211"),
        ("{{ strftime_now('%Y') if strftime_now is defined else 'no clock' }}", "no clock"),
    ];
    for (source, expected) in cases {
        assert_eq!(render(source).unwrap(), expected, "{source}");
    }
}

#[test]
fn tojson_writes_what_python_writes() {
    let cases = [
        ("messages | tojson", r#"[{"role": "user", "content": " a < b "}]"#),
        (r#"{'z': "<'é&\n", 'a': [none, true, {}]} | tojson"#, r#"{"z": "<'é&\n", "a": [null, true, {}]}"#),
        ("[1, 1.0, 0.0001, 0.00001, 1e16] | tojson", "[1, 1.0, 0.0001, 1e-05, 1e+16]"),
        ("{'a': [1, []]} | tojson(indent=1)", "{\n \"a\": [\n  1,\n  []\n ]\n}"),
        ("{'z': 1, 'a': 2} | tojson(sort_keys=true, separators=(',', ':'))", r#"{"a":2,"z":1}"#),
        ("'é🦀' | tojson(ensure_ascii=true)", r#""\u00e9\ud83e\udd80""#),
    ];
    for (expression, expected) in cases {
        assert_eq!(render(&format!("{{{{ {expression} }}}}")).unwrap(), expected, "{expression}");
    }
}

#[test]
fn a_failing_template_gives_one_line_with_the_cause() {
    let cases = [
        ("{{ raise_exception('Roles must\\nalternate') }}", "these messages: Roles must alternate"),
        ("{% for message in messages %}", "the chat template is invalid: syntax error"),
        ("\n", "it is empty"),
        ("{{ strftime_now('%Y') }}", "strftime_now"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too much work"),
        ("{{ 'x' * 90000000 }}", "too much work"),
        ("{{ 'x' * 2000000 }}", "writes 2000000 bytes"),
        ("{{ raise_exception('\u{1b}[2J' * 9999) }}", "[2J"),
    ];
    for (source, cause) in cases {
        let error = render(source).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(char::is_control) && error.len() < 1000, "{source}: {error}");
    }
}

#[test]
fn what_would_fill_the_memory_is_refused() {
    let doubled = |start: &str, twice: &str, written: &str| {
        let doubling = format!("{{% for _ in range(60) %}}{{% set n.x = {twice} %}}{{% endfor %}}");
        format!("{{% set n = namespace(x={start}) %}}{doubling}{{{{ {written} }}}}")
    };
    let lists = ["n.x", "n.x | string", "n.x | tojson", "raise_exception(n.x)", "n.x ~ ''", "n.x | join", "{n.x: 1}"];
    let lists = lists.map(|written| doubled("[1]", "[n.x, {'key': n.x}]", written));
    let others = [
        doubled("'x'", "n.x + n.x", "n.x"),
        "{{ (['x' * 999999] * 99999) | tojson }}".to_owned(),
        "{{ range(99999) | list | tojson(separators=('x' * 999999, ':')) }}".to_owned(),
        "{% macro f(x, n=60) %}{{ f([x, x], n - 1) if n else x in 'text' }}{% endmacro %}{{ f(1) }}".to_owned(),
        format!("{}{{{{ x == y }}}}", "{% set x, y = [x, x], [y, y] %}".repeat(60)),
        "{{ '{:>999999999999}'.format('x') }}".to_owned(),
    ];
    for source in lists.iter().chain(&others) {
        assert!(render(source).unwrap_err().to_string().ends_with("too much work"), "{source}");
    }
}

#[test]
fn what_would_overflow_the_stack_is_rendered_or_refused() {
    assert_eq!(render(&format!("{{{{ bos_token{} }}}}", "|trim".repeat(10_000))).unwrap(), "<|begin|>");
    for (source, cause) in [
        ("{% set n = namespace() %}{% set n.itself = n %}{{ n | tojson }}", "too deeply"),
        ("{% set n = namespace() %}{% set n.itself = [n] %}{{ n ~ '' }}", "too deeply"),
        ("{% set n = namespace() %}{% for _ in range(99999) %}{% set n.x = [n.x] %}{% endfor %}", "too deeply"),
        (&format!("{{{{ a{} }}}}", ".a".repeat(50_000)), "over the limit"),
    ] {
        assert!(render(source).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_template_may_gather_a_long_conversation_in_a_list() {
    let source = "{% set n = namespace(all=[]) %}{% for message in messages %}{% set n.all = n.all + [message] %}\
                  {% endfor %}{{ n.all | length }}";
    let (tokenizer, template) = (tokenizer("smollm"), ChatTemplate::new(source.to_owned(), None, None).unwrap());
    let prompt = template.render(&tokenizer, &vec![Message::user("word ".repeat(2000)); 400]).unwrap();
    assert_eq!(spell(&tokenizer, &prompt.tokens), "400");
}
