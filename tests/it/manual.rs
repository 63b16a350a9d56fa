//! Every link within the manual leads to a file, and to a heading in it.

use crate::support::ROOT;

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings =
        page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_');
    headings
        .map(|heading| heading.to_lowercase().chars().filter(kept).collect::<String>().replace(' ', "-"))
        .collect()
}

#[test]
fn no_link_is_broken() {
    let patterns = ["*.md", "docs/**/*.md", "clients/*/README.md", "examples/*/README.md"];
    let pages =
        patterns.iter().flat_map(|pattern| glob::glob(&format!("{ROOT}/{pattern}")).unwrap().flatten());
    let (mut broken, mut count) = (Vec::new(), 0);
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor =
                || anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|known| known == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty() && count > 100, "{broken:#?}");
}
