// SPDX-License-Identifier: GPL-2.0

//! Trees with git.

use crate::world::{World, after, run};
use peerbuf::env::files;
use std::fs;

#[test]
fn the_commits_are_those_that_git_am_makes() {
    let world = World::git_tree();
    world.git(&["config", "user.name", "User"]);
    world.git(&["config", "user.email", "u@example.org"]);
    world.assert_idle(&["--dry-run"], 0, "on the new branch `peerbuf`");
    world.apply(&[]);
    world.assert_clean_at(5);
    let refs = world.git(&["for-each-ref", "--format=%(refname)"]);
    assert_eq!(refs, "refs/heads/main\nrefs/heads/peerbuf");
    assert_eq!(world.git(&["log", "-1", "--format=%cn"]), "User");
    world.git(&["fsck", "--strict"]);
    world.assert_idle(&[], 0, "already applied");

    let log = || world.git(&["log", "--format=%T %an %ae %ad%n%B"]);
    let ours = log();
    world.git(&["switch", "-"]);
    assert_eq!(world.branch(), "main");
    world.assert_clean_at(0);
    let dir = world.path("checkout/patches");
    for name in files::list(&dir).unwrap() {
        world.git(&["am", dir.join(name).to_str().unwrap()]);
    }
    assert_eq!(log(), ours);
    world.assert_idle(&[], 0, "already applied");
}

#[test]
fn no_branch_is_ever_moved() {
    let world = World::git_tree();
    world.git(&["branch", "peerbuf/mine"]);
    world.git(&["tag", "peerbuf-2"]);
    world.assert_refused(&["--branch=main"], "`main` is taken");
    world.assert_refused(&["--branch=main/x"], "by the branch or tag `main`");
    world.assert_refused(&["--branch=a b"], "not a valid branch name");
    world.apply(&["--series=fixes"]);
    assert_eq!(world.branch(), "peerbuf-3");
    world.assert_refused(&["--branch=@{-1}"], "not a valid branch name");
    world.apply(&["--branch=gpu/all"]);
    assert_eq!((world.branch().as_str(), world.commits()), ("gpu/all", 6));
    world.assert_clean_at(5);
    assert_eq!(world.git(&["rev-list", "--count", "peerbuf-3"]), "3");
}

#[test]
fn a_linked_worktree_with_a_detached_head_gets_the_branch() {
    let mut world = World::git_tree();
    let first = world.tree.clone();
    world.git(&["worktree", "add", "--detach", "../second"]);
    world.tree = world.path("outer/second");
    world.apply(&[]);
    assert_eq!(world.branch(), "peerbuf");
    world.assert_clean_at(5);
    world.tree = first;
    assert_eq!(world.branch(), "main");
    world.assert_clean_at(0);
}

#[test]
fn no_identity_is_needed() {
    let world = World::git_tree();
    world.git(&["config", "user.useConfigOnly", "true"]);
    assert!(world.apply(&[]).contains("git has no identity for you"));
    let people = world.git(&["log", "-1", "--format=%an %cn"]);
    assert_eq!(people, "Author peerbuf");
}

#[test]
fn hooks_settings_and_variables_have_no_say() {
    let world = World::git_tree();
    for hook in [
        "applypatch-msg",
        "pre-applypatch",
        "pre-commit",
        "post-checkout",
        "post-index-change",
        "reference-transaction",
    ] {
        let path = world.tree.join(".git/hooks").join(hook);
        world.script(&path, "touch \"$HOME/hook-ran\"; exit 1");
    }
    let settings = "[apply]\nwhitespace = fix\n[commit]\ngpgSign = true\ncleanup = strip\n\
                    [am]\nthreeWay = true\nmessageid = true\n[color]\nui = always\n";
    fs::write(world.path(".gitconfig"), settings).unwrap();
    let mut apply = world.apply_command(&[]);
    let (status, said) = run(apply.env("GIT_DIR", world.path("author/.git")));
    assert_eq!(status, Some(0), "{said}");
    assert!(!world.path("hook-ran").exists());
    world.assert_clean_at(5);
    assert!(world.git(&["log", "-1"]).contains("# Why."));
}

#[test]
fn a_checkout_with_crlf_keeps_it_and_the_commits_have_none() {
    let world = World::git_tree();
    world.git(&["config", "core.autocrlf", "true"]);
    files::remove(&world.tree.join("mm")).unwrap();
    files::remove(&world.tree.join("Makefile")).unwrap();
    world.git(&["reset", "--hard"]);
    world.apply(&[]);
    assert_eq!(world.files()["mm/b.h"].bytes, b"one\r\nmended\r\nthree\r\n");
    assert_eq!(world.git(&["show", "HEAD:mm/b.h"]), "one\nmended\nthree");
    assert_eq!(world.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_dirty_tree_is_refused() {
    let world = World::git_tree();
    world.write("Kconfig", "edited\n");
    world.assert_refused(&[], "dirty: commit or stash the changes to Kconfig");
    world.git(&["add", "Kconfig"]);
    world.assert_refused(&[], "dirty: commit or stash the changes to Kconfig");
}

#[test]
fn an_edit_that_git_overlooks_is_not_lost() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let world = World::git_tree();
        world.git(&["update-index", flag, "mm/b.h"]);
        world.write("mm/b.h", "mine\n");
        world.assert_refused(&[], "git does not look for changes to mm/b.h");
    }
}

#[test]
fn an_untracked_file_matters_only_where_it_is_in_the_way() {
    let world = World::git_tree();
    // This one is ignored, so git itself would overwrite it.
    world.write("drivers/gpu/gpu.c", "mine\n");
    world.assert_refused(&[], "drivers/gpu/gpu.c is in the way");
    let gpu = world.tree.join("drivers/gpu");
    fs::rename(gpu.join("gpu.c"), gpu.join("notes")).unwrap();
    world.apply(&[]);
    assert_eq!(
        world.git(&["status", "--porcelain"]),
        "?? drivers/gpu/notes"
    );
}

#[test]
fn a_conflict_in_the_last_patches_leaves_no_trace_of_the_first() {
    let world = World::git_tree();
    world.write("drivers/gpu/gpu.c", "theirs\n");
    world.commit("another driver");
    world.assert_refused(&[], "2-new-gpu/0003.patch does not apply");
}

#[test]
fn unfinished_business_is_refused() {
    let world = World::git_tree();
    world.write("Kconfig", "edited\n");
    world.commit("edit");
    world.try_git(&["rebase", "--exec", "false", "HEAD^"]);
    world.assert_refused(&[], "a rebase is in progress");
    world.git(&["rebase", "--abort"]);

    let patch = world.path("checkout/patches/linux/3-extra/0004.patch");
    world.try_git(&["am", patch.to_str().unwrap()]);
    world.assert_refused(&[], "`git am` is in progress");
    world.git(&["am", "--abort"]);

    world.write(".git/index.lock", "");
    world.assert_refused(&[], "index.lock exists");
}

#[test]
fn a_repository_that_is_of_no_use_is_not_taken_for_a_plain_tree() {
    let world = World::plain();
    fs::create_dir(world.tree.join(".git")).unwrap();
    world.assert_refused(&[], "a .git that git cannot use");
    world.git(&["init", ".."]);
    world.assert_refused(&[], "for the top of the repository");
    world.git(&["init"]);
    world.assert_refused(&[], "the repository has no commit");
    assert_eq!(world.files(), after(0));
}

#[test]
fn a_conflict_in_an_older_release_names_the_base_and_a_remedy_that_works() {
    let world = World::git_tree();
    world.git(&["tag", "v7.3.8"]);
    world.write("Makefile", &crate::world::MAKEFILE.replace('8', "4"));
    world.write("mm/a.h", "older\n");
    world.commit("7.3.4");
    world.assert_refused(&[], "made against 7.3.8");
    world.assert_refused(&[], "`git switch --detach v7.3.8`");
    world.git(&["switch", "--detach", "v7.3.8"]);
    world.apply(&[]);
    world.assert_clean_at(5);
}

#[test]
#[ignore = "needs root"]
fn what_root_writes_belongs_to_the_trees_owner() {
    use std::{os::unix::fs::MetadataExt, process::Command};

    for world in [World::git_tree(), World::plain()] {
        let chown = Command::new("chown")
            .args(["-R", "1234:5678"])
            .arg(&world.tree)
            .status();
        assert!(chown.unwrap().success());
        let (status, said) = crate::world::run(world.apply_command(&[]).env("SUDO_UID", "1234"));
        assert_eq!(status, Some(0), "{said}");
        for entry in walkdir::WalkDir::new(&world.tree) {
            let (entry, owner) = (entry.unwrap(), (1234, 5678));
            let meta = entry.metadata().unwrap();
            assert_eq!((meta.uid(), meta.gid()), owner, "{entry:?}");
        }
    }
}
