//! Headless Chromium, driven over WebDriver.

use std::{net::SocketAddr, os::unix::fs::MetadataExt, path::Path};

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    client::Call,
    process::{Process, command},
    until,
};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    address: SocketAddr,
    session: String,
    driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        // In a group of its own, so that the browser's processes end with it.
        let mut driver = Process::spawn(command("chromedriver").arg("--port=0").process_group(0));
        driver.says("successfully on port").await;
        let port = driver.log().rsplit_once("on port ").unwrap().1.split('.').next().unwrap().parse().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1000";
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let mut browser =
            Self { address: ([127, 0, 0, 1], port).into(), session: String::new(), driver, _profile: profile };
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session = format!("/{}/", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let call = Call::new(self.address, "localhost", &format!("POST /session{}{path}", self.session));
        let response = call.body(body).send().await;
        if response.status == 200 { Ok(response.json()["value"].take()) } else { Err(response.json()) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).await;
    }

    /// Null while a page is being replaced by the next.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.try_post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap_or_default()
    }

    /// What is shown in the first element that matches.
    pub async fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?})?.innerText"))
            .await
            .as_str()
            .unwrap_or_default()
            .into()
    }

    pub async fn shows(&self, selector: &str, words: &str) {
        until(&format!("{selector} shows {words:?}"), async || self.text(selector).await.contains(words)).await;
    }

    pub async fn press(&self, keys: &str) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes = Vec::from_iter(keys.chars().flat_map(stroke));
        self.post("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).await;
    }

    /// Presses Tab until an element that matches has the focus.
    pub async fn tab_to(&self, selector: &str) {
        until(&format!("Tab reaches {selector}"), async || {
            self.press(TAB).await;
            self.evaluate(&format!("document.activeElement.matches({selector:?})")).await == true
        })
        .await;
    }

    pub async fn choose(&self, selector: &str) {
        self.tab_to(selector).await;
        self.press(ENTER).await;
    }

    async fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": method, "params": parameters})).await
    }

    /// `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    /// Looks at the page as a phone and a desktop would. On the phone, what matches must be on the screen's width.
    pub async fn fits_a_phone(&self, name: &str, selector: &str) {
        let phone = json!({"width": 390, "height": 1100, "deviceScaleFactor": 1, "mobile": true});
        self.devtools("Emulation.setDeviceMetricsOverride", phone).await;
        let edges = format!("[...document.querySelectorAll({selector:?})].map(it => it.getBoundingClientRect().right)");
        let (edges, page) = (self.evaluate(&edges).await, self.evaluate("document.documentElement.scrollWidth").await);
        let widest = edges.as_array().unwrap().iter().chain([&page]).filter_map(Value::as_f64).fold(0.0, f64::max);
        assert!(edges[0].is_number() && widest <= 390.0, "{name}: {edges}, of {page}");
        self.screenshot(&format!("{name}-phone")).await;
        self.devtools("Emulation.clearDeviceMetricsOverride", json!({})).await;
        self.screenshot(name).await;
    }

    /// Into the directory that `SCREENSHOTS` names, if it is set.
    pub async fn screenshot(&self, name: &str) {
        if let Some(directory) = std::env::var_os("SCREENSHOTS") {
            let picture = self.devtools("Page.captureScreenshot", json!({})).await;
            let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(Path::new(&directory).join(name).with_extension("png"), picture).unwrap();
        }
    }

    /// Errors of scripts, and whatever a page tried to load and could not.
    pub async fn complaints(&self) -> Vec<String> {
        let log = self.post("se/log", json!({"type": "browser"})).await;
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(std::process::Command::new("kill").args(["-s", "KILL", "--", &format!("-{}", self.driver.id())]).status());
    }
}
