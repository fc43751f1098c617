//! Keys are put together at run time, so that no scanner finds one in this file.

use skipfill_text::SecretRules;

use crate::fixtures::tokenizer;

fn noise(length: usize) -> String {
    "Z7Q4K2M9X".chars().cycle().take(length).collect()
}

fn found(text: &str) -> Option<usize> {
    SecretRules::default().find(text.as_bytes()).map(|secret| secret.start)
}

/// Each is the text before a secret's value, the value, and the text after it.
fn secrets() -> Vec<[String; 3]> {
    let prefixes = ["ghp_", "github_pat_", "sk-ant-", "sk_live_", "glpat-", "xoxb-", "hf_", "npm_", "AIza", "Bearer "];
    let long = ["api_key = \"", "\"token\": \"", "aws_secret_access_key = ", "Authorization: Basic ", "a?token="];
    let quoted = [
        "password = \"",
        "DB_PASSWORD='",
        "{\"password\": \"",
        "{\\\"password\\\": \\\"",
        "config['passwd'] = '",
        "const PASSWORD: &str = \"",
        "char password[] = \"",
        "password := `",
        ":password => \"",
        "let password =\n    \"",
        "password2 = '",
        "dbPass = '",
        "SECRET_KEY_BASE = '",
        "password: Optional[str] = '",
        "password: str | None = '",
        "user.setPassword(\"",
        "CREATE USER ann IDENTIFIED BY '",
        "ALTER ROLE ann PASSWORD '",
    ];
    let bare = [
        "export PGPASSWORD=",
        "POSTGRES_PASSWORD: ",
        "  password: ",
        "Server=db;Password=",
        "mysql --password=",
        "curl -s -u ann:",
    ];
    let case = |before: &str, value: &str, after: &str| [before, value, after].map(str::to_owned);
    let mut cases = vec![
        case("AKIA", &noise(16), ""),
        case("postgres://ann:", "swordfish", "@db/shop"),
        case("password = ", "hunter2", ""),
        case("<password>", "swordfish", "</password>"),
        case("-----BEGIN", &[" OPENSSH PRIVATE", "KEY"].join(" "), "-----"),
        case("eyJ", &format!("{0}.eyJ{0}.{0}", noise(20)), ""),
    ];
    cases.extend(prefixes.iter().chain(&long).map(|before| case(before, &noise(40), "")));
    cases.extend(quoted.map(|before| case(before, "correct horse", &before[before.len() - 1..])));
    cases.extend(bare.map(|before| case(before, "swordfish", "")));
    cases
}

#[test]
fn a_secret_is_found_before_its_value_however_little_of_it_ends_the_text() {
    for [before, value, after] in secrets() {
        let start = format!("one line\n{before}");
        let cut = (2..=value.len()).map(|length| format!("{start}{}", &value[..length]));
        for text in cut.chain([format!("{start}{value}{after}\nanother line\n")]) {
            assert!(found(&text).is_some_and(|offset| (9..start.len()).contains(&offset)), "{text}");
        }
    }
}

#[test]
fn a_private_key_without_its_first_line_is_found_from_its_body() {
    let text = format!("a\n{0}\n{0}\nZ7==\n-----END RSA {1} KEY-----\n", noise(64), "PRIVATE");
    assert_eq!((found(&text), found(&text.replace("PRIVATE", "PUBLIC"))), (Some(2), None));
}

#[test]
fn a_bare_word_in_a_settings_file_is_found() {
    for line in ["password = swordfish", "  spring.datasource.password=Swordfish\r", "passwd = correct-horse"] {
        assert_eq!([found(&format!("[db]\n{line}")), found(&format!("[db]\n{line}\nport = 1\n"))], [Some(5); 2]);
    }
    for value in ["password", "newPassword", "None", "user_input", "settings.value", "input()"] {
        assert_eq!(found(&format!("self.password = {value}\nmore()\n")), None, "{value}");
    }
}

#[test]
fn ordinary_code_is_no_secret() {
    let lines = [
        "password = input()",
        "password = getpass(\"Password: \")",
        "password = os.environ[\"DB_PASSWORD\"]",
        "password = \"\"",
        "password = \"${DB_PASSWORD}\"",
        "PASSWORD=$SECRET_VALUE",
        "connect(user=user, password=password)",
        "    password: String,",
        "    password: Option<String>,",
        "const MAX_PASSWORD: usize = 256;",
        "const FLAG_PASSWORD: uint32 = 1;",
        "def login(password: str) -> None:",
        "token = self.next_token()",
        "if token == \"identifier\":",
        "url = f\"postgres://{user}:{password}@db\"",
        "http://localhost:8080/users/@me",
        "git@example.com:ann/shop.git",
        "task-runner-with-a-very-long-name",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "What makes a good password",
        "user.set_password(new_password)",
        "<password>${env.PASSWORD}</password>",
        "usage: login <user> <password> [options]",
        "mysql --password=$PASSWORD",
        "bypass = 'always'",
    ];
    for line in lines {
        assert_eq!((found(line), found(&format!("{line}\nmore();\n"))), (None, None), "{line}");
    }
}

#[test]
fn a_users_rule_fires_on_a_whole_or_unfinished_match() {
    let mut rules = SecretRules::default();
    rules.extend("\r\n# Ours\rbadge\tBADGE-[0-9]{12}\r\nstreet Straße-[0-9]{4}").unwrap();
    let rule = |text: &str| rules.find(text.as_bytes()).map(|secret| secret.rule);
    assert_eq!(
        [rule("BADGE-123456789012 x"), rule("a BADGE-1"), rule("Straße-1")].map(Option::unwrap),
        ["badge", "badge", "street"]
    );
    assert_eq!([rule("BADGE-1 x"), rule("too BAD")], [None; 2]);
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    for (rule, problem) in [("lonely", "needs a name"), ("open (a", "unclosed group"), ("all a*", "matches empty")] {
        let message = SecretRules::default().extend(&format!("\n{rule}")).unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains(problem) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn in_tokens_a_text_also_ends_at_a_marker_and_where_the_caller_says() {
    let (tokenizer, rules) = (tokenizer("qwen2"), SecretRules::default());
    let find = |text, ends: &[usize]| rules.find_in_tokens(&tokenizer, &tokenizer.encode_raw(text).unwrap(), ends);
    assert_eq!(find("hello ghp_Z7<|im_end|> more", &[]), Some(2));
    assert_eq!((find("hello ghp_Z7 more", &[8]), find("hello ghp_Z7 more", &[99])), (Some(2), None));
}
