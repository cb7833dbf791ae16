//! Reaching PostgreSQL with the URLs and certificates that people have.

use std::path::Path;

use sagamesh_tests::{
    binary,
    dev::{dev, phase, saga},
    mock::Mock,
    postgres::{Postgres, unprivileged},
    process::{attempt, command, succeed},
};

use crate::stores::STEPS;

const PASSWORD: &str = "the-password";

/// In the server's directory, so that a URL can name its certificates.
async fn refusal(directory: &Path, store: &str) -> String {
    let arguments = ["dev", "-f", "-", "--listen=127.0.0.1:0", "--proxy=127.0.0.1:0", "--store", store];
    let said = attempt(command(binary("sagamesh")).args(arguments).current_dir(directory), "").await.unwrap_err();
    assert!(!said.contains(PASSWORD), "{said}");
    said
}

fn url(postgres: &Postgres, query: &str) -> String {
    let query = query.replace("=./", &format!("={}/", postgres.directory.path().display()));
    format!("{}?{query}", postgres.url().replace("postgres@", &format!("postgres:{PASSWORD}@")))
}

async fn refuses(postgres: &Postgres, query: &str, words: &str) {
    let said = refusal(postgres.directory.path(), &url(postgres, query)).await;
    assert!(said.contains(words), "{query}: {said}");
}

/// Runs a saga, and tells whether the server saw its connections as encrypted.
async fn is_encrypted(postgres: &Postgres, query: &str) -> bool {
    let (svc, store) = (Mock::start().await, format!("--store={}", url(postgres, query)));
    let mut dev = dev(saga("s", STEPS)).plain("svc", &svc).argument(store).start().await;
    assert_eq!(
        (phase(&dev.run(&format!("s/{}", fastrand::u64(..)), "{}").await).as_str(), svc.count("POST /b")),
        ("Completed", 1)
    );
    let all =
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'sagamesh'";
    let seen = postgres.run("psql", &["-XAtc", all]).await;
    dev.process.stop("TERM").await;
    seen.trim() == "t"
}

/// Writes `FILE.crt` and `FILE.key`. Without a `-CA`, the certificate signs itself and says that it is a CA.
async fn certify(postgres: &Postgres, file: &str, name: &str, more: &str) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let request = format!("req -x509 {key} -keyout {file}.key -out {file}.crt -subj /CN={name} {more}");
    succeed(unprivileged("openssl", &postgres.directory).args(request.split_whitespace())).await;
}

const FROM_CA: &str = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";

/// A server whose certificate is made with these options, beside the CAs `ca` and `other`.
async fn with_certificate(options: &str) -> Postgres {
    let mut postgres = Postgres::start().await;
    for ca in ["ca", "other"] {
        certify(&postgres, ca, ca, "").await;
    }
    certify(&postgres, "data/server", "server", &options.replace("HOST", &postgres.host.to_string())).await;
    postgres.crash_and_restart(&["--ssl=on", "--ssl_ca_file=../ca.crt"]).await;
    postgres
}

#[tokio::test]
async fn a_server_that_offers_tls_is_verified() {
    let postgres = with_certificate(&format!("{FROM_CA} -addext subjectAltName=IP:HOST")).await;
    for query in ["", "sslmode=require", "sslmode=verify-ca", "sslmode=verify-ca&sslrootcert=./other.crt"] {
        refuses(&postgres, query, "name the server's CA, or use sslmode=no-verify").await;
    }
    assert!(is_encrypted(&postgres, "sslmode=verify-full&sslrootcert=./ca.crt").await);
    assert!(is_encrypted(&postgres, "sslmode=no-verify").await);
}

#[tokio::test]
async fn a_certificate_without_a_name_passes_verify_ca_alone() {
    let postgres = with_certificate(FROM_CA).await;
    for mode in ["prefer", "require", "verify-full"] {
        refuses(&postgres, &format!("sslmode={mode}&sslrootcert=./ca.crt"), "sslmode=verify-ca").await;
    }
    assert!(is_encrypted(&postgres, "sslmode=verify-ca&sslrootcert=./ca.crt").await);
}

#[tokio::test]
async fn a_certificate_that_signs_itself_passes_where_it_is_named() {
    let postgres = with_certificate("").await;
    refuses(&postgres, "sslmode=verify-ca&sslrootcert=./ca.crt", "name the server's CA").await;
    assert!(is_encrypted(&postgres, "sslrootcert=./data/server.crt").await);
}

#[tokio::test]
async fn a_client_certificate_is_shown() {
    let mut postgres = with_certificate(FROM_CA).await;
    certify(&postgres, "client", "app", FROM_CA).await;
    postgres.run("psql", &["-Xc", "CREATE ROLE app LOGIN SUPERUSER"]).await;
    let rules = "hostssl all app all cert\nhost all postgres all trust\n";
    std::fs::write(postgres.directory.path().join("data/pg_hba.conf"), rules).unwrap();
    postgres.crash_and_restart(&[]).await;
    let query = "user=app&sslmode=verify-ca&sslrootcert=./ca.crt";
    refuses(&postgres, query, "requires a valid client certificate").await;
    refuses(&postgres, &format!("{query}&sslcert=./client.crt&sslkey=./lost.key"), "cannot read sslkey").await;
    assert!(is_encrypted(&postgres, &format!("{query}&sslcert=./client.crt&sslkey=./client.key")).await);
}

#[tokio::test]
async fn a_server_without_tls_is_refused_once_a_ca_is_named() {
    let postgres = Postgres::start().await;
    certify(&postgres, "ca", "ca", "").await;
    for query in ["sslrootcert=./ca.crt", "sslrootcert=system", "sslmode=require", "sslmode=no-verify"] {
        refuses(&postgres, query, "does not support TLS").await;
    }
}

#[tokio::test]
async fn libpqs_other_parameters_are_accepted_or_refused_by_name() {
    let postgres = Postgres::start().await;
    let harmless =
        "gssencmode=disable&client_encoding=UTF8&keepalives_count=3&target_session_attrs=primary&sslmode=allow";
    assert!(!is_encrypted(&postgres, harmless).await);
    for parameter in ["gssencmode=require", "sslcrl=./a", "sslpassword=the-password", "sslcert=./a", "sslmode=verify"] {
        refuses(&postgres, parameter, parameter.split('=').next().unwrap()).await;
    }
}

#[tokio::test]
async fn another_kind_of_connection_string_or_a_stray_character_is_refused_without_echo_and_names_no_file() {
    let directory = tempfile::tempdir().unwrap();
    for store in [
        "jdbc:postgresql://127.0.0.1/bank?user=app&password=the-password",
        "host=127.0.0.1 user=app password=the-password",
        "Server=127.0.0.1;Password=the-password",
        "\"postgres://app:the-password@127.0.0.1/bank\"",
        "app:the-password@127.0.0.1/bank",
        "",
    ] {
        assert!(refusal(directory.path(), store).await.contains("must be like postgres://"), "{store}");
    }
    for store in [
        "postgres://app:a@the-password@127.0.0.1/bank",
        "postgres://app:a@127.0.0.1:1/bank?the-password@127.0.0.1/bank?sslmode=require",
        "postgres://127.0.0.1:1/bank?sslmode=verify-full&password=a@127.0.0.1:1/bank",
        "postgres://app@127.0.0.1:1/bank?sslrootcert=ca.crt?password=the-password",
        "postgres://app@127.0.0.1:1/bank?password=a&the-password=b",
        "postgres://app@127.0.0.1:1/bank&password=the-password",
    ] {
        assert_eq!(refusal(directory.path(), store).await.matches("%26").count(), 1, "{store}");
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
