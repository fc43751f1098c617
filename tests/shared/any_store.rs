//! What must hold of every kind of store. Each check expects an empty one.

use crate::team::{Object, Team, lines};

pub fn a_second_machine_gets_the_same_logits_from_the_first_ones_blocks(team: &Team) {
    let prompt = [&lines(410)[..4096]];
    let cold = team.visit("--no-disk-cache", &prompt);
    let first = team.visit("SHARED --no-answer-cache", &prompt).matches(&cold, &[]);
    assert_eq!((first.cache("miss").as_str(), team.objects().len()), (Some("cold"), 128));

    let second = team.visit("SHARED --cache-dir kept", &prompt).matches(&cold, &[]);
    assert!(second.cache("shared") == 4095 && second.cache("miss").is_null(), "{}", second.replies[0]["cache"]);
    assert_eq!(team.visit("--cache-dir kept --no-answer-cache", &prompt).matches(&cold, &[]).cache("disk"), 4095);
    let third = team.visit("SHARED --no-disk-cache", &prompt).matches(&cold, &[]);
    assert!(third.cache("answer") == 4096 && third.cache("answer_is_shared") == true);
}

pub fn a_second_batch_computes_nothing(team: &Team) {
    let (expected, log) = team.batch("SHARED");
    assert!(log.contains("3 computed, 0 from stored answers"), "{log}");
    let (answers, log) = team.batch("SHARED");
    assert!(log.contains("0 computed, 3 from stored answers"), "{log}");
    assert!(log.lines().filter(|line| line.starts_with("warning: ")).all(|line| line.contains("cut short")), "{log}");
    assert_eq!(answers, expected);
}

pub fn spoiled_objects_cost_one_warning_and_are_replaced(team: &Team) {
    let text = lines(20);
    let prompt = [text.as_str()];
    let cold = team.visit("SHARED", &prompt);
    let spoilers: [fn(&mut [Object]); 5] = [
        |objects| objects.iter_mut().for_each(|(_, bytes)| bytes[100] ^= 1),
        |objects| objects.iter_mut().for_each(|(_, bytes)| bytes.truncate(bytes.len() - 1)),
        |objects| objects.iter_mut().for_each(|(_, bytes)| bytes.clear()),
        |objects| objects.iter_mut().for_each(|(_, bytes)| bytes.resize(100_000, 0)),
        |objects| {
            for index in 1..objects.len() {
                let [(_, left), (_, right)] = objects.get_disjoint_mut([index - 1, index]).unwrap();
                std::mem::swap(left, right);
            }
        },
    ];
    for spoil in spoilers {
        let mut objects = team.objects();
        assert_eq!(objects.len(), 6 + 1);
        spoil(&mut objects);
        objects.into_iter().for_each(|(name, bytes)| team.put(&name, bytes));
        let spoiled = team.visit("SHARED", &prompt).matches(&cold, &["an object was damaged"]);
        assert!(spoiled.cache("shared") == 0 && spoiled.cache("miss") == "damaged");
        assert_eq!(team.visit("SHARED --no-answer-cache", &prompt).matches(&cold, &[]).cache("shared"), 192);
        assert_eq!(team.visit("SHARED", &prompt).matches(&cold, &[]).cache("answer"), 200);
    }
}

pub fn an_expired_object_is_a_miss_and_only_it_is_uploaded_again(team: &Team) {
    let text = lines(10);
    let visit = || team.visit("SHARED --no-answer-cache", &[&text]);
    let cold = visit();
    let reuse_without = |(name, _): Object| {
        team.delete(&name);
        let (others, reused) = (team.objects(), visit().matches(&cold, &[]).cache("shared").as_u64().unwrap());
        // No two uploads are the same bytes.
        assert_eq!(team.objects().iter().filter(|object| !others.contains(object)).count(), 1);
        reused
    };
    let mut reused: Vec<u64> = team.objects().into_iter().map(reuse_without).collect();
    reused.sort_unstable();
    assert_eq!(reused, [0, 32, 64]);
}
