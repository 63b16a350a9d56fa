//! The console, in headless Chromium. Screenshots land in `target/tmp`.

mod browser;
mod bulk;
mod deciding;
mod journal;
mod sessions;
mod truth;

use crate::support::*;

const MARKUP: &str = r#""><img src=x onerror=document.title='owned'>"#;
const WIDE: &str = "--window-size=1200,1100";

fn conflict_page(id: &Value) -> String {
    format!("/conflicts/{}", id.as_str().unwrap())
}
