//! What every page has around it.

use axum::response::{Html, IntoResponse, Response};
use http::header;
use maud::{DOCTYPE, Markup, html};

/// Should markup ever get through, it could still run nothing, and no other site can frame the buttons.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// Each element of `content` that has an id and `data-live` is kept current.
pub fn page(title: &str, content: Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Sagamesh" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/live.js" defer {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header {
                    a.brand href="/" { img src="/icon.svg" alt=""; "Sagamesh" }
                    nav aria-label="Pages" {
                        @for (path, name) in [("/", "Sagas"), ("/events", "Events"), ("/services", "Services"), ("/help", "Help")] {
                            a href=(path) aria-current=[(name == title).then_some("page")] { (name) }
                        }
                    }
                    span #connection role="status" {}
                    form action="/search" role="search" {
                        input #search type="search" name="id" placeholder="Find a run by id or label" required
                            aria-label="A run's id, or a label's value" aria-keyshortcuts="/" autocomplete="off";
                        kbd aria-hidden="true" { "/" }
                    }
                }
                main #content { (content) }
            }
        }
    };
    let headers = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")];
    (headers, Html(document.into_string())).into_response()
}
