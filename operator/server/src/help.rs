//! The manual's entries for error codes and alerts, compiled in, so that they are wherever Sagamesh is.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

const ERRORS: &str = include_str!("../../../docs/reference/errors.md");
const ALERTS: &str = include_str!("../../../docs/reference/alerts.md");

#[derive(Clone, Copy)]
pub struct Topic {
    pub name: &'static str,
    markdown: &'static str,
}

fn sections(page: &'static str) -> impl Iterator<Item = Topic> {
    let headed = page.split("\n## ").skip(1).filter_map(|section| section.split_once('\n'));
    headed.map(|(name, markdown)| Topic { name: name.trim(), markdown: markdown.trim() })
}

pub fn errors() -> impl Iterator<Item = Topic> {
    sections(ERRORS)
}

pub fn alerts() -> impl Iterator<Item = Topic> {
    sections(ALERTS)
}

/// By its name in any case, or by a problem's whole `type`. An alert's `Sagamesh` may be left out.
pub fn find(name: &str) -> Option<Topic> {
    let name = name.trim().rsplit('/').next()?;
    let is_meant = |topic: &Topic| {
        [topic.name, topic.name.trim_start_matches("Sagamesh")].iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    errors().chain(alerts()).find(is_meant)
}

/// The rest of the manual is not at hand, so both forms keep only the text of a link.
impl Topic {
    pub fn text(self) -> String {
        let (mut text, mut copied_to) = (String::new(), 0);
        for (event, link) in Parser::new(self.markdown).into_offset_iter() {
            if let Event::Start(Tag::Link { .. }) = event {
                let (label, _) = self.markdown[link.start + 1..link.end].rsplit_once("](").unwrap_or_default();
                text.extend([&self.markdown[copied_to..link.start], label]);
                copied_to = link.end;
            }
        }
        text + &self.markdown[copied_to..]
    }

    pub fn html(self) -> String {
        let is_link = |event: &Event<'_>| matches!(event, Event::Start(Tag::Link { .. }) | Event::End(TagEnd::Link));
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, Parser::new(self.markdown).filter(|event| !is_link(event)));
        html
    }
}

#[cfg(test)]
mod tests {
    use sagamesh_wire::Code;

    use super::*;

    #[test]
    fn every_code_is_explained_with_its_status_and_without_links() {
        assert_eq!(errors().count(), Code::ALL.len());
        for code in Code::ALL {
            assert!(find(&code.problem_type()).unwrap().text().contains(&code.status().to_string()), "{}", code.name());
        }
        for topic in errors().chain(alerts()) {
            assert!(!topic.text().contains("](") && !topic.html().contains("<a "), "{}", topic.name);
        }
    }
}
