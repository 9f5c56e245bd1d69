//! Asks a server what it is: its models, its version and its settings.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use reqwest::{Method, StatusCode};
use runs::{Server, redact};
use serde_json::Value;

use super::gauges;
use super::http::Http;

/// Longer values are templates and grammars, which nobody compares by eye.
const MAX_SETTING_BYTES: usize = 400;

/// An entry of `/v1/models`.
#[derive(Clone, Debug)]
pub struct Model {
    pub id: String,
    /// Where the model's weights came from.
    pub root: Option<String>,
    pub context_len: Option<u32>,
    /// The model that it adapts, if it is a LoRA adapter.
    pub parent: Option<String>,
    owner: Option<String>,
}

/// The server's models. The list is empty if the server has no `/v1/models`.
pub fn models(http: &Http) -> Result<Vec<Model>> {
    let server = http.address.public();
    let (status, body) = http.call(Method::GET, http.address.in_api("/models")).map_err(|error| {
        anyhow!(
            "cannot talk to {server} ({error}); check the port and http or https, and for a private \
             certificate add --ca-cert"
        )
    })?;
    if status == StatusCode::UNAUTHORIZED {
        bail!("{server} answered {status}; {}", http.key_advice());
    }
    if status.is_redirection() {
        bail!(
            "{server} answered {status}; a redirect would be timed too, so give --base-url the address that it leads to"
        );
    }
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let model = |entry: &Value| {
        let text = |key: &str| entry[key].as_str().map(String::from);
        let context_len = entry["max_model_len"].as_u64().and_then(|tokens| tokens.try_into().ok());
        Some(Model {
            id: text("id")?,
            root: text("root"),
            context_len,
            parent: text("parent"),
            owner: text("owned_by"),
        })
    };
    Ok(json["data"].as_array().into_iter().flatten().filter_map(model).collect())
}

/// The server's name, version and settings, from whichever routes it has.
pub fn describe(http: &Http, models: &[Model]) -> Server {
    let routes = [
        ("/server_info", None),
        ("/get_server_info", Some("sglang")),
        ("/props", Some("llama.cpp")),
        ("/info", Some("tgi")),
        ("/api/version", Some("ollama")),
    ];
    let found = routes.iter().find_map(|(path, name)| Some((http.object(path)?, *name)));
    let (info, name_by_route) = found.unwrap_or_default();
    let mut settings = BTreeMap::new();
    flatten("", &redact::json_without_keys("", &info), &mut settings);
    let owner = models.first().and_then(|model| model.owner.clone());
    if let Some(metrics) = http.text(gauges::route(owner.as_deref())) {
        settings.extend(gauges::cache_settings(&metrics));
    }
    for secret in http.secrets() {
        settings.values_mut().for_each(|value| *value = value.replace(&secret, redact::REDACTED));
    }

    let version = http.object("/version").and_then(|answer| answer["version"].as_str().map(String::from));
    Server {
        url: Some(http.address.public()),
        name: settings.remove("server").or(name_by_route.map(String::from)).or(owner),
        version: version
            .or(settings.remove("version"))
            .or(settings.remove("build_info"))
            .filter(|v| !v.trim().is_empty()),
        settings,
        ..Server::default()
    }
}

/// The context length among the settings of llama.cpp, TGI or SGLang.
pub fn context_len(server: &Server) -> Option<u32> {
    let keys = ["default_generation_settings.n_ctx", "max_total_tokens", "context_length"];
    keys.iter().find_map(|key| server.settings.get(*key)?.parse().ok()).filter(|&tokens| tokens > 0)
}

fn flatten(key: &str, value: &Value, settings: &mut BTreeMap<String, String>) {
    if let Value::Object(fields) = value {
        for (name, value) in fields.iter().filter(|(name, _)| Server::is_setting(name)) {
            flatten(format!("{key}.{name}").trim_start_matches('.'), value, settings);
        }
    } else if !key.is_empty() {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        // vLLM gives its whole configuration as one long string.
        if text.len() <= MAX_SETTING_BYTES || key == "vllm_config" {
            settings.insert(key.into(), text);
        }
    }
}
