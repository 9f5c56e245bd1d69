use crate::{as_saved, draw_file, prompt};

/// Each request's time in ms, and its lengths.
fn read(content: impl AsRef<[u8]>) -> Result<Vec<(u128, u32, u32)>, String> {
    let drawn = draw_file("trace", content, crate::trace, |_| {})?;
    let request = |c: &servemark_datasets::Conversation| {
        ((c.recorded_at.unwrap().as_micros() + 500) / 1000, c.turns[0].input_len, c.turns[0].output_len)
    };
    Ok(drawn.conversations.iter().map(request).collect())
}

#[test]
fn the_three_formats_read_alike_however_they_were_saved() {
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.7500000,1200,44\n2023-11-17 00:00:01.2500000,91,16\n";
    let files = [
        azure,
        "```\nTIMESTAMP, ContextTokens, GeneratedTokens\n16 Nov 2023 10:00:00, 1 200, 44\n16 Nov 2023 10:00:01.5, 91, 16\n```\n",
        "Timestamp;Request tokens;Response tokens\n998,5;1200;44\n1.000;91;16\n",
        "Timestamp,Request tokens,Response tokens\n998.5,1200,44\n\"1,000\",91,16\n",
        "Timestamp,Request tokens,Response tokens\n1.000,1200,44\n2.500,91,16\n",
        "Trace of November\n\ntimestamp;contexttokens;generatedtokens\n17.11.2023 00:00:01,25;91;16\n;;\n16.11.2023 23:59:59,75;1.200;44\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n11/16/2023 11:59:59.75 PM,\"1,200\",44\n11/17/2023 12:00:01.25 AM,91,16\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-12 00:00:00+00:00,1200,44\n2024-05-12T01:00:01.5+01:00,91,16\n",
        "{\"timestamp\": 500, \"input_length\": 1200, \"output_length\": 44, \"hash_ids\": [0, 1, 2]}\n\
         {\"timestamp\": 2000, \"input_length\": 91, \"output_length\": 16, \"hash_ids\": [3]}\n",
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,GPT-4,1200,44,1244,API log\n\
         6,GPT-4,70,0,70,API log\n6.5,ChatGPT,91,16,107,Conversation log\n",
    ];
    for text in files {
        for saved in as_saved(text) {
            assert_eq!(read(saved), Ok(vec![(0, 1200, 44), (1500, 91, 16)]), "{text}");
        }
    }
}

#[test]
fn mooncake_prompts_share_exactly_the_blocks_that_their_hashes_do() {
    let line = |ids| {
        format!("{{\"timestamp\": 0, \"input_length\": 1100, \"output_length\": 1, \"hash_ids\": {ids}}}\n")
    };
    let drawn = draw_file(
        "t.jsonl",
        ["[0, 1, 2]", "[0, 1, 3]", "[0, 4, 5]"].map(line).concat(),
        crate::trace,
        |_| {},
    )
    .unwrap();
    let prompts: Vec<_> = drawn.conversations.iter().map(prompt).collect();
    let shared =
        |other: &str| prompts[0].split(' ').zip(other.split(' ')).take_while(|(a, b)| a == b).count();
    assert_eq!([shared(&prompts[0]), shared(&prompts[1]), shared(&prompts[2])], [1100, 1024, 512]);
}

#[test]
fn what_is_ambiguous_or_missing_is_an_error() {
    let header = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
    assert!(
        read(format!("{header}01/02/2024 10:00,5,5\n02/02/2024 10:00,5,5\n"))
            .unwrap_err()
            .contains("day or the month")
    );
    assert!(
        read(format!("{header}15:46.7,5,5\n")).unwrap_err().contains("line 2: cannot read the timestamp")
    );
    assert!(
        read(format!("{header}1,5,5\n\"1,185\",5,5\n")).unwrap_err().contains("what a comma in them means")
    );
    assert!(read(format!("{header}1,,5\n")).unwrap_err().contains("line 2: the input length is blank"));
    assert!(
        read("Timestamp,Tokens\n1,5\n")
            .unwrap_err()
            .contains("no input length among \"Timestamp\", \"Tokens\"")
    );
}

#[test]
fn a_small_file_cannot_ask_for_more_text_than_memory_holds() {
    let trace = format!("timestamp,input_length,output_length\n0,5,1\n{}", "1,16000000,1\n".repeat(999));
    let error = read(&trace).unwrap_err();
    assert!(error.contains("15984000005 tokens") && error.contains("--num-prompts"), "{error}");
    let drawn = draw_file("trace", &trace, crate::trace, |draw| draw.context = Some(4096)).unwrap();
    assert_eq!((drawn.conversations.len(), drawn.dropped), (1, 999));
}
