use servemark_datasets::{Dataset, Source};

use crate::as_saved;

fn hash(name: &str, content: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let dataset = Dataset::open(Source::Custom(folder.path().join(name)), Default::default()).unwrap();
    let hash = dataset.content_hash().unwrap();
    drop(folder);
    assert_eq!(dataset.content_hash().unwrap(), hash, "the file is read only once");
    hash.unwrap()
}

#[test]
fn the_hash_follows_the_contents_and_not_how_they_were_saved() {
    // Python's xxhash gives this for the text. Stored runs depend on it.
    let (text, expected) = ("Café\n\nTea\n".repeat(20_000), "2f2f9840d0a4a73a");
    let [plain, bom, crlf, _, _, gzip, utf16] = &as_saved(&text)[..] else { panic!("not seven ways") };
    for (number, saved) in [plain, bom, crlf, gzip, utf16].into_iter().enumerate() {
        assert_eq!(hash(&format!("{number}.txt"), saved), expected);
    }
    assert_ne!(hash("0.txt", text + "Milk\n"), expected);
    assert_eq!(
        Dataset::open(Source::ShareGptLengths, Default::default()).unwrap().content_hash().unwrap(),
        None
    );
}
