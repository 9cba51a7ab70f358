//! The page's files, which are built into the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = include_str!("../../page/dist/app.js");
const STYLES: &str = include_str!("../../page/dist/app.css");
const ICON: &str = include_str!("icon.svg");
const INDEX: &str = include_str!("index.html");

pub fn router(token: &str, has_control: bool) -> Router {
    let index = INDEX.replace("TOKEN", token).replace("HAS_CONTROL", &has_control.to_string());
    Router::new()
        .route("/", get(([(CONTENT_TYPE, "text/html; charset=utf-8")], index)))
        .route("/app.js", get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)))
        .route("/app.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLES)))
        .route("/icon.svg", get(([(CONTENT_TYPE, "image/svg+xml")], ICON)))
}
