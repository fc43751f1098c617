//! Keys are put together at run time, so that no scanner finds one in this file.

use proptest::prelude::*;
use rand::seq::IndexedRandom;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::json;
use skipfill_text::{Label, Prompt, SecretRules};

use crate::fixtures::{seeded, tokenizer};

fn noise(length: usize) -> String {
    "Z7Q4K2M9X".chars().cycle().take(length).collect()
}

fn found(text: &str) -> Option<usize> {
    SecretRules::default().find(text.as_bytes()).map(|secret| secret.start)
}

/// A file as agents' tools show it, each way plain and within one and two JSON strings.
fn wrapped(file: &str) -> Vec<String> {
    let prefixes: [fn(usize) -> String; 10] = [
        |_| String::new(),
        |line| format!("{line:6}\t"),
        |line| format!("{line:4}\u{2192}"),
        |line| format!("{line}: "),
        |line| format!("{line} | "),
        |_| "+".to_owned(),
        |_| "-".to_owned(),
        |line| format!("deploy/app.yml:{line}:"),
        |line| format!("deploy/app.yml-{line}-"),
        |_| "\x1b[32m+\x1b[m".to_owned(),
    ];
    let prefixed =
        prefixes.map(|prefix| file.lines().zip(9..).map(|(text, line)| prefix(line) + text + "\n").collect());
    let in_json = |text: &String| json!({ "output": text, "status": "done" }).to_string();
    let plain = prefixed.into_iter().chain([file.replace('\n', "\r\n"), file.trim_end().to_owned()]);
    plain.flat_map(|text| [in_json(&in_json(&text)), in_json(&text), text]).collect()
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
fn a_secret_is_found_however_a_tool_wraps_its_file() {
    let (key, hex) = (noise(36), "0123456789abcdef".repeat(2));
    let cases = [
        ("AKIA", &*noise(16), ""),
        ("npm_", &key, ""),
        ("//registry.npmjs.org/:_authToken=", &key, ""),
        ("password: ", "word", ""),
        ("db:\n  password: ", "Swordfish", " # rotated in May"),
        ("  adminPassword: ", "correct_horse", ""),
        ("  password: ", "p@ss(w0rd)", ""),
        ("  password: ", "482913", ""),
        ("  password: &shared ", "swordfish", ""),
        ("  password: !!str ", "482913", ""),
        ("  password: ", "correct horse battery staple", ""),
        ("  password: |\n    ", "swordfish", ""),
        ("db: { user: ann, password: ", "hunter22", " }"),
        ("- name: DB_PASSWORD\n  value: ", "swordfish", ""),
        ("- name: API_TOKEN\n  value: \"", &key, "\""),
        ("{\"name\": \"DB_PASSWORD\", \"value\": \"", "swordfish", "\"}"),
        ("<add key=\"ApiKey\" value=\"", &hex, "\"/>"),
        ("DB_PASSWORD=", "Tr0ub(4dor", ""),
        ("DB_PASSWORD=", "sword(fish)", " # local"),
        ("DB_PASSWORD=", "(a,b);c9", ""),
        ("JWT_SECRET=", "c3dvcmRmaXNoZXM=", ""),
        ("SESSION_SECRET=", "/3dvc+RmaXNo9Q==", ""),
        ("ENCRYPTION_KEY=", "swordfishing", ""),
        ("AZURE_OPENAI_KEY=", &hex, ""),
        ("azure_openai_key = '", &hex, "'"),
        ("export SLACK_TOKEN=", "abc123def", ""),
        ("{\"user\": \"ann\", \"pass\": \"", "swordfish", "\"}"),
        ("{\"pwd\":\"", "swordfish", "\"}"),
        ("define('DB_PASSWORD', '", "swordfish", "');"),
        ("define( 'AUTH_KEY', '", "x9!k{Q|2 m+Zp7#rT", "' );"),
        ("os.getenv(\"DB_PASSWORD\", \"", "swordfish", "\")"),
        ("      DB_PASSWORD: ${DB_PASSWORD:-", "swordfish", "}"),
        ("ENV DB_PASSWORD ", "swordfish", ""),
        ("requirepass ", "swordfish", ""),
        ("#define WIFI_PASSWORD \"", "swordfish", "\""),
        ("machine example.com login ann password ", "swordfish", ""),
        ("mysql -u ann -p", "swordfish", " shop"),
        ("tool --password ", "hunter22", " --verbose"),
        ("client-key-data: ", &key, ""),
        ("EMAIL_HOST_PASSWORD=", "swordfish", ""),
        ("tls.password: ", "swordfish", ""),
        ("CACHE_SECRET=", "swordfish", ""),
        ("FB_PAGE_TOKEN=", &key, ""),
        ("host=db password=", "Compass4", " sslmode=require"),
        ("- name: DB_PASS # the shop's\n  # set by ops\n  value: ", "swordfish", ""),
        ("new PDO($dsn, 'shop', '", "swordfish", "');"),
        ("ConvertTo-SecureString \"", "swordfish", "\" -AsPlainText"),
        ("JWT_SECRET=", "super-secret-key", ""),
        ("password: ", "top-secret", ""),
        ("password = '", "blue_pass", "'"),
        ("- value: ", "swordfish", "\n  name: DB_PASSWORD"),
        ("define('NONCE_SALT', '", &key, "');"),
        ("smtp.login(user, \"", "swordfish", "\")"),
        ("setx GITHUB_TOKEN ", &key, ""),
        ("variable \"db_password\" {\n  type = string\n  default = \"", "swordfish", "\"\n}"),
        ("<key>APIKey</key>\n<string>", &key, "</string>"),
        ("storePassword '", "swordfish", "'"),
        ("**Password:** ", "hunter22", ""),
        ("{&quot;password&quot;: &quot;", "swordfish", "&quot;}"),
        ("const key = process.env.API_KEY || '", &key, "';"),
        ("DB_PASSWORD = (\n    '", "swordfish", "'\n)"),
        ("The password is ", "hunter22", ", by the way."),
    ];
    let cases = cases.map(|(before, value, after)| [before, value, after].map(str::to_owned));
    let mut missed = Vec::new();
    for [before, value, after] in secrets().into_iter().chain(cases) {
        let is_found = |text: &String| found(text).is_some_and(|start| start <= text.rfind(&value).unwrap());
        missed.extend(wrapped(&format!("one line\n{before}{value}{after}\n")).into_iter().find(|text| !is_found(text)));
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

/// Now and then chance spells a word or a path, so not all can be found.
#[test]
fn all_but_one_in_a_thousand_generated_passwords_are_found() {
    let alphanumeric: String = ('0'..='z').filter(char::is_ascii_alphanumeric).collect();
    let literal = [("DB_PASSWORD=", ""), ("password: '", "'"), ("{\"pass\": \"", "\"}")];
    let bare = [("  password: ", ""), ("password = ", ""), ("api_key: ", ""), ("OPENAI_KEY=", "")];
    let (mut random, mut total, mut missed) = (StdRng::seed_from_u64(1), 0, Vec::new());
    for _ in 0..500 {
        for (symbols, length, padding) in
            [("+/", 22, "=="), ("+/", 43, "="), ("_-", 24, ""), ("!#$%&()*+,./:;<=>?@^_{|}~-", 20, "")]
        {
            let alphabet: Vec<char> = alphanumeric.chars().chain(symbols.chars()).collect();
            let value: String = (0..length).map(|_| alphabet.choose(&mut random).unwrap()).collect();
            for (before, after) in literal.iter().chain(bare.iter().filter(|_| symbols.len() == 2)) {
                let text = format!("{before}{value}{padding}{after}\nmore\n");
                total += 1;
                missed.extend(found(&text).is_none().then_some(text));
            }
        }
    }
    assert!(missed.len() * 1000 <= total, "of {total}: {missed:#?}");
}

#[test]
fn a_private_key_without_its_first_line_is_found_from_its_body() {
    let text = format!("a\n{0}\n{0}\nZ7==\n-----END RSA {1} KEY-----\n", noise(64), "PRIVATE");
    assert_eq!((found(&text), found(&text.replace("PRIVATE", "PUBLIC"))), (Some(2), None));
    for text in wrapped(&text) {
        assert!(found(&text).is_some_and(|start| start <= text.find("Z7Q4").unwrap()), "{text}");
    }
}

#[test]
fn a_bare_word_in_a_settings_file_is_found() {
    for line in ["password = swordfish", "  spring.datasource.password=Swordfish\r", "passwd = correct-horse"] {
        let name = Some(5 + line.len() - line.trim_start().len());
        assert_eq!([found(&format!("[db]\n{line}")), found(&format!("[db]\n{line}\nport = 1\n"))], [name; 2]);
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
        "API_KEY=your-key-here",
        "API_KEY=not-needed",
        "    password: &mut String,",
        "    password: the password of the user",
        "OPENAI_API_KEY=sk-your-openai-api-key-goes-here",
        "GITHUB_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
        "DB_PASSWORD=changeme",
        "OPENAI_API_KEY=sk-...",
        "DB_PASSWORD=${DB_PASSWORD:?missing}",
        "existingSecret: postgres-credentials",
        "RESET_PASSWORD = 'auth/reset-password'",
        "Authorization: Bearer OAUTH2_TOKEN",
        "let secret = agent\n    .secret();",
        "fn bind(password : sys::Win32::PCSTR) {",
        "const DEFAULT_API_KEY: X509Options = 1;",
        "socks5://<user>:<password>@proxy\"",
        "JWT_SECRET=change-in-production",
        "amqp://guest:guest@localhost:5672",
        "sk-learn-compatible-estimators-guide",
        "private_key: keys/prod2024.pem",
        "password: varchar(255)",
        "\"generate-password\": \"^1.7.1\"",
        "- name: LOG_LEVEL\n  value: verbose\n- name: DB_PASSWORD",
        "DB_PASSWORD=",
        "DB_PASSWORD=<your password>",
        "DB_PASSWORD=$(cat /run/secrets/db)",
        "DB_PASSWORD_FILE=/run/secrets/db",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
        "postgres://user:password@localhost",
        "{\"pwd\": \"/srv/shop/app\"}",
        "{\"pwd\": \"C:\\\\temp\"}",
        "OLDPWD=/home/ann",
        "MAX_TOKEN=4096",
        "TOKEN=4096",
        "EOS_TOKEN=\"</s>\"",
        "CACHE_KEY=3f786850e387550fdab836ed7e6dc881de23001b",
        "{\"key\": \"3f786850e387550fdab836ed7e6dc881de23001b\"}",
        "--- PASS: TestLogin (0.00s)",
        "    password: str",
        "    password: Mapped[str] = mapped_column(String(128))",
        "  password: hashedPassword",
        "  password: z.string().min(8),",
        "  password: !vault |",
        "  password: \"{{ db_password }}\"",
        "  password: ${{ secrets.DB_PASSWORD }}",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:",
        "- name: LOG_LEVEL\n  value: verbose",
        "\"forgotPassword\": \"Forgot it?\",",
        "print(\"password: \", password, \"!\")",
        "type={shown ? \"password\" : \"text\"}",
        "fields(\"password\", \"nickname\")",
        "this.password = password1;",
        "Use the --password option.",
        "ERROR_PASSWORD = 1323",
        "API_KEY_HEADER = \"x-api-key\"",
    ];
    let mut alarms = Vec::new();
    for line in lines {
        let texts = [line.to_owned()].into_iter().chain(wrapped(&format!("{line}\nmore();\n")));
        alarms.extend(texts.into_iter().find(|text| found(text).is_some()));
    }
    assert!(alarms.is_empty(), "{alarms:#?}");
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
fn a_users_rule_sees_the_text_with_and_without_its_escapes() {
    let mut rules = SecretRules::default();
    rules.extend("login CORP\\\\tom\nstamp (?m)^internal only$").unwrap();
    let start = |text: &str| rules.find(text.as_bytes()).map(|secret| secret.start);
    assert_eq!([start(r"as CORP\tom."), start(r"a\nb\ninternal only\nc.")], [Some(3), Some(6)]);
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    for (rule, problem) in [("lonely", "needs a name"), ("open (a", "unclosed group"), ("all a*", "matches empty")] {
        let message = SecretRules::default().extend(&format!("\n{rule}")).unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains(problem) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn in_a_prompt_a_text_also_ends_at_a_marker_and_with_each_span() {
    let (tokenizer, rules) = (tokenizer("qwen2"), SecretRules::default());
    let find = |spans: &[&str], reply| {
        let (mut prompt, encode) = (Prompt::default(), |text| tokenizer.encode_raw(text).unwrap());
        spans.iter().for_each(|text| prompt.push(&encode(text), Label::Raw, false));
        rules.find_in_prompt(&tokenizer, &prompt, &encode(reply)).map(|found| (found.position, found.to_string()))
    };
    let in_prompt = Some((2, "rule github-token at the prompt, line 1, column 7".to_owned()));
    assert_eq!(find(&["hello ghp_Z7<|im_end|> more"], ""), in_prompt);
    assert_eq!((find(&["hello ghp_Z7", " more"], ""), find(&["hello ghp_Z7 more"], "")), (in_prompt, None));
    assert_eq!(find(&["hello"], " ghp_Z7"), Some((2, "rule github-token in the reply".to_owned())));
    assert_eq!(find(&["PASSWORD=none<|im_end|>"], ""), None);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_text_is_scanned_and_a_secret_after_it_is_found(
        pieces in prop::collection::vec(prop::sample::select(&[
            "password", "_KEY", "=", ":", " ", "\n", "\"", "'", "\\", "n", "u00", "\x1b[", "m", "(", ")", "${", "<", ">",
            "a1", "é", "-----END PRIVATE KEY", "--", "value", "name",
        ][..]), 0..16),
    ) {
        let text = pieces.concat();
        prop_assert!(found(&text).is_none_or(|start| start < text.len()));
        let longer = text.clone() + ".\nDB_PASSWORD=swordfish\n";
        prop_assert!(found(&longer).is_some_and(|start| start <= text.len() + 2));
    }
}
