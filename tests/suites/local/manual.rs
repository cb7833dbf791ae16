//! The manual leads only to what exists.

use std::{fs, path::PathBuf};

use sagamesh_tests::{
    process::{command, succeed},
    repository,
};

pub async fn pages() -> Vec<PathBuf> {
    let found = succeed(
        command("find")
            .args([".", "-name", "target", "-prune", "-o", "-name", "*.md", "-print"])
            .current_dir(repository()),
    )
    .await;
    found.lines().map(|page| repository().join(page)).collect()
}

/// The lines that are no code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

#[tokio::test]
async fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages().await {
        let text = fs::read_to_string(&page).unwrap();
        let targets =
            prose(&text).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in targets.filter(|link| !link.contains("://") || link.contains("sagamesh.io")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| prose(&text).any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || !(wanted.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}
