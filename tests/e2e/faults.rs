//! Promise 6: any later change to the record shows.

use base64::prelude::*;
use redb::TableDefinition;
use rustix::process::Signal;

use crate::harness::*;

/// A stopped gateway whose log has three files, with calls in the last two.
fn evidence() -> Postern {
    let (postern, origin) = Postern::with_api("");
    for _ in 0..2 {
        postern.agent("--allow api").sh(&format!("curl -sSf '{}'", origin.url("/[1-4]"))).ok();
        postern.stop(Signal::TERM);
        if !postern.path("older").exists() {
            postern.sh("cp -a home older").ok();
            postern.serve();
            postern.person("unlock").ok();
        }
    }
    postern
}

fn log_files(postern: &Postern) -> Vec<String> {
    postern.sh("ls home/audit/*.redb").ok().lines().map(Into::into).collect()
}

#[test]
fn verification_names_the_first_bad_sequence_of_each_fault() {
    let postern = evidence();
    postern.cli("audit export --sealed whole.jsonl").ok();
    let lines: Vec<Value> =
        postern.read("whole.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let check = |edit: &dyn Fn(&mut Vec<Value>), pins: &str| {
        let mut lines = lines.clone();
        edit(&mut lines);
        postern.write("edited.jsonl", &lines.iter().map(|line| format!("{line}\r\n")).collect::<String>());
        postern.verify_export(&format!("edited.jsonl {pins}"))["first_bad_seq"].clone()
    };
    let flip = |line: &mut Value, from_end: usize| {
        let mut data = BASE64_STANDARD.decode(text(&line["data"])).unwrap();
        *data.iter_mut().nth_back(from_end).unwrap() ^= 1;
        line["data"] = BASE64_STANDARD.encode(data).into();
    };
    let rechain = |lines: &mut Vec<Value>| {
        postern.write("chain.jsonl", &lines.iter().map(|line| format!("{line}\n")).collect::<String>());
        let script = "import base64, hashlib, json\nprev = bytes(32)\nfor r in map(json.loads, open('chain.jsonl')):\n  if 'seq' in r:\n    \
                      r['prev'] = prev.hex(); prev = hashlib.sha3_256(prev + r['seq'].to_bytes(8) + base64.b64decode(r['data'])).digest(); \
                      r['hash'] = prev.hex()\n  print(json.dumps(r))";
        *lines = Ran::from(postern.program("python3").args(["-c", script]).output().unwrap()).json();
    };
    let (middle, last) = (8, lines.len() - 1);
    let seq = |index: usize| lines[index]["seq"].clone();

    assert_eq!(check(&|_| {}, ""), Value::Null);
    assert_eq!(check(&|lines| flip(&mut lines[middle], 100), ""), seq(middle), "a changed byte");
    assert_eq!(check(&|lines| flip(&mut lines[middle], 0), ""), seq(middle), "a changed signature");
    assert_eq!(check(&|lines| drop(lines.remove(middle)), ""), seq(middle), "a removed record");
    assert_eq!(check(&|lines| drop(lines.remove(1)), ""), seq(1), "a removed start");
    assert_eq!(check(&|lines| lines.swap(middle, middle + 1), ""), seq(middle), "swapped records");
    assert_eq!(check(&|lines| lines.insert(middle, lines[3].clone()), ""), seq(middle), "an inserted record");
    assert_eq!(check(&|lines| lines.truncate(last), ""), seq(last), "a cut tail");
    assert_eq!(check(&|lines| lines[middle] = json!("noise"), ""), seq(middle), "a line that is no record");
    let forge = |lines: &mut Vec<Value>| {
        flip(&mut lines[middle], 100);
        rechain(lines);
    };
    assert_eq!(check(&forge, ""), seq(middle), "a changed byte with the chain made to fit");

    // A whole log under another key, or an earlier state of this one, is sound in itself. Pins show them.
    let (identity, other) = (text(&lines[0]["identity"]), Postern::initialised(""));
    other.cli(&format!("audit export --sealed {}", postern.path("other.jsonl").display())).ok();
    postern.sh("postern audit checkpoint >kept.json; POSTERN_HOME=older postern audit export --sealed older.jsonl").ok();
    assert_eq!(check(&|_| {}, &format!("--identity {identity} --checkpoint kept.json")), Value::Null);
    assert_eq!(postern.verify_export(&format!("other.jsonl --identity {identity}"))["first_bad_seq"], 1);
    let end = postern.verify_export("older.jsonl")["last_seq"].as_u64().unwrap();
    assert_eq!(postern.verify_export("older.jsonl --checkpoint kept.json")["first_bad_seq"], end + 1);
}

#[test]
fn faults_in_the_files_themselves_are_found() {
    let postern = evidence();
    let files = log_files(&postern);
    let first_seq = |file: &str| file.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap();
    postern.sh("cp -a home/audit whole").ok();
    let check = |damage: &dyn Fn()| {
        postern.sh("rm -r home/audit; cp -a whole home/audit").ok();
        damage();
        postern.cli("audit export --sealed faulty.jsonl").ok();
        assert_eq!(postern.verify_export("faulty.jsonl")["state"], "broken");
        postern.cli("audit verify --json").fails(1, "does not verify").json()[0]["first_bad_seq"]
            .as_u64()
            .unwrap()
    };
    for file in &files {
        assert_eq!(
            check(&|| drop(postern.sh(&format!("rm {file}")).ok())),
            first_seq(file),
            "{file} removed"
        );
        assert_eq!(
            check(&|| drop(postern.sh(&format!("truncate -s 5000 {file}")).ok())),
            first_seq(file),
            "{file} cut"
        );
    }
    let other = Postern::initialised("");
    assert_eq!(
        check(&|| drop(
            postern
                .sh(&format!("rm home/audit/*; cp {}/* home/audit", other.path("home/audit").display()))
                .ok()
        )),
        1
    );

    let seq = std::cell::Cell::new(0);
    let cut_tail = || {
        let database = redb::Database::open(postern.path(&files[2])).unwrap();
        let transaction = database.begin_write().unwrap();
        seq.set(
            transaction
                .open_table(TableDefinition::<u64, &[u8]>::new("records"))
                .unwrap()
                .pop_last()
                .unwrap()
                .unwrap()
                .0
                .value(),
        );
        transaction.commit().unwrap();
    };
    assert_eq!(check(&cut_tail), seq.get());
    postern.person("audit log").fails(1, "does not verify");
}

#[test]
fn an_older_log_or_vault_blocks_calls_until_a_person_accepts_it() {
    for (put_back, words) in [("audit", "missing from the log"), ("vault.json", "the vault is an older copy")]
    {
        let postern = evidence();
        let last_seq = postern.cli("audit verify --json").json()[0]["last_seq"].as_u64().unwrap();
        postern.sh(&format!("rm -r home/{put_back}; cp -a older/{put_back} home/")).ok();
        postern.serve();
        postern.person("unlock").fails(1, words);
        postern.person("credential remove api").fails(1, words);
        // Nor does it go away with time or restarts.
        postern.stop(Signal::TERM);
        postern.serve();
        postern.person("unlock").fails(1, "--accept-rollback");
        postern.agent("").curl("http://api.test/").reply().refused("vault_locked");

        postern.person("unlock --accept-rollback").ok();
        assert_has(text(&postern.log().one("log.mismatch_accepted")["description"]), &[words]);
        postern.restart(Signal::TERM);
        postern.cli("audit export --sealed accepted.jsonl").ok();
        let report = postern.verify_export("accepted.jsonl");
        assert_eq!(
            (text(&report["state"]), report["lost"][0]["last_seq"].as_u64()),
            ("intact", (put_back == "audit").then_some(last_seq))
        );
    }
}

#[test]
fn an_earlier_file_cannot_be_removed_or_forged_to_erase_what_the_gate_remembers() {
    let postern = evidence();
    postern.serve();
    postern.person("unlock").ok();
    postern.stop(Signal::TERM);
    let file = log_files(&postern).remove(1);
    postern.sh("cp -a home whole").ok();
    let forge = || {
        let database = redb::Database::open(postern.path(&file)).unwrap();
        let transaction = database.begin_write().unwrap();
        let mut table = transaction.open_table(TableDefinition::<u64, &[u8]>::new("records")).unwrap();
        let (seq, mut row) =
            table.pop_last().unwrap().map(|(seq, row)| (seq.value(), row.value().to_vec())).unwrap();
        row[100] ^= 1;
        table.insert(seq, row.as_slice()).unwrap();
        drop(table);
        transaction.commit().unwrap();
    };
    let remove = || drop(postern.sh(&format!("rm {file}")).ok());
    for (damage, words) in
        [(&forge as &dyn Fn(), "not the one that the vault last saw"), (&remove, "missing from the log")]
    {
        postern.sh("rm -r home; cp -a whole home").ok();
        damage();
        postern.serve();
        postern.person("unlock").fails(1, words);
        postern.person("unlock --accept-rollback").ok();
        postern.restart(Signal::TERM);
        postern.stop(Signal::TERM);
    }
    postern.cli("audit export --sealed accepted.jsonl").ok();
    assert_eq!(postern.verify_export("accepted.jsonl")["lost"].as_array().unwrap().len(), 1);
}

#[test]
fn debug_lines_follow_a_call_and_hold_no_secret() {
    let (postern, origin) = Postern::with_api("");
    postern.stop(Signal::TERM);
    assert!(!postern.read("diagnostics").contains("the vault is unlocked"));
    postern.serve_with(&[("POSTERN_DEBUG", "1")]);
    postern.person("unlock").ok();
    postern.agent("--allow api").curl(&origin.url("/echo")).reply().ok();
    let lines = postern.read("diagnostics");
    assert_has(&lines, &["the vault is unlocked", "opening a session", "a call is dispatched"]);
    assert!(!lines.contains(SECRET) && !lines.contains(PASSPHRASE));
}
