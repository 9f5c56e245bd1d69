//! A server's routes, from a URL in any of the forms that people paste.

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use runs::redact;

use crate::protocol::Protocol;

#[derive(Clone, Debug)]
pub struct Address {
    /// The URL as it was given, with any query and credentials.
    url: Url,
    /// The path above the API, where `/metrics` and the like are.
    root: String,
    /// The path of the OpenAI API, usually `/v1`.
    api: String,
    /// The path to post to, if the user gave one.
    endpoint: Option<String>,
}

impl Address {
    /// `base` may end at the host, at `/v1` or at the endpoint itself.
    pub fn parse(base: &str, endpoint: Option<&str>) -> Result<Self> {
        let base = base.trim();
        let advice = || {
            format!(
                "{:?} is not a server's URL; write it like http://127.0.0.1:8000",
                redact::for_terminal(base)
            )
        };
        let url = Url::parse(&if base.contains("://") { base.into() } else { format!("http://{base}") })
            .with_context(advice)?;
        ensure!(["http", "https"].contains(&url.scheme()) && url.has_host(), advice());

        let path = url.path().trim_end_matches('/');
        let above_endpoint = Protocol::for_path(path).and_then(|protocol| path.strip_suffix(protocol.path));
        let base_path = above_endpoint.unwrap_or(path);
        let root = base_path.strip_suffix("/v1").unwrap_or(base_path);
        let is_api = above_endpoint.is_some()
            || base_path.contains("/v1")
            || base_path.contains("/openai/deployments/");
        let endpoint =
            endpoint.map(|endpoint| format!("/{}", endpoint.trim_start_matches('/'))).map(|endpoint| {
                format!("{}{endpoint}", if endpoint.starts_with("/v1/") { root } else { base_path })
            });
        Ok(Self {
            root: root.into(),
            api: if is_api { base_path.into() } else { format!("{base_path}/v1") },
            endpoint: endpoint.or(above_endpoint.map(|_| path.into())),
            url,
        })
    }

    /// The API that the user's endpoint belongs to, if its path tells.
    pub fn protocol(&self) -> Option<&'static Protocol> {
        Protocol::for_path(self.endpoint.as_ref()?.split('?').next()?)
    }

    pub fn endpoint(&self, protocol: &Protocol) -> Url {
        self.endpoint.as_ref().map_or_else(|| self.in_api(protocol.path), |path| self.at(path))
    }

    pub fn in_api(&self, path: &str) -> Url {
        self.at(&format!("{}{path}", self.api))
    }

    pub fn in_root(&self, path: &str) -> Url {
        self.at(&format!("{}{path}", self.root))
    }

    /// The user and password in the URL, as `user:password`.
    pub fn credentials(&self) -> Option<String> {
        let pair = format!("{}:{}", self.url.username(), self.url.password().unwrap_or(""));
        (pair != ":").then(|| percent_encoding::percent_decode_str(&pair).decode_utf8_lossy().into())
    }

    /// Whether requests stay on this machine, or are encrypted on their way.
    pub fn is_private(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = |address: std::net::IpAddr| address.is_loopback() || address.is_unspecified();
        self.url.scheme() == "https" || host == "localhost" || host.parse().is_ok_and(is_local)
    }

    /// The base URL without its credentials and query, which could hold secrets.
    pub fn public(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.root)
    }

    fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        let (path, query) =
            path.split_once('?').map_or((path, self.url.query()), |(path, query)| (path, Some(query)));
        url.set_path(path);
        url.set_query(query);
        // These two calls fail only for a URL with no host.
        let _ = (url.set_username(""), url.set_password(None));
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_form_of_a_url_reaches_the_endpoint() {
        let cases = [
            ("localhost:8000", None, "http://localhost:8000/v1/completions"),
            ("http://h/", None, "http://h/v1/completions"),
            ("https://h/v1/", None, "https://h/v1/completions"),
            ("http://h/v1", Some("/v1/chat/completions"), "http://h/v1/chat/completions"),
            ("http://h/v1", Some("chat/completions"), "http://h/v1/chat/completions"),
            ("http://h/proxy/v1/chat/completions", None, "http://h/proxy/v1/chat/completions"),
            ("http://h/v1beta/openai", None, "http://h/v1beta/openai/completions"),
            (
                "https://h/openai/deployments/d?api-version=1",
                None,
                "https://h/openai/deployments/d/completions?api-version=1",
            ),
            ("http://u:p@h/gpt/completions?api-version=1", None, "http://h/gpt/completions?api-version=1"),
        ];
        for (base, endpoint, expected) in cases {
            assert_eq!(
                Address::parse(base, endpoint).unwrap().endpoint(crate::protocol::ALL[0]).as_str(),
                expected
            );
        }
    }

    #[test]
    fn plain_http_is_private_only_on_loopback() {
        let is_private = |url| Address::parse(url, None).unwrap().is_private();
        assert!(
            ["localhost:1", "127.0.0.2:1", "[::1]:1", "0.0.0.0:1", "https://h"].into_iter().all(is_private)
        );
        assert!(
            !["h:8000", "10.0.0.7", "localhost.example.com", "http://localhost@h"]
                .into_iter()
                .any(is_private)
        );
    }

    #[test]
    fn the_public_form_has_no_credentials_or_query() {
        let address = Address::parse("https://me:p%40ss@h/llm/v1?key=secret", None).unwrap();
        assert_eq!(address.public(), "https://h/llm");
        assert_eq!(address.credentials().unwrap(), "me:p@ss");
    }
}
