//! What `report diff` and `report check` print fits their published schemas.

use serde_json::Value;

use crate::made_to_order::{Night, Nights};

fn validate(schema: &str, json: &Value) -> Result<(), String> {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("schema.json", serde_json::from_str(schema).unwrap()).unwrap();
    let index = compiler.compile("schema.json", &mut schemas).unwrap();
    schemas.validate(json, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn comparisons_and_checks_fit_their_schemas_and_lose_no_key_unnoticed() {
    let diff_schema = include_str!("../../docs/schemas/diff.json");
    let check_schema = include_str!("../../docs/schemas/check.json");
    let mut nights = Nights::new();
    let good = Night::new("v1", 20.0);
    let slow = Night { backend: Some("SDPA"), ..Night::new("v2", 40.0) };
    nights.measure(&good);
    validate(check_schema, &nights.check().1).unwrap();

    nights.measure(&slow);
    nights.confirm([&good, &slow]);
    let (_, mut check) = nights.check();
    assert!(check["suspects"][0]["trial"].is_object() && check["alerts"][0]["differences"][0].is_object());
    validate(check_schema, &check).unwrap();
    check["alerts"][0]["state"] = "closed".into();
    assert!(validate(check_schema, &check).is_err());

    nights.measure(&Night::new("v3", 20.0));
    for sides in ["v1 v2", "v1 v2 v3"] {
        let mut diff = nights.folder.run(&format!("report diff {sides} --format json")).json();
        validate(diff_schema, &diff).unwrap();
        diff["metrics"][0].as_object_mut().unwrap().remove("p_value");
        assert!(validate(diff_schema, &diff).is_err());
    }
}
