//! Which modules of `cli/src` may use which. The check reads tokens, so it also sees paths that are
//! written out in expressions and macros, and ignores comments and strings.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module or an item, as the names from the crate's root.
type ItemPath = Vec<String>;

fn source_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Whether the module `user` may refer to the item `used`.
fn is_allowed(user: &[String], used: &[String]) -> bool {
    let [user, used] = [user, used].map(|path| path.iter().map(String::as_str).collect::<Vec<_>>());
    match (&user[..], &used[..]) {
        (["commands", own, ..], ["commands", other, ..]) => own == other,
        (["commands"] | ["fuzzing", ..], ["commands", ..]) => true,
        (["commands" | "fuzzing" | "launch", ..], ["launch", ..]) => true,
        (["fuzzing", ..], ["fuzzing", ..]) | (_, ["view", ..]) => true,
        _ => false,
    }
}

/// Adds every path in `tokens` that starts with `crate` or `super`. Any other path leads into a
/// child module or another crate, or starts with a name that such a path imported.
fn find_paths(tokens: TokenStream, module: &[String], found: &mut Vec<(ItemPath, ItemPath)>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is = |index: usize, word: &str| {
        tokens
            .get(index)
            .is_some_and(|token| token.to_string() == word)
    };
    let mut index = 0;
    while let Some(token) = tokens.get(index) {
        match token {
            // A visibility, such as `pub(super)`.
            TokenTree::Group(group)
                if group.delimiter() == Delimiter::Parenthesis
                    && index > 0
                    && is(index - 1, "pub") => {}
            TokenTree::Group(group) if index > 1 && is(index - 2, "mod") => {
                let inner = [module, &[tokens[index - 1].to_string()]].concat();
                find_paths(group.stream(), &inner, found);
            }
            TokenTree::Group(group) => find_paths(group.stream(), module, found),
            TokenTree::Ident(name) if name == "crate" || name == "super" => {
                let mut paths = Vec::new();
                index += follow(&tokens[index..], module.to_vec(), &mut paths) - 1;
                found.extend(paths.into_iter().map(|path| (module.to_vec(), path)));
            }
            _ => {}
        }
        index += 1;
    }
}

/// Extends `path` with the names at the start of `tokens`, and adds the result to `paths`. A `use`
/// with braces adds several. Returns how many tokens were read.
fn follow(tokens: &[TokenTree], mut path: ItemPath, paths: &mut Vec<ItemPath>) -> usize {
    let is_punct = |token: &TokenTree, wanted| matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted);
    match tokens.first() {
        Some(TokenTree::Group(group)) => {
            let branches: Vec<_> = group.stream().into_iter().collect();
            for branch in branches
                .split(|token| is_punct(token, ','))
                .filter(|branch| !branch.is_empty())
            {
                follow(branch, path.clone(), paths);
            }
            return 1;
        }
        Some(TokenTree::Ident(name)) if name == "crate" => path.clear(),
        Some(TokenTree::Ident(name)) if name == "super" => drop(path.pop()),
        Some(TokenTree::Ident(name)) if name != "self" => path.push(name.to_string()),
        _ => {}
    }
    match tokens {
        [_, first, second, rest @ ..] if is_punct(first, ':') && is_punct(second, ':') => {
            3 + follow(rest, path, paths)
        }
        _ => {
            paths.push(path);
            1
        }
    }
}

/// The paths that `code`, as the module `module`, must not use.
fn violations(module: &str, code: &str) -> Vec<String> {
    let module: ItemPath = module.split("::").map(String::from).collect();
    let mut found = Vec::new();
    find_paths(code.parse().unwrap(), &module, &mut found);
    found.retain(|(user, used)| !is_allowed(user, used));
    let describe = |(user, used): (ItemPath, ItemPath)| {
        format!("{} uses crate::{}", user.join("::"), used.join("::"))
    };
    found.into_iter().map(describe).collect()
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[test]
fn the_source_directory_holds_only_main_lib_and_folders() {
    let root = source_directory();
    let mut files = files_in(&root);
    files.retain(|file| file.parent() == Some(&root));
    files.sort();
    assert_eq!(files, [root.join("lib.rs"), root.join("main.rs")]);
}

#[test]
fn no_module_uses_one_above_or_beside_it_or_goes_through_lib_rs() {
    let (root, mut all, mut checked) = (source_directory(), Vec::new(), 0);
    for file in files_in(&root)
        .iter()
        .filter(|file| file.parent() != Some(&root))
    {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = path
            .trim_end_matches(".rs")
            .trim_end_matches("/mod")
            .replace('/', "::");
        let code = fs::read_to_string(file).unwrap();
        assert!(
            !code.contains("#[path"),
            "{path} takes a module from another folder"
        );
        all.extend(violations(&module, &code));
        checked += 1;
    }
    assert!(checked > 50, "only {checked} files were found");
    assert_eq!(all, [""; 0]);
}

#[test]
fn each_way_to_write_a_wrong_import_is_found() {
    for (module, code, used) in [
        (
            "commands::top::batch",
            "use crate::commands::ps::Row;",
            "commands::ps::Row",
        ),
        ("commands::top", "use super::ps;", "commands::ps"),
        (
            "commands::top::batch",
            "use super::{cells, super::ps::*};",
            "commands::ps",
        ),
        ("commands::stuck", "use super::*;", "commands"),
        (
            "commands::stuck",
            "mod tests { use super::super::HELP; }",
            "commands::HELP",
        ),
        ("commands::stuck", "use crate::{view::text, HELP};", "HELP"),
        ("commands::stuck", "use crate as root;", ""),
        (
            "view::text",
            "fn f() { dbg!(crate::commands::HELP); }",
            "commands::HELP",
        ),
        (
            "view::text",
            "use crate::launch::signals;",
            "launch::signals",
        ),
        ("launch", "use super::commands::run;", "commands::run"),
    ] {
        let found = violations(module, code);
        assert!(
            matches!(&found[..], [one] if one.ends_with(&format!(" uses crate::{used}"))),
            "{code}: {found:?}"
        );
    }
    let allowed = "use super::cells; use crate::{launch, view::text}; pub(crate) fn f() {} mod tests { use super::*; }";
    assert_eq!(violations("commands::top::batch", allowed), [""; 0]);
}
