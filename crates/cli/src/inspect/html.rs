//! An outline as HTML that opens and closes with no script.

use indicatif::HumanBytes;
use treepack::Value;

use super::outline::Line;

const MAX_LINES: usize = 1000;
const MAX_CHILDREN: usize = 200;
const MAX_TEXT: usize = 120;

/// The folded view of `inspect`, for a notebook. It reads no array, and has at most about a thousand lines.
pub fn html(tree: &Value) -> String {
    // The classes keep MathJax from taking a name with dollar signs for a formula.
    let mut page = r#"<div class="tex2jax_ignore mathjax_ignore" style="font-family:monospace">"#.to_owned();
    add(&Line::of(tree, &[], true), MAX_LINES, true, &mut page);
    page + "</div>"
}

/// Adds at most `room` lines, or else one, and returns how many.
fn add(mut line: &Line, room: usize, is_root: bool, page: &mut String) -> usize {
    let mut label = line.label.clone();
    while let [only] = &line.children[..]
        && line.is_plain
    {
        line = only;
        label += &line.label;
    }
    let name = escaped(label.strip_prefix('/').unwrap_or(&label));
    let mut text =
        format!("<b>{name}{}</b> {}", if line.is_prefix { "*" } else { "" }, escaped(&line.description));
    if line.arrays > 0 {
        text += &format!(" <i>{}, {}</i>", HumanBytes(line.bytes), line.counted_parameters());
    }
    if line.children.is_empty() {
        *page += &format!("<div>{text}</div>");
        return 1;
    }
    let open = if is_root { " open" } else { "" };
    *page += &format!(r#"<details{open}><summary>{text}</summary><div style="margin-left:1.5em">"#);
    let (shown, mut used) = (line.children.len().min(MAX_CHILDREN).min(room.saturating_sub(1)), 1);
    for (position, child) in line.children[..shown].iter().enumerate() {
        // Each has a share, so that a large subtree cannot crowd out those after it.
        used += add(child, (room - used) / (shown - position), false, page);
    }
    if shown < line.children.len() {
        *page += &format!("<div>... {} more</div>", line.children.len() - shown);
    }
    *page += "</div></details>";
    used
}

fn escaped(text: &str) -> String {
    let mut html = String::new();
    for letter in text.chars().take(MAX_TEXT) {
        match letter {
            '&' | '<' | '>' | '"' | '\'' => html += &format!("&#{};", u32::from(letter)),
            other => html.push(other),
        }
    }
    html + if text.chars().nth(MAX_TEXT).is_some() { "..." } else { "" }
}
