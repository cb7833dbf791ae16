//! A `postgres://` URL as libpq reads it, which is more than the client library does.

use std::{error::Error as _, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::SslMode};

use super::tls::Verify;

/// Never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("the URL must be like postgres://USER:PASSWORD@HOST:5432/DATABASE")]
    Form,
    #[error("the URL has a stray @, ?, & or =; in a password or another value, write %40, %3F, %26 and %3D")]
    Stray,
    #[error("a parameter after the URL's password is refused; put the password last, and write an & in it as %26")]
    AfterPassword,
    #[error("the URL is refused: {0}")]
    Parameter(String),
}

#[derive(Clone)]
pub struct Url {
    pub(crate) config: Config,
    pub(crate) verify: Verify,
    /// The file of `sslrootcert`.
    pub(crate) roots: Option<PathBuf>,
    /// The files of `sslcert` and `sslkey`.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

impl Url {
    /// For a URL that comes with a certificate. Otherwise, whoever is in between could say that there is no TLS.
    pub(crate) fn expect_tls(&mut self) {
        if self.config.get_ssl_mode() == SslMode::Prefer {
            self.config.ssl_mode(SslMode::Require);
        }
    }

    /// The CA to trust, unless the URL names its own.
    pub fn trust(&mut self, roots: PathBuf) {
        self.roots.get_or_insert(roots);
        self.expect_tls();
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let Some(("postgres" | "postgresql", rest)) = text.split_once("://") else { return Err(UrlError::Form) };
        // A password may hold a `?` or a `/`.
        let (user, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        // Otherwise a part of a password would be taken for a host or a name, or the query for a user.
        let swallows_query = user.split_once('?').is_some_and(|(_, rest)| rest.contains('='));
        if swallows_query || place.contains(['@', '=']) {
            return Err(UrlError::Stray);
        }

        let (mut verify, mut roots, mut certificate, mut key) = (Verify::Name, None, None, None);
        let (mut passed_on, mut is_after_password) = (Vec::new(), false);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or(UrlError::Form)?;
            if name != "password" && (parameter.contains('?') || name.contains('@')) {
                return Err(UrlError::Stray);
            }
            is_after_password |= name == "password";
            let value = percent_decode_str(value).decode_utf8_lossy();
            match (name, &*value) {
                ("sslmode", "allow") => passed_on.push("sslmode=prefer".to_owned()),
                ("sslmode", mode @ ("require" | "verify-full" | "verify-ca" | "no-verify")) => {
                    passed_on.push("sslmode=require".into());
                    verify = match mode {
                        "verify-ca" => Verify::Issuer,
                        "no-verify" => Verify::Nothing,
                        _ => Verify::Name,
                    };
                }
                ("sslrootcert", path) => roots = Some(PathBuf::from(path)),
                ("sslcert", path) => certificate = Some(PathBuf::from(path)),
                ("sslkey", path) => key = Some(PathBuf::from(path)),
                ("keepalives_count", _) => passed_on.push(parameter.replacen("count", "retries", 1)),
                ("target_session_attrs", "primary") => passed_on.push("target_session_attrs=read-write".into()),
                // These ask for what is done anyway.
                ("gssencmode", "disable" | "prefer")
                | ("client_encoding", "UTF8" | "utf8" | "UTF-8" | "utf-8")
                | ("ssl_min_protocol_version", "TLSv1.2")
                | ("sslcompression", "0")
                | ("sslsni", "1")
                | ("fallback_application_name", _) => {}
                _ if format!("postgres://@/?{parameter}").parse::<Config>().is_ok() => passed_on.push(parameter.into()),
                _ if is_after_password => return Err(UrlError::AfterPassword),
                _ => return Err(UrlError::Parameter(format!("{name} is not supported, or not with this value"))),
            }
        }

        if certificate.is_some() != key.is_some() {
            return Err(UrlError::Parameter("sslcert and sslkey go together".into()));
        }
        let config = format!("postgres://{user}{place}?{}", passed_on.join("&")).parse().map_err(
            |error: tokio_postgres::Error| UrlError::Parameter(error.source().unwrap_or(&error).to_string()),
        )?;
        let mut url = Self { config, verify, roots, identity: certificate.zip(key) };
        if url.roots.is_some() || url.identity.is_some() {
            url.expect_tls();
        }
        url.roots.take_if(|path| path.as_os_str() == "system");
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_taken_whole_whatever_it_holds() {
        for password in ["a?b", "a/b&c=d", "a:b#c"] {
            for query in ["", "?sslmode=prefer"] {
                let url: Url = format!("\u{feff}postgresql://app:{password}@db/bank{query}\r\n").parse().unwrap();
                assert_eq!(url.config.get_password(), Some(password.as_bytes()));
                assert_eq!((url.config.get_dbname(), url.config.get_ssl_mode()), (Some("bank"), SslMode::Prefer));
            }
        }
    }

    #[test]
    fn a_certificate_makes_tls_a_must_unless_it_is_turned_off() {
        let mode = |query| format!("postgres://db/bank?{query}").parse::<Url>().unwrap().config.get_ssl_mode();
        for query in ["sslrootcert=ca", "sslrootcert=system&sslmode=allow", "sslcert=a&sslkey=b", "sslmode=no-verify"] {
            assert_eq!(mode(query), SslMode::Require, "{query}");
        }
        assert_eq!(
            [mode("sslmode=allow"), mode("sslrootcert=ca&sslmode=disable")],
            [SslMode::Prefer, SslMode::Disable]
        );
    }
}
