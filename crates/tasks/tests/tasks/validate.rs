use std::fs;

use skipfill_tasks::Validator;

fn reason(validator: &Validator, answer: &str) -> String {
    validator.check(answer, "a b; c.rs".as_ref()).unwrap_err().to_string()
}

#[test]
fn a_schema_names_the_place_that_breaks_it() {
    let folder = tempfile::tempdir().unwrap();
    let schema = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        Validator::json_schema(&folder.path().join(name))
    };
    schema("count.json", r#"{"type": "integer", "minimum": 1}"#).unwrap();
    let saved_on_windows = "\u{feff}{\"required\": [\"n\"],\r\n\"properties\": {\"n\": {\"$ref\": \"count.json\"}}}";
    let validator = schema("C# 100% é.json", saved_on_windows).unwrap();
    validator.check(" {\"n\": 2}\n", "".as_ref()).unwrap();
    for (answer, cause) in [(r#"{"n": 0}"#, "'/n'"), ("{}", "missing properties 'n'"), ("Sure! {}", "not JSON")] {
        assert!(reason(&validator, answer).contains(cause), "{}", reason(&validator, answer));
    }
    for broken in ["{", r#"{"type": "whole"}"#, r#"{"$ref": "missing.json"}"#] {
        let error = schema("broken.json", broken).err().unwrap().to_string();
        assert!(error.contains("broken.json is no JSON Schema") && !error.contains('\n'), "{error}");
    }
}

#[cfg(unix)]
mod command {
    use std::time::Duration;

    use super::*;

    const AMPLE: Duration = Duration::from_secs(120);

    #[test]
    fn it_gets_the_answer_and_the_path_as_data() {
        let validator =
            Validator::command(r#"test "$(cat)" = '$(false)' || { echo "$SKIPFILL_SOURCE" >&2; exit 3; }"#, AMPLE);
        validator.check("$(false)", "".as_ref()).unwrap();
        assert_eq!(
            reason(&validator, ""),
            "the answer was rejected: the validator ended with exit status: 3. a b; c.rs"
        );
        Validator::command(r#"test "$SKIPFILL_SOURCE" = ./--force"#, AMPLE).check("", "--force".as_ref()).unwrap();
    }

    #[test]
    fn it_may_read_nothing_and_write_much() {
        let validator = Validator::command("head -c 1000000 /dev/zero", AMPLE);
        validator.check(&"x".repeat(1_000_000), "".as_ref()).unwrap();
    }
}
