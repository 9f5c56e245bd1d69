use std::sync::Arc;

use parquet::data_type::{ByteArrayType, Int32Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use servemark_datasets::{Dataset, FileHints, Source};

use crate::{as_saved, draw_file, draw_from, requests};

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<(String, u32)>, String> {
    draw_file(name, content, Source::Custom, |_| {}).map(|drawn| requests(&drawn))
}

fn expected() -> Result<Vec<(String, u32)>, String> {
    Ok(vec![("Café, \"noir\";\nnow".into(), 1200), ("[1]".into(), 256)])
}

#[test]
fn every_format_and_way_of_saving_gives_the_same_requests() {
    let json = r#"{"prompt": "Café, \"noir\";\nnow", "output_tokens": 1200}"#;
    let cell = "\"Café, \"\"noir\"\";\nnow\"";
    let files = [
        ("p.jsonl", format!("{json}\n\n{{\"prompt\": \"[1]\", \"output_tokens\": NaN}}\n")),
        ("p.json", format!("My prompts\n[\n{json},\n\"[1]\"\n]\n")),
        ("p.txt", format!("{{\"data\": [{json}, {{\"Prompt\": \"[1]\"}}]}}\n")),
        ("p.csv", format!("prompt,output_tokens\n{cell},1200\n[1],\n")),
        ("p.csv", format!("Prompts\n\nID;Output Tokens;PROMPT\n1;1.200;{cell}\n;;\n2;N/A;[1]\n")),
        ("p.TSV", format!("sep=\t\nprompt\tmax_tokens\t\n{cell}\t1200.0\t\n[1]\n")),
    ];
    for (name, text) in files {
        for saved in as_saved(&text) {
            assert_eq!(read(name, saved), expected(), "{text}");
        }
    }
}

#[test]
fn parquet_does_too_and_a_damaged_one_is_an_error() {
    let schema =
        parse_message_type("message m { required binary prompt (UTF8); optional int32 output_len; }")
            .unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut prompts = group.next_column().unwrap().unwrap();
    prompts
        .typed::<ByteArrayType>()
        .write_batch(&["Café, \"noir\";\nnow".into(), "[1]".into()], None, None)
        .unwrap();
    prompts.close().unwrap();
    let mut lengths = group.next_column().unwrap().unwrap();
    lengths.typed::<Int32Type>().write_batch(&[1200], Some(&[1, 0]), None).unwrap();
    lengths.close().unwrap();
    group.close().unwrap();
    let bytes = file.into_inner().unwrap();
    assert_eq!(read("p.parquet", &bytes), expected());
    assert!(read("p.parquet", &bytes[..bytes.len() / 2]).unwrap_err().contains("Parquet"));
}

#[test]
fn a_legacy_encoding_is_refused_until_it_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("p.txt", &b"Tea\nCaf\xe9\n"[..]),
        ("p.csv", b"prompt\nTea\nCaf\xe9\n"),
        ("p.jsonl", b"\"Tea\"\n{\"prompt\": \"Caf\xe9\"}\n"),
    ] {
        let line = content.iter().filter(|&&byte| byte == b'\n').count();
        let error = read(name, content).unwrap_err();
        assert!(error.contains(&format!("{name}: line {line} is not valid UTF-8")), "{error}");
        assert!(error.contains("--encoding windows-1252"), "{error}");
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        let dataset = Dataset::open(
            Source::Custom(path),
            FileHints { encoding: "windows-1252".parse().ok(), ..FileHints::default() },
        );
        assert_eq!(requests(&draw_from(dataset, |_| {}).unwrap())[1].0, "Café");
    }
    assert!(read("p.txt", b"T\0e\0a\0").unwrap_err().contains("--encoding utf-16le"));
}

#[test]
fn plain_text_has_one_prompt_on_each_line() {
    for saved in as_saved("question\n\nCafé, please\n") {
        assert_eq!(read("p.txt", saved), Ok(vec![("question".into(), 256), ("Café, please".into(), 256)]));
    }
}

#[test]
fn messages_keep_their_roles_parts_and_other_fields() {
    let messages = r#"[{"role":"system","content":"be brief"},{"role":"user","content":[{"type":"text","text":"hi \ud83d"}],"name":"n"}]"#;
    let drawn =
        draw_file("m.jsonl", format!(r#"{{"body": {{"messages": {messages}}}}}"#), Source::Custom, |_| {})
            .unwrap();
    let sent = serde_json::to_string(&drawn.conversations[0].turns[0].messages).unwrap();
    assert_eq!(sent, messages.replace("\\ud83d", "\u{fffd}"));
}

#[test]
fn a_bad_file_names_the_line_and_the_fix() {
    let deep = format!("{{\"prompt\": {}", "[".repeat(1000));
    for (name, content, words) in [
        ("p.csv", "title,body\na,b\n", "name the prompts' column `prompt`"),
        ("p.csv", "prompt,max_tokens\na,1\n\nb,c,2\n", "line 4: 3 cells under 2 columns"),
        ("p.csv", "prompt,max_tokens\r\na,1\r\n\r\nb,many\r\n", "line 4: \"many\" is not a number of tokens"),
        ("p.csv", "prompt,max_tokens\n\"a,1\nb,2\n", "lacks a closing quote"),
        ("p.jsonl", "{\"prompt\": \"a\"}\n{\"titel\": \"b\"}\n", "line 2: no prompt among \"titel\""),
        ("p.jsonl", "{\"prompt\": \"a\"}\n{prompt: 1}\n", "line 2: not valid JSON"),
        ("p.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"b", "cut short"),
        ("p.jsonl", "{\"messages\": [{\"content\": \"a\"}]}", "no `role`"),
        ("p.jsonl", &deep, "nested more than 64 deep"),
        ("p.jsonl", " \n", "empty"),
        ("p.xlsx", "PK\x03\x04", "save it as CSV"),
    ] {
        let error = read(name, content).unwrap_err();
        assert!(error.contains(words) && error.contains(name), "{error}");
    }
    assert!(read("p.txt", vec![b'x'; 65 << 20]).unwrap_err().contains("over 64 MiB"));
}

#[test]
fn a_row_of_millions_of_values_is_refused_before_it_is_built() {
    let zeros = "0,".repeat(4_100_000);
    for (name, content, words) in [
        (
            "p.jsonl",
            format!("\"a\"\n{{\"prompt\": \"b\", \"x\": [{zeros}0]}}"),
            "line 2: a row has over 4 million",
        ),
        ("p.csv", format!("prompt,x\na,1\nb{}\n", ",".repeat(4_100_000)), "line 3: a row has over 4 million"),
    ] {
        let error = read(name, content).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(
        read("p.jsonl", format!("{{\"prompt\": \"a\", \"x\": \"{zeros}\"}}")),
        Ok(vec![("a".into(), 256)])
    );
}

#[test]
fn damage_far_into_a_file_does_not_pass_for_its_end() {
    use std::io::Write;
    let error = read("p.csv", format!("prompt\n{}\0\nlost\n", "a prompt\n".repeat(9000))).unwrap_err();
    assert!(error.contains("line 9002 has a NUL byte"), "{error}");

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all("{\"prompt\": \"a\"}\n".repeat(9000).as_bytes()).unwrap();
    gzip.flush().unwrap();
    let error = read("p.jsonl.gz", gzip.get_ref()).unwrap_err();
    assert!(error.contains("cut short") && error.contains("line 9001"), "{error}");
}
