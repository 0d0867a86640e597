//! Runs the scenarios in `c/`. Each checks its own results, once under `throng run` and once on the
//! kernel.

use throng_sysv::Namespace;
use throng_testkit::{CrowdLock, Need, require};

use crate::test_dir::{
    TestDir, assert_only_member, fail, scenario_program, succeed, with_private_kernel_ipc,
};

/// A directory with a copy of the scenario program, which any user can execute.
fn dir_with_program() -> TestDir {
    let dir = TestDir::new();
    succeed(dir.command("cp").arg(scenario_program()).arg("scenario"));
    dir
}

pub fn run_scenario(name: &str) {
    let dir = dir_with_program();
    succeed(&mut dir.throng(&["run", "./scenario", name]));
    require!(Need::Root);
    succeed(with_private_kernel_ipc(dir.command("./scenario").arg(name)));
}

macro_rules! scenarios {
    ($($name:ident $(needs $need:expr)?,)*) => {
        $(#[test]
        fn $name() {
            $(require!($need);)?
            run_scenario(stringify!($name));
        })*
    };
}

scenarios! {
    every_call_works_through_syscall,
    null_pointers_and_bad_arguments_fail_in_linuxs_order,
    limits_are_reported,
    a_timeout_that_races_a_wake_up_applies_nothing,
    racing_threads_get_each_message_once,
    a_killed_waiter_is_not_counted_and_gets_nothing,
    a_stopped_waiter_gets_nothing_until_it_is_continued,
    a_process_that_is_stopped_in_a_get_call_lets_others_go_on,
    a_key_is_found_while_others_are_added_and_removed,
    an_inaccessible_buffer_fails_only_its_own_process,
    a_limit_on_the_address_space_is_left_to_the_program,
    the_filesystem_group_decides_access_and_the_effective_one_owns needs Need::Root,

    undo_is_shared_by_threads_and_not_inherited,
    undo_lasts_across_exec_until_death,
    a_zombie_is_undone,
    a_death_unblocks_a_waiter_within_100_ms,
    a_waiter_that_no_death_can_help_does_not_poll,
    a_death_is_seen_before_a_result_that_it_changes,
    closing_every_descriptor_changes_nothing,
    spawned_and_cloned_children_are_processes_of_their_own,
    future_mappings_can_be_locked needs Need::Root,
    dropped_privileges_count_at_once needs Need::Root,
    a_later_owner_of_a_pid_keeps_no_undo_alive needs Need::Root,

    attachments_follow_fork_exec_and_death,
    attachments_follow_their_mappings,
    a_child_counts_as_attached_before_it_has_run,
    a_segment_outlives_its_creator,
    protection_and_size_are_enforced,
    a_child_does_not_have_what_madv_dontfork_keeps_from_it,
    thirty_thousand_attachments_are_counted_and_found,

    a_signal_ends_a_wait_despite_sa_restart,
    a_signal_at_any_moment_of_a_call_is_not_lost,
    handlers_can_make_calls,
    a_handler_can_jump_out_of_a_wait,
    handlers_are_installed_and_reported_as_libc_does,
    queue_calls_are_cancellation_points,
    a_cancelled_thread_can_be_joined_at_once,
    a_fork_can_wait_for_a_handler_that_attaches,
}

/// Runs a scenario that starts many processes, in a private PID namespace.
fn run_crowd(name: &str) {
    require!(Need::Root);
    let _alone = CrowdLock::acquire().unwrap();
    let dir = dir_with_program();
    throng_testkit::Namespace::run(|_| {
        succeed(&mut dir.throng(&["run", "./scenario", name]));
        succeed(with_private_kernel_ipc(dir.command("./scenario").arg(name)));
    });
}

#[test]
fn a_crowd_sleeps_until_the_holder_dies_and_then_passes_through() {
    run_crowd("a_crowd_sleeps_until_the_holder_dies_and_then_passes_through");
}

#[test]
fn a_death_is_noticed_whatever_becomes_of_the_first_waiter() {
    run_crowd("a_death_is_noticed_whatever_becomes_of_the_first_waiter");
}

#[test]
fn a_watchers_own_death_is_noticed_among_sleepers() {
    run_crowd("a_watchers_own_death_is_noticed_among_sleepers");
}

#[test]
fn a_full_address_space_is_enomem() {
    succeed(&mut dir_with_program().throng(&["run", "./scenario", "fill_a_limited_address_space"]));
}

#[test]
fn throng_run_itself_works_under_a_limit_on_the_address_space() {
    let script = "ulimit -v 4194304; $throng run $scenario use_a_namespace_that_others_make_large";
    succeed(&mut TestDir::new().shell(script));
}

#[test]
fn a_program_works_under_qemu_user() {
    require!(Need::File("/usr/bin/qemu-x86_64"));
    let script = "$throng run qemu-x86_64 $scenario use_a_namespace_that_others_make_large";
    succeed(&mut TestDir::new().shell(script));
}

#[test]
fn a_kernel_without_ofd_locks_is_named_before_the_command_starts() {
    let dir = dir_with_program();
    let mut run = dir.command("./scenario");
    fail(
        run.arg("run_without_ofd_locks"),
        125,
        "lacks open file description locks",
    );
}

#[test]
fn an_id_that_strays_to_the_kernel_names_nothing_there() {
    require!(Need::Root);
    let script = "for kind in s q m; do
            case $kind in s) new='-S 1' ;; q) new=-Q ;; m) new='-M 1' ;; esac
            ours=$($throng run ipcmk $new) theirs=$(ipcmk $new)
            ipcrm -$kind ${ours##* } 2>&1 | grep -c 'invalid id'
            ipcrm -$kind ${theirs##* }
        done";
    let dir = TestDir::new();
    let said = succeed(with_private_kernel_ipc(
        dir.command("sh").args(["-ec", script]).env("LC_ALL", "C"),
    ));
    assert_eq!(said, "1\n1\n1\n");
}

#[test]
fn calls_that_neither_wait_nor_wake_make_no_system_call() {
    succeed(&mut dir_with_program().throng(&["run", "./scenario", "steady_calls_under_a_filter"]));
}

#[test]
fn ten_thousand_kills_break_nothing() {
    let dir = dir_with_program();
    succeed(&mut dir.throng(&["run", "--namespace=ipc", "./scenario", "ten_thousand_kills"]));
    let namespace = Namespace::open(dir.path("ipc")).unwrap();
    let mut member = namespace.join().unwrap();
    assert_only_member(&mut member);
}
