//! Help and completions.

use crate::support::*;

#[tokio::test]
async fn every_command_has_an_example_of_itself_in_its_help() {
    let (mut waiting, mut seen) = (vec![String::new()], Vec::new());
    while let Some(path) = waiting.pop() {
        let words: Vec<_> = path.split_whitespace().collect();
        let help = Redrive::new(&words).args(&["--help"]).exits(0).await.stdout();
        assert_contains(help.split_once("\nExample:\n").unwrap_or_default().1, &[&format!("redrive{path}")]);
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        waiting.extend(names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{path} {name}")));
        seen.push(path);
    }
    assert_contains(&seen.join(","), &["run", "dlq replay"]);
}

#[tokio::test]
async fn completions_know_the_subcommands_and_the_settings() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Redrive::new(&["completions", shell]).exits(0).await.stdout();
        assert_contains(&script, &["replay", "max-attempts", "nats-url"]);
    }
    assert_contains(&Redrive::new(&["completions", "other"]).exits(2).await.stderr(), &["bash"]);
}

#[tokio::test]
async fn the_docs_name_every_setting() {
    let table = Redrive::new(&["config"]).exits(0).await.stdout();
    let settings: Vec<_> = table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert!(settings.contains(&"REDRIVE_APP"), "{table}");
    let docs = include_str!("../../docs/settings.md");
    let missing: Vec<_> = settings.iter().filter(|name| !docs.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "docs/settings.md lacks {missing:?}");
}
