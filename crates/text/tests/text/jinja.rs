//! The dialect that hub templates are written in.

use minijinja::Environment;
use skipfill_text::{ChatTemplate, Error, Message, SandboxedTemplate};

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
        "{{ '{:}>999999999999}'.format('x') }}".to_owned(),
        "{{ ('{0}' * 999999).format('x' * 999999) }}".to_owned(),
        "{{ ('%(a)s' * 99999) | format(a='x' * 999999) }}".to_owned(),
        "{{ ('x' * 999999).strip('y' * 999999 ~ 'x') }}".to_owned(),
        "{{ (['x'] * 99999) | map('batch', 1000) | length }}".to_owned(),
        "{{ range(99999) | select('in', range(99999) | list) | length }}".to_owned(),
        "{{ [['x' * 999999] * 999] * 999 ~ '' }}".to_owned(),
        "{{ [1] | batch(99999, 'x' * 999999) | join }}".to_owned(),
        "{% filter batch(99999, 'x' * 999999) | join %}x{% endfilter %}".to_owned(),
        "{% set x = 'x' * 99999999 %}".repeat(3000),
        doubled("[1]", "n.x | chain(n.x)", "n.x"),
        doubled("[1]", "n.x | zip(n.x)", "n.x"),
        doubled("[1]", "n.x + n.x", "n.x"),
        format!("{{{{ ({}[1] * 99999{}) | tojson(indent=255) }}}}", "[".repeat(20), "]".repeat(20)),
    ];
    for source in lists.iter().chain(&others) {
        assert!(render(source).unwrap_err().to_string().ends_with("too much work"), "{source}");
    }
}

#[test]
fn every_way_to_share_a_value_is_bounded_with_every_way_to_use_it() {
    let doublings = [
        ("{% with a = [a, a] %}", "{% endwith %}"),
        ("{% with (a, b) = [(a, a), 0] %}", "{% endwith %}"),
        ("{% for a in [{1: a, 2: a}] %}", "{% endfor %}"),
        ("{% for a in [[a] * 2] if true recursive %}", "{% endfor %}"),
        ("{% set a = dict(x=a, y=a) %}", ""),
        ("{% set a = a, a %}", ""),
        ("{% set a | batch(3, a) %}x{% endset %}", ""),
        ("{% set a = [a] | batch(2, a) %}", ""),
        ("{% call(a) pass([a, a]) %}", "{% endcall %}"),
        ("{% macro f(a) %}", "{% endmacro %}{{ f([a, a]) }}"),
    ];
    let uses = ["a ~ ''", "a in 'text'", "{a: 1}", "[a, 1] | sort", "a == [a][:]", "'{}'.format(a)", "a | pprint"];
    for ((open, close), used) in doublings.iter().flat_map(|doubling| uses.map(|used| (doubling, used))) {
        let start = "{% macro pass(x) %}{{ caller(x) }}{% endmacro %}{% set a = 'x' %}";
        let source = |levels| format!("{start}{}{{{{ {used} }}}}{}", open.repeat(levels), close.repeat(levels));
        assert_eq!(render(&source(2)).err().map(|error| error.to_string()), None, "{open} {used}");
        let error = render(&source(40)).unwrap_err().to_string();
        assert!(error.ends_with("too much work"), "{open} {used}: {error}");
    }
}

#[test]
fn the_sandbox_changes_no_result() {
    let sources = [
        "{{ 1 + 2 * 3 - 4 // 2 ** 2 % 3 }} {{ -1.5e1 | abs }} {{ - -0x1F }} {{ 1_000 / 8 }} {{ 1. }} {{ 'a' 'b' ~ 1 + 'c' }}",
        "{{ not 1 < 2 <= 2 or 3 not in [1, 2,] and 4 }} {{ 1 if 0 }}|{{ 1 if 0 else 2 if 0 else 3 }}",
        "{{ () }} {{ (1,) + (2, [3]) }} {{ {'a': {'b': [1, (2, 3)]}} }} {{ [[1, [2]]].0.1 }} {{ 'a}}\\'%}' }}",
        "{{ 6 is divisibleby 3 }} {{ 1 is not in([2]) }} {{ x is defined and x.y }} {{ x | default([]) | length }}",
        "{{ [1, 2, 3][1:] }} {{ 'abc'[::-1][0] }} {{ [1, 2][-1] }} {{ [1, 2][:][:1] + [3] }} {{ [[1], [2]] | sum(start=[]) }}",
        "{% for g in [{'k': 1}, {'k': 1}] | groupby('k') %}{% set h = g %}{{ h.grouper }}{{ h.list }}{% endfor %}",
        "{% for k, v in {'a': 1} | chain({'b': 2}) | items if v > 0 %}{{ k }}{{ loop.changed(v) }}{% else %}{% endfor %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is sequence else x ~ loop.depth }}{% endfor %}",
        "{% set n = namespace(a=[]) %}{% macro add(n, x) %}{% set n.a = n.a + [x] %}{% endmacro %}{% do add(n, 1) %}{{ n.a }}",
        "{% macro f(a, b=2) %}{{ a ~ b ~ caller(1) }}{% endmacro %}{% call(c) f(*[0], **{'b': 3}) %}{{ c }}{% endcall %}",
        "{% set a, (b, c) = 1, [2, 3] %}{% with d = a, e = b %}{{ d + e + c }}{% endwith %}{% filter upper | trim %} a {% endfilter %}",
        "a {#- {{ -#} b {%- raw -%} {{ x }} {%+ endraw %} {{- 1 +}} {% block c %}{{\n1\n}}{% endblock c %}{{ self.c() }}",
        "{% autoescape true %}{{ '<' ~ '>' | safe }}{% endautoescape %}{{ '%s-%03d' | format('a', 7) }}{{ {'a': [1]} | tojson }}",
    ];
    for source in sources {
        let sandboxed = SandboxedTemplate::new(Environment::new(), source).and_then(|template| template.render(vec![]));
        assert_eq!(sandboxed, Ok(Environment::new().render_str(source, ()).unwrap()), "{source}");
    }
}

#[test]
fn what_would_overflow_the_stack_is_rendered_or_refused() {
    assert_eq!(render(&format!("{{{{ bos_token{} }}}}", "|trim".repeat(4_000))).unwrap(), "<|begin|>");
    assert_eq!(render(&format!("{{{{ {}1 }}}}", "- ".repeat(9_000))).unwrap(), "1");
    assert_eq!(render(&format!("{{% if 0 %}}{}{{% else %}}a{{% endif %}}", "{%elif 0%}".repeat(9_000))).unwrap(), "a");
    // Each of these is a view that holds the one before.
    for (start, view) in [("[1]", "n.x[:]"), ("[1]", "n.x | reverse"), ("{'a': 1}", "n.x | chain({})")] {
        let views = format!("{{% for _ in range(20000) %}}{{% set n.x = {view} %}}{{% endfor %}}");
        assert_eq!(render(&format!("{{% set n = namespace(x={start}) %}}{views}{{{{ n.x | length }}}}")).unwrap(), "1");
    }
    for (source, cause) in [
        ("{% set n = namespace() %}{% set n.itself = n %}{{ n | tojson }}", "stores a namespace"),
        ("{% set n = namespace() %}{% set n.itself = [n] %}{{ n ~ '' }}", "stores a namespace"),
        ("{% for a in [1] %}{{ loop.changed(loop) }}{% endfor %}", "stores a namespace"),
        ("{% set n = namespace() %}{% set n.x | default(n, true) %}{% endset %}", "stores a namespace"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        (&format!("{{{{ {}1{} }}}}", "(".repeat(4_000), ")".repeat(4_000)), "too deeply"),
        (&format!("{{{{ []{} }}}}", "[:]".repeat(3_000)), "recursion"),
        (&format!("{{{{ a{} }}}}", ".a".repeat(20_000)), "over the limit"),
        ("{% set _sandbox_meter = {} %}", "reserved"),
        ("{% include 'template' %}", "needs another template"),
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
