//! Checks that the examples in the help and in the manual agree with the command line.

use super::Arguments;
use clap::{Command, CommandFactory};
use std::path::Path;

/// Every command that has no subcommands, with its full name.
fn commands(parent: &Command, name: &str) -> Vec<(String, Command)> {
    if !parent.has_subcommands() {
        return vec![(name.into(), parent.clone())];
    }
    parent.get_subcommands().flat_map(|child| commands(child, &format!("{name} {}", child.get_name()))).collect()
}

#[track_caller]
fn assert_is_accepted(line: &str) {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
    let words = words.into_iter().take_while(|word| !word.starts_with(['<', '>', '|']) && word != "&&");
    if let Err(error) = Arguments::command().try_get_matches_from(words) {
        panic!("{line}\n{error}");
    }
}

/// The lines of a Markdown page's code blocks in this language.
fn lines_of_blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n')).flat_map(str::lines)
}

#[test]
fn every_command_has_an_example_that_it_accepts_and_every_option_has_help() {
    for (name, command) in commands(&Arguments::command(), "squall") {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("Example") && help.contains(&name), "{name}");
        for example in help.lines().filter(|line| line.starts_with("  squall ")) {
            assert!(example.len() <= 100, "it would be wrapped: {example}");
            assert_is_accepted(example.trim().split("  ").next().unwrap());
        }
        for option in command.get_arguments() {
            assert!(option.get_help().is_some(), "{name}: {}", option.get_id());
        }
    }
}

#[test]
fn the_manual_lists_every_command_and_shows_only_lines_that_are_accepted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let reference = std::fs::read_to_string(root.join("docs/commands.md")).unwrap();
    for (name, _) in commands(&Arguments::command(), "squall") {
        assert!(reference.contains(&format!("`{name}")), "{name}");
    }
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().is_some_and(|end| end == "md")) {
        let text = std::fs::read_to_string(page).unwrap();
        // A `console` block also holds output, so only the lines after a prompt are commands. Asking for help is an
        // error to clap.
        let prompted = lines_of_blocks(&text, "console").filter_map(|line| line.strip_prefix("$ "));
        let prompted = prompted.filter(|line| !line.ends_with(" --help"));
        // Lines with brackets or an ellipsis describe syntax, and are not commands to run.
        let is_command = |line: &&str| line.starts_with("squall ") && !line.contains('[') && !line.contains("...");
        lines_of_blocks(&text, "sh").chain(prompted).filter(is_command).for_each(assert_is_accepted);
    }
}
