//! The README's commands as they stand there, the manual's links, and `--help`.

use std::fs;
use std::path::Path;

use crate::harness::{EMUMASSIF, REPORT, Scratch};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const README: &str = include_str!("../../README.md");

/// Those of our own, in code spans and in code blocks.
fn readme_commands() -> impl Iterator<Item = &'static str> {
    let code = README.split('`').skip(1).step_by(2).flat_map(str::lines);
    code.filter(|line| line.starts_with("emumassif ") || line.starts_with("emumassif-report "))
}

#[test]
fn every_command_in_the_readme_runs() {
    let scratch = Scratch::built("page", "mkdir target tmp; c++ -g catalog.cpp -o target/demo");
    let ours = Path::new(EMUMASSIF).parent().unwrap().display();
    let setting = format!("export PATH={ours}:$PATH TMPDIR=$PWD/tmp");
    let mut server = scratch.start(&format!("{setting}; exec emumassif sh -c 'echo ready; read -r line'"));
    assert_eq!(server.next_line().trim(), "ready");
    assert_eq!(readme_commands().count(), 18);
    for command in readme_commands() {
        let run = scratch.shell(&format!("{setting}; {command}"));
        let is_sweep = command.contains("--fail-allocations");
        assert_eq!(run.status, if is_sweep { 125 } else { 0 }, "{command}: {}", run.stderr);
        if is_sweep {
            // The example checks none of its calls to `malloc`.
            run.assert_said("0 leaked, 3 crashed, 0 hung");
        }
        run.assert_no_warning();
    }
    let summary = scratch.emumassif("--retainers=yes target/demo");
    for row in README.lines().filter_map(|line| line.strip_prefix("==4711==    ")) {
        summary.assert_said(row);
    }
}

fn has_anchor(page: &str, anchor: &str) -> bool {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(|line| line.trim_start_matches(['#', ' ']).to_lowercase()).any(|heading| {
        let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -".contains(*letter));
        kept.collect::<String>().replace(' ', "-") == anchor
    })
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let root = Path::new(ROOT);
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in pages.filter(|path| path.extension().unwrap() == "md").chain([root.join("README.md")]) {
        let text = fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = target.exists()
                && (anchor.is_empty() || has_anchor(&fs::read_to_string(target).unwrap(), anchor));
            assert!(is_there, "{} links to {link}", path.display());
        }
    }
}

#[test]
fn the_help_fits_two_screens_and_its_examples_parse() {
    let scratch = Scratch::with("page");
    let help = scratch.prepare(&format!("{EMUMASSIF} --help"));
    assert!(help.lines().count() <= 48 && help.lines().all(|line| line.len() <= 80), "{help}");
    let examples = Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
    assert!(examples.contains(&"--retainers=yes"), "{help}");
    scratch.prepare(&format!("{EMUMASSIF} {} --version", examples.join(" ").replace("COUNT", "1")));
}

#[test]
fn the_long_help_lists_each_option_once_under_its_question() {
    let help = Scratch::with("page").shell("$EMUMASSIF --help-all").stdout;
    let section = help.split("\n\n").find(|section| section.starts_with("Why is it still held")).unwrap();
    assert!(section.contains("\n  --retainers="), "{help}");
    for option in ["--retainers=", "--depth=", "--sysroot="] {
        assert_eq!(help.matches(&format!("\n  {option}")).count(), 1, "{help}");
    }
}

#[test]
fn nothing_calls_what_would_load_a_library_into_the_static_programs() {
    let loaders = r"\b(getpw|getgr[gne]|getgrouplist|initgroups|gethostby|getserv|getaddrinfo|getnameinfo|iconv|dlm?open)";
    let command = format!("nm -Du {EMUMASSIF} {REPORT} >imports; grep -E '{loaders}' imports || test $? = 1");
    assert_eq!(Scratch::with("page").prepare(&command), "");
}

#[test]
fn no_layer_imports_from_one_that_the_architecture_puts_after_it() {
    let architecture = include_str!("../../docs/architecture.md");
    let order = architecture.lines().find(|line| line.ends_with("→ `session`")).unwrap();
    let layers =
        Vec::from_iter(order.split('→').map(|layer| Vec::from_iter(layer.split('`').skip(1).step_by(2))));
    assert!(layers.len() > 5, "{order}");
    let scratch = Scratch::with("page");
    for (index, layer) in layers.iter().enumerate() {
        for module in layer {
            let imports =
                scratch.prepare(&format!("grep -rhoP 'crate::\\K\\w+' {ROOT}/src/{module} || test $? = 1"));
            for later in layers[index..].iter().flatten().filter(|&later| later != module) {
                assert!(!imports.lines().any(|import| import == *later), "{module} imports {later}");
            }
        }
    }
}
