"""Of the longer test files, what runs in the emulated host: the tests that lean most on the kernel.

HUTCH_TEST_EMULATE_ALL=1 runs the whole of each file instead, which takes several times as long.
"""

import os

EVERYTHING = bool(os.environ.get("HUTCH_TEST_EMULATE_ALL"))


def some_of(file, *tests):
    return [file] if EVERYTHING else [f"{file}::test_{name}" for name in tests]


def limits(*more):
    """Each place finds its cgroup in its own way. What a limit then does is the same in all."""
    return some_of(
        "test_run_limits.py",
        "a_memory_hog_is_stopped",
        "the_report_says_hard_just_where_a_cgroup_holds_the_limit",
        *more,
    )


SWEEP = "the_next_start_sweeps_a_killed_run_but_not_a_live_one"
LIMITS = {
    "root": limits(SWEEP, "limits_cannot_be_raised_from_inside"),
    "logged-in user": limits(
        "memory_is_counted_across_processes",
        "files_in_scratch_space_count_as_memory",
        "a_fork_loop_that_gives_up_is_told_the_limit",
        "a_disk_filler_is_stopped",
        "killing_hutch_ends_the_guest_and_leaves_no_mount",
    ),
    "delegated scope": limits(SWEEP, "cpus_holds_processor_time_down"),
    "no user bus": limits(
        "a_hog_cannot_hide_by_ending_its_first_thread", "a_fork_loop_that_keeps_trying_is_stopped"
    ),
}

ROOTS_WALLS = [
    "test_run_walls_syscalls.py",
    *some_of("test_run_walls_agent.py", "the_guest_cannot_trace_or_read_the_agent"),
    *some_of(
        "test_run_walls_host.py",
        "roots_guest_is_not_root_on_the_host",
        "every_namespace_is_new",
        "no_setuid_or_setgid_file_is_left_on_the_host",
        "a_socket_in_a_shown_folder_is_fenced_just_where_the_report_says_so",
    ),
    *some_of("test_run_walls_refusals.py", "the_report_says_that_the_kernel_is_shared"),
]
# A user runs the whole of this file.
ROOTS_FILES = some_of(
    "test_run_walls_files.py",
    "every_mount_is_read_only_and_inert_but_the_guests_own",
    "a_device_node_in_a_shown_folder_does_not_open",
    "the_kernels_settings_are_not_writable",
    "files_behind_the_streams_cannot_be_reopened",
)
USERS_HOST = some_of(
    "test_run_walls_host.py",
    "the_guest_is_the_caller_with_no_privilege",
    "the_hosts_processes_are_out_of_reach",
    "the_guest_sees_nothing_above_its_own_cgroup",
    "the_guest_cannot_type_into_the_callers_terminal",
)

MASKS = [
    *some_of(
        "test_project_hide.py",
        "a_hidden_file_cannot_be_got_at_or_changed",
        "a_mask_is_put_back_when_the_host_replaces_its_file",
    ),
    *some_of(
        "test_project_git.py",
        "what_exists_cannot_be_changed_replaced_linked_or_moved",
        "a_planted_file_is_made_inert_as_it_appears_and_reported",
    ),
]

# Root builds them through idmapped mounts, and users do not.
OVERLAYS = [
    *some_of(
        "test_run_scratch.py",
        "a_job_applies_a_patch_runs_tests_and_keeps_only_its_output",
        "the_disk_limit_covers_the_layer",
    ),
    *some_of(
        "test_review.py",
        "every_kind_of_change_reaches_the_project_only_when_applied",
        "what_a_guest_can_leave_is_made_harmless",
    ),
    *some_of("test_review_safety.py", "a_killed_run_loses_neither_side"),
]

# With Landlock's second version, under which seccomp must do more of the work.
LANDLOCK = [
    *some_of(
        "test_landlock_walls.py",
        "only_what_is_listed_is_read_or_written",
        "modes_times_and_sizes_change_only_where_it_may_write",
        "no_outside_process_is_reached",
        "a_signal_to_everyone_reaches_only_guests",
        "the_hosts_ipc_and_its_own_traps_are_out_of_reach",
    ),
    *some_of(
        "test_landlock_network.py",
        "the_proxy_follows_the_policy",
        "the_hosts_ports_are_closed_unless_named",
        "the_hosts_unix_sockets_are_closed_unless_shown_by_name",
    ),
    *some_of(
        "test_landlock.py",
        "it_runs_where_the_default_level_cannot_and_is_never_chosen_silently",
        "every_process_ends_with_the_run_and_no_other",
        "the_memory_limit_stops_a_guest_and_counts_no_other",
    ),
]
